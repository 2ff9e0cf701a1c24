"""Primitives that move data by a fixed pattern, or change its type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxflops_converters.jax.program import Value
from onnxflops_converters.jax.translation.emitter import Emitter, Operand, translates

_UNCHANGED = (
    "copy device_put layout_constraint name optimization_barrier pvary reduce_precision reshard sharding_constraint "
    "stage xla_metadata_value"
)
MOVES = (
    *_UNCHANGED.split(),
    *("broadcast_in_dim", "concatenate", "convert_element_type", "dynamic_slice", "dynamic_update_slice", "gather"),
    *("pad", "reshape", "rev", "scatter", "select_n", "slice", "split", "squeeze", "stack", "stop_gradient", "tile"),
    *("transpose", "unstack"),
)


@translates(_UNCHANGED)
def unchanged(g: Emitter, *inputs: Value) -> list[Value]:
    return list(inputs)


@translates("stop_gradient")
def stop_gradient(g: Emitter, x: Value) -> str:
    return g.marked(x, "stop_gradient")


@translates("convert_element_type")
def convert(g: Emitter, x: Value) -> str:
    return g.typed(x, g.out.dtype)


@translates("reshape squeeze")
def reshape(g: Emitter, x: Value) -> str:
    order = g["dimensions"] if g.equation.name == "reshape" else None
    return g.reshape(x if order is None else g.transpose(x, order), g.out.shape)


@translates("transpose")
def transpose(g: Emitter, x: Value) -> str:
    return g.transpose(x, g["permutation"])


def before_broadcast(g: Emitter, value: Value) -> tuple[str, tuple[int, ...]]:
    """The value before it was broadcast, and its shape then, with a 1 for each new axis."""
    if value.number is not None:
        return g.constant(value.number, value.dtype), ()
    source, axes = value, list(range(value.ndim))
    while equation := source.made_by("broadcast_in_dim"):
        source, axes = equation.inputs[0], [axes[axis] for axis in equation.params["broadcast_dimensions"]]
    sizes = dict(zip(axes, source.shape, strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(value.ndim))
    if shape == value.shape and value in g.tensors:
        return g.name(value), shape
    return g.reshape(source if axes == sorted(axes) else g.untranspose(source, axes), shape), shape


@translates("broadcast_in_dim")
def broadcast(g: Emitter, x: Value) -> str:
    g.tensors.pop(g.out, None)  # a loop's condition is translated twice
    source, shape = before_broadcast(g, g.out)
    return g.expand(source, g.out.shape, shape)


@translates("tile")
def tile(g: Emitter, x: Value) -> str:
    return g("Tile", x, g["reps"]) if x.shape else g.name(x)


@translates("iota")
def iota(g: Emitter) -> str:
    numbers = g.iota(g["dimension"], g.out.shape[g["dimension"]], g.out.ndim)
    return g("Expand", g.cast(numbers, np.int64, g.out.dtype), g.out.shape)


@translates("empty empty2 create_token after_all")
def empty(g: Emitter, *_: Value) -> str:
    return g.filled(g.out.shape, 0, g.out.dtype)


@translates("concatenate")
def concatenate(g: Emitter, *parts: Value) -> str:
    return g("Concat", *parts, axis=int(g["dimension"]))


@translates("stack")
def stack(g: Emitter, *parts: Value) -> str:
    return g.stack(parts, int(g["axis"]))


@translates("split")
def split(g: Emitter, x: Value) -> list[str]:
    return g.several(len(g["sizes"]), "Split", x, g["sizes"], axis=int(g["axis"]))


@translates("unstack")
def unstack(g: Emitter, x: Value) -> list[str]:
    count = x.shape[g["axis"]]
    return [g.reshape(part, g.out.shape) for part in g.several(count, "Split", x, [1] * count, axis=int(g["axis"]))]


@translates("slice")
def static_slice(g: Emitter, x: Value) -> Operand:
    return g("Slice", x, g["start_indices"], g["limit_indices"], range(x.ndim), g["strides"]) if x.shape else x


@translates("rev")
def reverse(g: Emitter, x: Value) -> str:
    return g.flip(x, g["dimensions"])


@translates("pad")
def pad(g: Emitter, x: Value, filler: Value) -> str:
    return padded(g, x, x.shape, g["padding_config"], filler)


def padded(g: Emitter, x: Operand, shape: Sequence[int], config: Sequence[Any], filler: Operand = None) -> str:
    """`config` has, for each axis, what to put before, after and between the elements. Less than none crops."""
    sizes, data = list(shape), g.name(x)
    before, after = ([int(entry[side]) for entry in config] for side in (0, 1))
    for axis, (*_, gap) in enumerate(config):
        if gap and sizes[axis] > 1:
            spaced = g("Pad", g("Unsqueeze", data, [axis + 1]), [0, gap], filler, [axis + 1])
            sizes[axis] *= gap + 1
            data, after[axis] = g.reshape(spaced, sizes), after[axis] - gap
    if max([0, *before, *after]):
        data = g("Pad", data, [max(count, 0) for count in (*before, *after)], filler)
    if min([0, *before, *after]):
        ends = [size + max(low, 0) + high for size, low, high in zip(sizes, before, after, strict=True)]
        data = g("Slice", data, [max(-low, 0) for low in before], ends)
    return data
