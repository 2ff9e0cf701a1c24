"""Reading and writing at places that are computed. Working out the addresses is free."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.jax.program import Value
from onnxflops_converters.jax.translation.emitter import Emitter, Operand, compute_type, translates

_COMBINES = {
    "scatter-add": "add",
    "scatter-sub": "add",
    "scatter-mul": "mul",
    "scatter-max": "max",
    "scatter-min": "min",
}


@dataclass(frozen=True)
class _Windows:
    """Windows of one size in an array, one for each element of `batch`."""

    array: Value
    sizes: Sequence[int]
    batch: tuple[int, ...]
    starts: Mapping[int, str]  # by axis, int64 tensors that broadcast to `batch`; along other axes they start at 0

    @property
    def order(self) -> list[int]:
        """The array's axes, with those first that have a start."""
        return [*self.starts, *(axis for axis in range(self.array.ndim) if axis not in self.starts)]

    @property
    def shape(self) -> list[int]:
        """The shape of all windows together, with their axes in `order`."""
        return [*self.batch, *(self.sizes[axis] for axis in self.order)]

    def clamped(self, g: Emitter) -> dict[int, str]:
        zero = g.constant(0, np.int64)
        return {
            axis: g.helper(
                "Min",
                g.helper("Max", start, zero),
                g.constant(int(self.array.shape[axis] - self.sizes[axis]), np.int64),
            )
            for axis, start in self.starts.items()
        }

    def inside(self, g: Emitter, clamped: Mapping[int, str]) -> str:
        tests = [g.helper("Equal", start, clamped[axis]) for axis, start in self.starts.items()]
        return g("Expand", reduce(lambda left, right: g.helper("And", left, right), tests), self.batch)

    def coordinates(self, g: Emitter, starts: Mapping[int, str]) -> str:
        """The indices for GatherND and ScatterND: each element's position along the axes that have a start."""
        shape = self.shape[: len(self.batch) + len(starts)]
        columns = []
        for position, (axis, start) in enumerate(starts.items(), len(self.batch)):
            column = g("Unsqueeze", start, range(-len(starts) - 1, 0))
            if self.sizes[axis] != 1:
                column = g.helper("Add", column, g.iota(position, self.sizes[axis], len(shape) + 1))
            columns.append(g("Expand", column, [*shape, 1]))
        return g("Concat", *columns, axis=-1) if len(columns) > 1 else columns[0]

    def read(self, g: Emitter, starts: Mapping[int, str]) -> str:
        data, shape = g.name(self.array), self.array.shape
        if cut := [axis for axis in self.order[len(starts) :] if self.sizes[axis] != shape[axis]]:
            data = g("Slice", data, [0] * len(cut), [self.sizes[axis] for axis in cut], cut)
        if not starts:
            return g.expand(data, self.shape, self.sizes)
        data, places = g.transpose(data, self.order), self.coordinates(g, starts)
        return g("GatherND", data, places) if len(starts) > 1 else g("Gather", data, g("Squeeze", places, [-1]))

    def write(self, g: Emitter, updates: str, combine: str | None, *, drops: bool) -> str:
        """`updates` has `shape`. With `drops`, a window that overhangs goes to a spare place, and else it is moved."""
        array, starts, first = self.array, self.clamped(g), self.order[0]
        wide = compute_type(array.dtype)
        data = g.transpose(g.typed(array, wide), self.order)
        if drops:
            spare = g.constant(array.shape[first], np.int64)
            starts[first] = g("Where", self.inside(g, starts), starts[first], spare)
            data = g("Pad", data, [0, self.sizes[first]], None, [0])
        data = g("ScatterND", data, self.coordinates(g, starts), g.cast(updates, array.dtype, wide), reduction=combine)
        data = g("Slice", data, [0], [array.shape[first]]) if drops else data
        return g.cast(g.untranspose(data, self.order), wide, array.dtype)


def _indexed(
    g: Emitter, array: Value, indices: Value, sizes: Sequence[int], axes: Sequence[int], paired: Mapping[int, int]
) -> _Windows:
    """`indices` holds the starts along `axes`. `paired` gives, for axes of the array, the batch axis they go with."""
    batch, wide = indices.shape[:-1], g.typed(indices, np.int64)
    starts = {axis: g.iota(other, batch[other], len(batch)) for axis, other in paired.items()}
    for column, axis in enumerate(axes):
        starts[axis] = (
            g.reshape(wide, batch) if len(axes) == 1 else g("Gather", wide, g.constant(column, np.int64), axis=-1)
        )
    return _Windows(array, sizes, batch, starts)


def _arrangement(windows: _Windows, hidden: Sequence[int], window_axes: Sequence[int]) -> tuple[list[int], list[int]]:
    """JAX lays windows out without their `hidden` axes, and with the others at `window_axes`.

    Returns our shape without the hidden axes, and for each of its axes that of JAX's.
    """
    shown = [axis for axis in range(windows.array.ndim) if axis not in hidden]
    places = dict(zip(shown, window_axes, strict=True))
    batch_axes = [axis for axis in range(len(windows.batch) + len(shown)) if axis not in window_axes]
    ordered = [axis for axis in windows.order if axis in places]
    return [*windows.batch, *(windows.sizes[axis] for axis in ordered)], [
        *batch_axes,
        *map(places.__getitem__, ordered),
    ]


@translates("gather")
def gather(g: Emitter, x: Value, indices: Value) -> str:
    numbers = g["dimension_numbers"]
    paired = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    windows = _indexed(g, x, indices, g["slice_sizes"], numbers.start_index_map, paired)
    starts = windows.clamped(g)
    shape, order = _arrangement(windows, [*numbers.collapsed_slice_dims, *paired], numbers.offset_dims)
    result = g.reshape(windows.read(g, starts), shape, windows.shape)
    if g["mode"].name == "FILL_OR_DROP" and starts:
        inside = g.reshape(windows.inside(g, starts), windows.batch + (1,) * (len(shape) - len(windows.batch)))
        result = g.where(inside, result, g.constant(np.asarray(g["fill_value"] or 0).real.item(), x.dtype), x.dtype)
    return g.untranspose(result, order)


@translates("scatter", *_COMBINES)
def scatter(g: Emitter, x: Value, indices: Value, updates: Value) -> str:
    numbers, name = g["dimension_numbers"], g.equation.name
    if name == "scatter" and g["update_jaxpr"] is not None and g["update_jaxpr"].eqns:
        raise UnsupportedError("with a function of its own")
    paired = dict(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    hidden, lengths = [*numbers.inserted_window_dims, *paired], (updates.shape[i] for i in numbers.update_window_dims)
    sizes = [1 if axis in hidden else next(lengths) for axis in range(x.ndim)]
    windows = _indexed(g, x, indices, sizes, numbers.scatter_dims_to_operand_dims, paired)
    starts = dict(windows.starts)
    for axis in range(x.ndim):  # ONNX writes whole rows
        if sizes[axis] != x.shape[axis] or not starts:
            starts.setdefault(axis, g.constant(0, np.int64))
    if not starts:
        raise UnsupportedError("into a scalar")
    windows = _Windows(x, sizes, windows.batch, starts)
    shape, order = _arrangement(windows, hidden, numbers.update_window_dims)
    data = g.transpose(g.helper("Neg", updates) if name == "scatter-sub" else updates, order)
    return windows.write(g, g.reshape(data, windows.shape, shape), _COMBINES.get(name), drops=g["mode"].name != "CLIP")


def _one_window(g: Emitter, x: Value, sizes: Sequence[int], starts: Sequence[Value]) -> _Windows:
    moving = {axis: g.typed(start, np.int64) for axis, start in enumerate(starts) if sizes[axis] != x.shape[axis]}
    return _Windows(x, sizes, (), moving)


@translates("dynamic_slice")
def dynamic_slice(g: Emitter, x: Value, *starts: Value) -> str:
    """A gather, since the shape of a Slice at a computed position would seem to depend on the data."""
    windows = _one_window(g, x, g.out.shape, starts)
    return g.untranspose(windows.read(g, windows.clamped(g)), windows.order)


@translates("dynamic_update_slice")
def dynamic_update(g: Emitter, x: Value, update: Value, *starts: Value) -> Operand:
    windows = _one_window(g, x, update.shape, starts)
    return windows.write(g, g.transpose(update, windows.order), None, drops=False) if windows.starts else update
