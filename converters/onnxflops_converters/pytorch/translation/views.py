"""Reads and writes at a layout, which is all that a recording keeps of views."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np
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


@translates(VIEW)
def view(g: Emitter, data: Operand, base: Layout, layout: Layout) -> str:
    """The base is dense."""
    order, axes = _order(base, _axes(base)), _axes(layout)
    own, others = (list(zip(each.shape, each.strides, strict=True)) for each in (base, layout))
    if layout.span == base.span and len(own) == len(others) and {*own} >= {pair for pair in others if pair[0] > 1}:
        units = (axis for axis, size in enumerate(base.shape) if size == 1)
        if layout.shape.count(1) == base.shape.count(1) and layout.is_dense:
            return g.transpose(data, [next(units) if pair[0] == 1 else own.index(pair) for pair in others])
    memory, held = g.transpose(data, order), tuple(base.shape[axis] for axis in order)
    if not layout.is_dense or layout.span != base.span:
        if (cut := _as_slice(base, layout, axes)) is None:
            return g("Gather", g.reshape(memory, (base.span,), held), _positions(g, base, layout))
        grid, starts, sizes = cut
        cuts = [axis for axis in range(len(grid)) if sizes[axis] != grid[axis]]
        if cuts:
            firsts = [starts[axis] for axis in cuts]
            ends = [starts[axis] + sizes[axis] for axis in cuts]
            memory, held = g("Slice", g.reshape(memory, grid, held), firsts, ends, cuts), tuple(sizes)
    order = _order(layout, axes)
    unexpanded = [size if axis in axes else 1 for axis, size in enumerate(layout.shape)]
    result = g.reshape(memory, [unexpanded[axis] for axis in order], held)
    return g.expand(g.transpose(result, np.argsort(order).tolist()), layout.shape, unexpanded)


def _as_slice(base: Layout, layout: Layout, axes: Sequence[int]) -> tuple[list[int], list[int], list[int]] | None:
    """A shape for the base in which the layout is a block, and that block's start and size."""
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
    return grid, starts, sizes


def _positions(g: Emitter, base: Layout, layout: Layout) -> str:
    """Of each element in the base's memory. They are constants, and so are computed only if a run needs them."""
    total = g.constant(layout.offset - base.offset, torch.int64)
    for axis in _axes(layout):
        size, step = layout.shape[axis], layout.strides[axis]
        along = g("Range", *(g.constant(bound, torch.int64) for bound in (0, size * step, step)))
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
