"""Sparse products, and the ops on rows of unequal lengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation import movement
from onnxflops_converters.pytorch.translation.emitter import Emitter, decomposition, translates

translates("to_mkldnn")(movement.converted)


@translates("onnxflops.sparse_product")
def sparse_product(g: Emitter, values: Symbol, dense: Symbol, rows: Symbol, columns: Symbol, height: int) -> str:
    return g.function("SparseMatMul", values, dense, rows, columns, g.out.shape)


def _row_of_each(starts: Any, count: int) -> Any:
    """Of `count` elements, where rows begin at `starts`."""
    marks = starts.new_zeros(count + 1).scatter_add(0, starts[1:].long(), torch.ones_like(starts[1:]))
    return marks[:count].cumsum(0)


@decomposition("_convert_indices_from_coo_to_csr")
def row_starts(rows: Any, size: int, out_int32: bool = False) -> Any:
    return rows.new_zeros(size + 1).scatter_add(0, rows.long() + 1, torch.ones_like(rows)).cumsum(0)


@decomposition("_convert_indices_from_csr_to_coo")
def coordinates(starts: Any, columns: Any, out_int32: bool = False, transpose: bool = False) -> Any:
    if starts.ndim > 1:
        raise UnsupportedError("it has batches")
    return torch.stack([_row_of_each(starts, len(columns)), columns][:: -1 if transpose else 1])


@translates("repeat_interleave.Tensor")
def repeated_places(g: Emitter, repeats: Symbol, output_size: int | None = None) -> str:
    """Each result is the number of runs that have ended by its place."""
    (count,), axis = g.out.shape, g.constant(0, torch.int64)
    ends = g("CumSum", g.typed(repeats, torch.int64), axis)
    zeros, ones = g.filled([count + 1], 0, torch.int64), g.filled(repeats.shape, 1, torch.int64)
    marks = g("ScatterElements", zeros, ends, ones, reduction="add")
    return g.cast(g("CumSum", g("Slice", marks, [0], [count]), axis), torch.int64, g.out.dtype)


@decomposition("_jagged_to_padded_dense_forward")
def padded(values: Any, offsets: Sequence[Any], lengths: Sequence[int], padding: float = 0) -> Any:
    if len(offsets) > 1:
        raise UnsupportedError
    rows = offsets[0][:-1, None] + torch.arange(lengths[0])
    extended = torch.cat([values, values.new_full((1, *values.shape[1:]), padding)])
    return extended[rows.masked_fill(rows >= offsets[0][1:, None], len(values))]


@decomposition("_padded_dense_to_jagged_forward")
def unpadded(dense: Any, offsets: Sequence[Any], total: int | None = None) -> Any:
    if len(offsets) > 1 or total is None:
        raise UnsupportedError
    sequences = _row_of_each(offsets[0], total)
    return dense[sequences, torch.arange(total) - offsets[0][sequences]]


@decomposition("_embedding_bag _embedding_bag_forward_only")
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
