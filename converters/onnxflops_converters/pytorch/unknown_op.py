"""The stand-in for a custom op in a .pt2 file, which has the op's result shapes but not its code."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from onnxflops_converters.pytorch.size_expressions import evaluate
from onnxflops_converters.pytorch.tensors import torch_dtype
from onnxflops_ir.errors import ModelError

_DIMS: ContextVar[Mapping[str, int]] = ContextVar("dims")
_SCHEMA = "(Tensor[] operands, str name, str results) -> Tensor[]"


@torch.library.custom_op("onnxflops::unknown", mutates_args=(), schema=_SCHEMA)  # type: ignore[untyped-decorator]
def _unknown(operands: Sequence[torch.Tensor], name: str, results: str) -> list[torch.Tensor]:
    """`results` has the shapes and types, as JSON."""
    raise NotImplementedError("the code of a custom op is not in the file")


@_unknown.register_fake  # type: ignore[untyped-decorator]
def _unknown_results(operands: Sequence[torch.Tensor], name: str, results: str) -> list[torch.Tensor]:
    def size(dim: int | str) -> Any:
        known = evaluate(str(dim), _DIMS.get({}))
        if known is None:
            raise ModelError(
                f"The size of what {name} returns depends on the data, and its code is not in the file. "
                "Give the module as FILE.py:NAME."
            )
        return known

    return [
        torch.empty(list(map(size, shape)), dtype=torch_dtype(dtype), device="meta")
        for shape, dtype in json.loads(results)
    ]


UNKNOWN_OP = torch.ops.onnxflops.unknown.default


@contextmanager
def binding(dims: Mapping[str, int]) -> Iterator[None]:
    """Give the symbols in the stored shapes of custom ops their sizes."""
    token = _DIMS.set(dims)
    try:
        yield
    finally:
        _DIMS.reset(token)
