"""Look-ups and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, Operand, decomposition, translates


def _indices(g: Emitter, index: Symbol) -> str:
    return g.typed(index, torch.int64)


@translates("embedding")
def embedding(g: Emitter, table: Symbol, index: Symbol, *_: Any) -> str:
    return g("Gather", table, index)


@translates("index_select")
def index_select(g: Emitter, x: Symbol, dim: int, index: Symbol) -> Operand:
    return g("Gather", x, g.reshape(index, (index.size,)), axis=dim) if x.shape else x


@translates("gather")
def gather(g: Emitter, x: Symbol, dim: int, index: Symbol, sparse_grad: bool = False) -> str:
    picked = g("GatherElements", g.reshape(x, x.shape or (1,)), g.reshape(index, index.shape or (1,)), axis=dim)
    return g.reshape(picked, index.shape, index.shape or (1,))


_REDUCTIONS = {None: "none", "add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}


@translates("scatter scatter_add scatter_reduce")
def scatter(
    g: Emitter, x: Symbol, dim: int, index: Symbol, source: Any, reduce: str | None = None, include_self: bool = True
) -> str:
    reduce = "add" if g.event.name == "scatter_add" else reduce
    if reduce not in _REDUCTIONS or not x.shape or not index.shape:
        raise UnsupportedError
    if not isinstance(source, Symbol):
        updates = g.filled(index.shape, source, x.dtype)
    else:
        updates = g.name(source) if source.shape == index.shape else g("Slice", source, [0] * index.ndim, index.shape)
    start: Operand = x
    if not include_self:
        neutral = {"add": 0, "mul": 1}.get(_REDUCTIONS[reduce])  # for an extreme, any of the updates will do
        start = g(
            "ScatterElements",
            x,
            index,
            updates if neutral is None else g.filled(index.shape, neutral, x.dtype),
            axis=dim,
        )
    return g("ScatterElements", start, index, updates, axis=dim, reduction=_REDUCTIONS[reduce])


def _spread(index: Any, dim: int, source: Any) -> Any:
    return (
        index.long()
        .reshape([-1 if axis == dim % source.ndim else 1 for axis in range(source.ndim)])
        .expand(source.shape)
    )


@decomposition("index_add")
def add_slices(x: Any, dim: int, index: Any, source: Any, alpha: Any = 1) -> Any:
    return x.scatter_add(dim, _spread(index, dim, source), source if alpha == 1 else source * alpha)


@decomposition("index_copy")
def copy_slices(x: Any, dim: int, index: Any, source: Any) -> Any:
    return x.scatter(dim, _spread(index, dim, source), source)


@decomposition("scatter_reduce")
def scatter_mean(x: Any, dim: int, index: Any, source: Any, reduce: str, include_self: bool = True) -> Any:
    if reduce != "mean" or not x.is_floating_point():
        raise UnsupportedError
    counts = torch.full_like(x, include_self).scatter_add(dim, index, x.new_ones(index.shape))
    return x.scatter_reduce(dim, index, source, "sum", include_self=include_self) / counts.clamp_min(1)


@decomposition("index_reduce")
def reduce_slices(x: Any, dim: int, index: Any, source: Any, reduce: str, include_self: bool = True) -> Any:
    return x.scatter_reduce(dim, _spread(index, dim, source), source, reduce, include_self=include_self)


@decomposition("put")
def put(x: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).reshape(x.shape)


@decomposition("diagonal_scatter")
def set_diagonal(x: Any, source: Any, *args: int) -> Any:
    result = x.clone()
    result.diagonal(*args).copy_(source)
    return result


@translates("nonzero")
def nonzero(g: Emitter, x: Symbol) -> str:
    return g.transpose(_true_places(g, x, g.out.shape[0]), [1, 0])


def _true_places(g: Emitter, mask: Symbol, count: int | None) -> str:
    """[axes, count]. Without the count, the backend has to run the model to find it."""
    places = g("NonZero", g.typed(mask, torch.bool))
    return places if count is None else g.declare(places, Symbol((mask.ndim, count), torch.int64))


class _Selection(NamedTuple):
    """NumPy's advanced indexing, as GatherND and ScatterND take it."""

    order: list[int]  # the data's axes, with the indexed ones first
    indices: str
    rank: int  # of the indices, once they are broadcast
    place: int  # of their axes in the result


def _selection(g: Emitter, x: Symbol, given: Sequence[Symbol | None], count: int | None) -> _Selection:
    axes: list[int] = []
    parts: list[tuple[str, tuple[int, ...]]] = []
    axis = 0
    for index in given:
        if index is not None and _is_mask(index):
            places = _true_places(g, index, count)
            parts += [(g("Gather", places, g.constant(row, torch.int64)), (-1,)) for row in range(index.ndim)]
            axes += range(axis, axis + index.ndim)
        elif index is not None:
            parts.append((_indices(g, index), index.shape))
            axes.append(axis)
        axis = axes[-1] + 1 if index is not None else axis + 1
    shapes = {shape for _, shape in parts}
    if len(shapes) > 1 and (-1,) in shapes:
        raise UnsupportedError("it mixes a mask with other indices")
    common = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop()
    columns = [g("Unsqueeze", g.expand(name, common, shape), [-1]) for name, shape in parts]
    adjacent = axes == list(range(axes[0], axes[0] + len(axes)))
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    return _Selection(
        order, g("Concat", *columns, axis=-1) if columns[1:] else columns[0], len(common), axes[0] * adjacent
    )


def _is_mask(index: Symbol) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _result_order(selection: _Selection, rank: int) -> list[int]:
    """From the axes of GatherND's result to those of PyTorch's."""
    others = range(selection.rank, rank)
    return [*others[: selection.place], *range(selection.rank), *others[selection.place :]]


@translates("index _unsafe_index")
def index(g: Emitter, x: Symbol, given: Sequence[Symbol | None]) -> str:
    used = [(axis, index) for axis, index in enumerate(given) if index is not None]
    if len(used) == 1 and not _is_mask(used[0][1]):
        return g("Gather", x, _indices(g, used[0][1]), axis=used[0][0])
    adjacent = used[-1][0] - used[0][0] == len(used) - 1
    selection = _selection(g, x, given, g.out.shape[used[0][0] * adjacent] if g.event.dynamic else None)
    picked = g("GatherND", g.transpose(x, selection.order), selection.indices)
    return g.transpose(picked, _result_order(selection, g.out.ndim))


@translates("masked_select")
def masked_select(g: Emitter, x: Symbol, mask: Symbol) -> str:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    return g.declare(
        g("Compress", g.expand(x, shape, x.shape), g.reshape(g.expand(mask, shape, mask.shape), (-1,))), g.out
    )


@translates("index_put _index_put_impl _unsafe_index_put")
def index_put(
    g: Emitter,
    x: Symbol,
    given: Sequence[Symbol | None],
    values: Symbol,
    accumulate: bool = False,
    unsafe: bool = False,
) -> str:
    used = [(axis, index) for axis, index in enumerate(given) if index is not None]
    (axis, first), masked = used[0], any(_is_mask(index) for _, index in used)
    rest = x.ndim - axis - first.ndim
    if len(used) == 1 and masked and not accumulate and prod(values.shape[: max(values.ndim - rest, 0)]) == 1:
        mask = g.reshape(g.typed(first, torch.bool), (*first.shape, *[1] * rest), first.shape)
        dtype = torch.uint8 if x.dtype is torch.bool else x.dtype
        spread = g.reshape(g.typed(values, dtype), values.shape[max(values.ndim - rest, 0) :], values.shape)
        return g.cast(g("Where", mask, spread, g.typed(x, dtype)), dtype, x.dtype)
    indexed = sum(index.ndim if _is_mask(index) else 1 for _, index in used)
    adjacent = used[-1][0] - axis == len(used) - 1
    behind_count = x.ndim - indexed - axis * adjacent
    count = values.shape[-behind_count - 1] if masked and values.ndim > behind_count else 1
    selection = _selection(g, x, given, count if count > 1 else None)
    rank = selection.rank + x.ndim - indexed
    full_rank = g.reshape(g.typed(values, x.dtype), (*[1] * rank, *values.shape)[values.ndim :], values.shape)
    updates = g.untranspose(full_rank, _result_order(selection, rank))
    kept = [x.shape[axis] for axis in selection.order[indexed:]]
    updates = g("Expand", updates, g("Concat", g("Shape", selection.indices, end=-1), kept, axis=0))
    result = g(
        "ScatterND",
        g.transpose(x, selection.order),
        selection.indices,
        updates,
        reduction="add" if accumulate else "none",
    )
    return g.untranspose(result, selection.order)


@translates("masked_scatter")
def masked_scatter(g: Emitter, x: Symbol, mask: Symbol, source: Symbol) -> Operand:
    """Each place takes the element that the true places before it count up to, so no shape depends on the mask."""
    if not source.size:
        return x
    flat = g.reshape(g.expand(mask, g.out.shape, mask.shape), (g.out.size,))
    zero = g.constant(0, torch.int64)
    before = g("Where", flat, g("CumSum", g.cast(flat, torch.bool, torch.int64), zero, exclusive=1), zero)
    return g("Where", mask, g.reshape(g("Gather", g.reshape(source, (source.size,)), before), g.out.shape), x)


@translates("one_hot")
def one_hot(g: Emitter, index: Symbol, classes: int = -1) -> str:
    return g("OneHot", index, g.constant(g.out.shape[-1], torch.int64), [0, 1])


@decomposition("histc")
def histogram(x: Any, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if low == high:
        raise UnsupportedError("its range depends on the data")
    places = ((x.flatten().double() - low) * (bins / (high - low))).long().clamp(0, bins - 1)
    inside = ((x >= low) & (x <= high)).flatten()
    return torch.zeros(bins, device=x.device).scatter_add(0, places, inside.float()).to(x.dtype)


@translates("bincount")
def bincount(g: Emitter, x: Symbol, weights: Symbol | None = None, minlength: int = 0) -> str:
    updates = g.filled(x.shape, 1, g.out.dtype) if weights is None else g.typed(weights, g.out.dtype)
    return g("ScatterElements", g.filled(g.out.shape, 0, g.out.dtype), _indices(g, x), updates, reduction="add")


@translates("_unique2")
def unique(
    g: Emitter, x: Symbol, ordered: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> list[str | None]:
    values, firsts, inverse, counts = g.several(4, "Unique", x)
    for name, dtype in ((values, x.dtype), (firsts, torch.int64), (counts, torch.int64)):
        g.declare(name, Symbol(g.out.shape, dtype))
    g.declare(inverse, Symbol((x.size,), torch.int64))
    return [values, g.reshape(inverse, x.shape) if return_inverse else None, counts if return_counts else None]


@translates("_pack_padded_sequence")
def pack(g: Emitter, x: Symbol, lengths: Symbol, batch_first: bool) -> list[str]:
    """Step by step, the sequences that are still running."""
    steps, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    times = g.arange(0, steps)
    running = g("Less", g.reshape(times, (steps, 1)), _indices(g, lengths))
    rows = g.reshape(g.transpose(x, [1, 0, *range(2, x.ndim)] if batch_first else []), (steps * batch, *x.shape[2:]))
    sizes = g("ReduceSum", g.cast(running, torch.bool, torch.int64), [1], keepdims=0)
    longest = g.event.results[1]
    assert longest is not None
    return [
        g.declare(g("Compress", rows, g.reshape(running, (-1,)), axis=0), g.out),
        g("Slice", sizes, [0], longest.shape),
    ]
