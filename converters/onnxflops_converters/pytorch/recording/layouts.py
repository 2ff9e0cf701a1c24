"""The plain strided tensors that a tensor of another kind is made of."""

from __future__ import annotations

from typing import Any

import torch

from onnxflops_converters.pytorch.internals import (
    functorch_unwrapped,
    is_functorch_wrapped,
    is_traceable_wrapper_subclass,
)

_BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)
SPARSE_LAYOUTS = frozenset({torch.sparse_coo, *_BY_ROWS, torch.sparse_csc, torch.sparse_bsc})


def is_sparse(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout in SPARSE_LAYOUTS


def plain_parts(tensor: Any) -> list[Any]:
    """A subclass, such as a DTensor or one of torchao's, wraps plain tensors. A sparse tensor has its values first."""
    if is_functorch_wrapped(tensor):  # inside torch.func's grad or vmap
        return plain_parts(functorch_unwrapped(tensor))
    if is_sparse(tensor):
        values = tensor._values() if tensor.is_sparse else tensor.detach().values()
        return [values.detach().requires_grad_(tensor.requires_grad), *_index_parts(tensor)]
    if not is_traceable_wrapper_subclass(tensor):
        return [tensor]
    inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])  # a DTensor names its mesh too
    return [part for item in inner if torch.is_tensor(item) for part in plain_parts(item)]


def _index_parts(tensor: Any) -> list[Any]:
    if tensor.is_sparse:
        return [tensor._indices()]
    if tensor.layout in _BY_ROWS:
        return [tensor.crow_indices(), tensor.col_indices()]
    return [tensor.ccol_indices(), tensor.row_indices()]


def with_values(sparse: Any, values: Any) -> Any:
    """A sparse tensor with the same indices."""
    parts = [part if values.is_meta else part.to(values.device) for part in _index_parts(sparse)]
    if sparse.is_sparse:
        coalesced = sparse.is_coalesced()
        return torch.sparse_coo_tensor(*parts, values, sparse.shape, is_coalesced=coalesced, check_invariants=False)
    return torch.sparse_compressed_tensor(*parts, values, sparse.shape, layout=sparse.layout, check_invariants=False)
