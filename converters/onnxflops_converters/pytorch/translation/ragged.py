"""Sparse tensors, each as its dense form, and the ops on rows of unequal lengths."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation import movement, products
from onnxflops_converters.pytorch.translation.emitter import Emitter, spells, translates

translates(
    "_to_sparse _to_sparse_csr _to_sparse_csc _to_sparse_bsr _to_sparse_bsc _coalesce _coalesced coalesce to_mkldnn"
)(movement.converted)
translates("_sparse_sparse_matmul hspmm")(products.matmul)


@spells("_sparse_coo_tensor_with_dims_and_tensors")
def from_coordinates(_sparse: int, _dense: int, shape: Sequence[int], places: Any, values: Any, **options: Any) -> Any:
    return values.new_zeros(shape).index_put(tuple(places), values, accumulate=not options.get("is_coalesced"))


def _row_of_each(starts: Any, count: int) -> Any:
    """Of `count` elements, where rows begin at `starts`."""
    marks = starts.new_zeros(count + 1).scatter_add(0, starts[1:].long(), torch.ones_like(starts[1:]))
    return marks[:count].cumsum(0)


@translates("repeat_interleave.Tensor")
def repeated_places(g: Emitter, repeats: Symbol, output_size: int | None = None) -> str:
    """Each result is the number of runs that have ended by its place."""
    (count,), axis = g.out.shape, g.constant(0, torch.int64)
    ends = g("CumSum", g.typed(repeats, torch.int64), axis)
    zeros, ones = g.filled([count + 1], 0, torch.int64), g.filled(repeats.shape, 1, torch.int64)
    marks = g("ScatterElements", zeros, ends, ones, reduction="add")
    return g.cast(g("CumSum", g("Slice", marks, [0], [count]), axis), torch.int64, g.out.dtype)


@spells("sparse_compressed_tensor.comp_plain_value_size")
def from_rows(starts: Any, places: Any, values: Any, shape: Sequence[int], *, layout: Any, **_: Any) -> Any:
    if layout not in (torch.sparse_csr, torch.sparse_csc) or starts.ndim > 1:
        raise UnsupportedError("it has blocks or batches")
    coordinates = (_row_of_each(starts, len(values)), places)[:: 1 if layout is torch.sparse_csr else -1]
    return values.new_zeros(shape).index_put(coordinates, values, accumulate=True)


@spells("_sparse_sum _sparse_csr_sum")
def total(x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return x.sum(dim, keepdim, dtype=dtype)


@spells("_sparse_softmax")
def softmax(x: Any, dim: int, _widen: bool) -> Any:
    return torch._safe_softmax(x.masked_fill(x == 0, -math.inf), dim)


@spells("sparse_mask")
def masked(x: Any, pattern: Any) -> Any:
    return x.masked_fill(pattern == 0, 0)


@spells("sparse_sampled_addmm")
def sampled_product(pattern: Any, x: Any, y: Any, beta: float = 1, alpha: float = 1) -> Any:
    product = masked(x @ y if alpha == 1 else x @ y * alpha, pattern)
    return product.add(pattern, alpha=beta) if beta else product


@spells("_sparse_mm_reduce_impl")
def reduced_product(x: Any, y: Any, reduce: str) -> Any:
    if reduce not in ("sum", "mean"):
        raise UnsupportedError
    return x @ y if reduce == "sum" else x @ y / (x != 0).sum(1, keepdim=True).clamp_min(1)


@spells("_jagged_to_padded_dense_forward")
def padded(values: Any, offsets: Sequence[Any], lengths: Sequence[int], padding: float = 0) -> Any:
    if len(offsets) > 1:
        raise UnsupportedError
    rows = offsets[0][:-1, None] + torch.arange(lengths[0])
    extended = torch.cat([values, values.new_full((1, *values.shape[1:]), padding)])
    return extended[rows.masked_fill(rows >= offsets[0][1:, None], len(values))]


@spells("_padded_dense_to_jagged_forward")
def unpadded(dense: Any, offsets: Sequence[Any], total: int | None = None) -> Any:
    if len(offsets) > 1 or total is None:
        raise UnsupportedError
    sequences = _row_of_each(offsets[0], total)
    return dense[sequences, torch.arange(total) - offsets[0][sequences]]


@spells("_embedding_bag _embedding_bag_forward_only")
def bags(
    table: Any, indices: Any, starts: Any, _scale: bool = False, mode: int = 0, _sparse: bool = False,
    weights: Any = None, ends_too: bool = False, padding: int = -1,
) -> Any:  # fmt: skip
    """The modes are sum, mean and maximum. What belongs to no bag goes to one more, which is cut off."""
    count, bag = len(starts) - ends_too, _row_of_each(starts, len(indices))
    bag = bag if padding < 0 else bag.masked_fill(indices == padding, count)
    rows = table[indices] if weights is None else table[indices] * weights[:, None]
    result = table.new_zeros(count + 1, table.shape[1]).scatter_reduce(
        0, bag[:, None].expand(rows.shape), rows, "amax" if mode == 2 else "sum", include_self=mode != 2
    )[:count]
    if mode != 1:
        return result
    sizes = bag.new_zeros(count + 1).scatter_add(0, bag, torch.ones_like(bag))
    return result / sizes[:count, None].clamp_min(1)
