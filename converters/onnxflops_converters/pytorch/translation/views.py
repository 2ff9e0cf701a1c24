"""Reads and writes at a layout, which is all that a recording keeps of views."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import (
    AS_DATA,
    STOP_GRADIENT,
    UNSEEN,
    VIEW,
    WRITE,
    Layout,
    Symbol,
)
from onnxflops_converters.pytorch.translation.emitter import Emitter, Operand, translates


def _axes(layout: Layout) -> list[int]:
    """Those that hold more than one element, the slowest in memory first."""
    moving = (axis for axis, size in enumerate(layout.shape) if size > 1 and layout.strides[axis])
    return sorted(moving, key=lambda axis: -layout.strides[axis])


def _order(layout: Layout, axes: Sequence[int]) -> list[int]:
    """The permutation that puts `axes` in that order, and leaves the others where they are."""
    moved = iter(axes)
    return [next(moved) if axis in axes else axis for axis in range(len(layout.shape))]


class _Slice(NamedTuple):
    grid: list[int]  # a shape for the base in which the view is a slice
    starts: list[int]
    sizes: list[int]


class _Plan(NamedTuple):
    """How a view is read: transpose the base into the order of its memory, slice, reshape, transpose, and expand."""

    order: list[int]
    block: _Slice | None = None  # with no axes if the view has every element; None if only a gather can read it
    back: list[int] | None = None  # the second transpose; None if the first gives the view


@lru_cache(4096)
def _plan(base: Layout, layout: Layout) -> _Plan:
    own, others = (list(zip(each.shape, each.strides, strict=True)) for each in (base, layout))
    is_whole = layout.is_dense and layout.span == base.span
    if is_whole and sorted(base.shape) == sorted(layout.shape) and {*own} >= {x for x in others if x[0] > 1}:
        units = (axis for axis, size in enumerate(base.shape) if size == 1)
        return _Plan([next(units) if pair[0] == 1 else own.index(pair) for pair in others])
    axes = _axes(layout)
    block = _Slice([], [], []) if is_whole else _as_slice(base, layout, axes)
    return _Plan(_order(base, _axes(base)), block, _order(layout, axes))


@translates(VIEW)
def view(g: Emitter, data: Operand, base: Layout, layout: Layout) -> str:
    """The base is dense."""
    order, block, back = _plan(base, layout)
    held = [base.shape[axis] for axis in order]
    memory = g.set_type(g.transpose(data, order), held)
    if back is None:
        return memory
    if block is None:
        return g("Gather", g.reshape(memory, (base.span,), held), _positions(g, base, layout))
    grid, starts, sizes = block
    if cuts := [axis for axis, size in enumerate(sizes) if size != grid[axis]]:
        bounds = [starts[axis] for axis in cuts], [starts[axis] + sizes[axis] for axis in cuts]
        memory, held = g.set_type(g("Slice", g.reshape(memory, grid, held), *bounds, cuts), sizes), sizes
    unexpanded = [size if stride else 1 for size, stride in zip(layout.shape, layout.strides, strict=True)]
    result = g.reshape(memory, [unexpanded[axis] for axis in back], held)
    return g.expand(g.untranspose(result, back), layout.shape, unexpanded)


def _as_slice(base: Layout, layout: Layout, axes: Sequence[int]) -> _Slice | None:
    steps = [layout.strides[axis] for axis in axes]
    sizes = [layout.shape[axis] for axis in axes]
    if steps[-1:] != [1]:
        steps, sizes = [*steps, 1], [*sizes, 1]
    grid, starts, extent, offset = [], [], base.span, layout.offset - base.offset
    for step, size in zip(steps, sizes, strict=True):
        start, offset = divmod(offset, step)
        if extent % step or start + size > extent // step:
            return None
        grid.append(extent // step)
        starts.append(start)
        extent = step
    return _Slice(grid, starts, sizes)


def _positions(g: Emitter, base: Layout, layout: Layout) -> str:
    """Of each element in the base's memory. They are constants, and so are computed only if a run needs them."""
    total = g.constant(layout.offset - base.offset, torch.int64)
    for axis in _axes(layout):
        size, step = layout.shape[axis], layout.strides[axis]
        along = g.arange(0, size * step, step)
        total = g("Add", total, g.reshape(along, (size, *[1] * (len(layout.shape) - axis - 1)), (size,)))
    return g("Expand", total, layout.shape)


@translates(WRITE)
def write(g: Emitter, memory: Operand, base: Layout, values: Operand, layout: Layout) -> str:
    size = prod(layout.shape)
    positions = g.reshape(_positions(g, base, layout), (size,))
    return g("ScatterElements", memory, positions, g.reshape(values, (size,), layout.shape))


@translates(STOP_GRADIENT)
def stop_gradient(g: Emitter, data: Symbol) -> str:
    return g.marked(data, STOP_GRADIENT)


@translates(UNSEEN)
def unseen(g: Emitter, data: Symbol, cause: str) -> str:
    raise UnsupportedError(cause)


@translates(AS_DATA)
def as_data(g: Emitter, data: Symbol) -> str:
    return g.marked(data, AS_DATA)
