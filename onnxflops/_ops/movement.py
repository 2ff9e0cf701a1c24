"""Ops that move data, and so compute nothing unless what they move collides."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnxflops._onnx.validity import invalid, shape_text
from onnxflops._ops.declarations import MOVES_DATA, declare_free, of_values
from onnxflops._ops.gradients import PASSES, STOPS, each_input
from onnxflops._ops.shapes import like_input
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, NOTHING
from onnxflops_ir.cost import Cost, free
from onnxflops_ir.graph import ABSENT, Array, Node, Shape, Tensor
from onnxflops_ir.record import (
    COPIES,
    INTEGER_WEIGHTS,
    JOINS,
    KEEPS_INDICES,
    RESHAPES,
    SELECTS,
    SHUFFLES,
    TRANSPOSES,
    Facts,
    OutputTypes,
    op,
)
from onnxflops_ir.values import known_value, required_value

_DATA = (0,)  # only the first input can be a weight; the others are shapes, axes or indices
_NO_END = (2**31 - 1, 2**63 - 1)


def reshaped(node: Node, data: Array, *_: Array | None) -> Array:
    return data.reshape(node.outputs[0].shape)


def _reshape_by_attribute(node: Node) -> OutputTypes | None:
    """As it was before opset 5."""
    if node.opset >= 5:
        return None
    if not node.attribute("shape"):
        raise invalid(node, "it has no shape")
    data = node.inputs[0]
    sizes = [size or data.shape[axis] for axis, size in enumerate(node.attribute("shape"))]
    return [(tuple(data.size // -math.prod(sizes) if size == -1 else size for size in sizes), data.dtype)]


def _same_size(node: Node) -> str:
    data, result = node.inputs[0], node.outputs[0]
    return "" if data.size == result.size else f"the graph reshapes to the fixed {shape_text(result.shape)}"


declare_free(
    "Reshape",
    weights=_DATA,
    traits=RESHAPES,
    shape=_reshape_by_attribute,
    shaping=(1,),
    check=_same_size,
    kernel=reshaped,
)
# Before opset 11, ONNX's inference passes over a negative axis, which runtimes take.
declare_free("Squeeze", "Unsqueeze", weights=_DATA, traits=RESHAPES, shaping=(1,), least_opset=11, kernel=reshaped)
declare_free("Flatten", traits=RESHAPES, least_opset=11)
declare_free("Identity", traits=RESHAPES, gradient=STOPS)  # the tracer keeps only one that stops a gradient
declare_free("Transpose", traits=TRANSPOSES)


def _expand(node: Node, data: Array, shape: Array) -> Array:
    return np.broadcast_to(data, node.outputs[0].shape)


def _slices(node: Node, shape: Shape, given: Sequence[Array | None]) -> tuple[slice, ...]:
    listed = [None if item is None else item.tolist() for item in given]
    starts, ends, axes, steps = (*(listed or map(node.attribute, ("starts", "ends", "axes"))), None, None)[:4]
    index = [slice(None)] * len(shape)
    for position, (start, end) in enumerate(zip(starts or (), ends or (), strict=True)):
        axis = axes[position] if axes else position
        step = steps[position] if steps else 1
        # ONNX clamps a start before the first element to that element; Python would select nothing.
        index[axis] = slice(max(start, -shape[axis]), None if end in _NO_END else end, step)
    return tuple(index)


def _slice(node: Node, data: Array, *given: Array | None) -> Array:
    return data[_slices(node, data.shape, given)]


def _sliced_without_end(node: Node) -> OutputTypes | None:
    """Going backwards, onnxruntime takes the largest integer for "no end", where ONNX's inference selects nothing."""
    steps = known_value(node.inputs[4]) if node.has_input(4) else None
    if steps is None or not (steps < 0).any() or not steps.all():
        return None
    data, *bounds = node.inputs
    given = [None if bound is ABSENT else required_value(bound) for bound in bounds]
    lengths = (len(range(size)[part]) for size, part in zip(data.shape, _slices(node, data.shape, given), strict=True))
    return [(tuple(lengths), data.dtype)]


def _concatenate(node: Node, *arrays: Array) -> Array:
    return np.concatenate(arrays, node.attribute("axis"))


def _padded(node: Node) -> OutputTypes:
    """Its axes may be int32."""
    shape = list(node.inputs[0].shape)
    as_attribute = node.attribute("pads", node.attribute("paddings"))
    pads = required_value(node.inputs[1]).reshape(-1).tolist() if as_attribute is None else as_attribute
    axes = required_value(node.inputs[3]).tolist() if node.has_input(3) else range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] += before + after
    return [(tuple(shape), node.inputs[0].dtype)]


_REPEATS: Facts = {"weights": _DATA, "traits": COPIES, "shaping": (1,), "gradient": each_input(NOTHING)}
declare_free("Expand", kernel=_expand, **_REPEATS)
declare_free("Tile", **_REPEATS)
declare_free(
    "Slice", weights=_DATA, traits=COPIES | SELECTS, shape=_sliced_without_end, shaping=range(1, 5), kernel=_slice
)
declare_free("Split", weights=_DATA, traits=COPIES, shaping=(1,))
declare_free("Concat", traits=JOINS, kernel=_concatenate)
declare_free("Pad", weights=_DATA, traits=KEEPS_INDICES, shape=_padded)
declare_free("Where", weights=(1, 2), traits=KEEPS_INDICES, kernel=of_values(np.where))
declare_free("CenterCropPad", "Compress", "MaxUnpool", "ReverseSequence", "Trilu", weights=_DATA)
declare_free("DepthToSpace", "SpaceToDepth", traits=SHUFFLES)
declare_free("MemcpyFromHost", "MemcpyToHost", shape=like_input)


def axis_length(node: Node, indices: Tensor) -> int | None:
    axis = node.attribute("axis", node.attribute("gather_axis", 0))
    return int(node.inputs[0].shape[axis]) if node.inputs[1] is indices else None


def shortest_indexed_axis(node: Node, indices: Tensor) -> int | None:
    if node.inputs[1] is not indices:
        return None
    first = int(node.attribute("batch_dims", 0))
    return min(node.inputs[0].shape[first : first + indices.shape[-1]], default=None)


def _depth(node: Node, indices: Tensor) -> int | None:
    depth = known_value(node.inputs[1]) if node.inputs[0] is indices else None
    return None if depth is None else int(depth.item())


def _gather(node: Node, data: Array, indices: Array) -> Array:
    return np.asarray(np.take(data, indices, node.attribute("axis", 0)))


def _listed_choice(node: Node) -> tuple[int, int, int] | None:
    """A table can hold each token's experts."""
    table, tokens = node.inputs[:2]
    is_list = table.constant and table.dtype in ("int32", "int64") and len(table.shape) == 2
    return (tokens.size, 0, table.shape[1]) if is_list and not node.attribute("axis") else None


LOOKS_UP = SELECTS | INTEGER_WEIGHTS
declare_free(
    "Gather",
    weights=_DATA,
    traits=LOOKS_UP | KEEPS_INDICES,
    table_size=axis_length,
    kernel=_gather,
    choice=_listed_choice,
)
declare_free("GatherElements", weights=_DATA, traits=LOOKS_UP, table_size=axis_length)
declare_free("GatherND", weights=_DATA, traits=LOOKS_UP | KEEPS_INDICES, table_size=shortest_indexed_axis)
declare_free("OneHot", weights=(), shaping=(1,), table_size=_depth)
declare_free("Scatter", weights=(0, 2))
declare_free("TensorScatter", weights=(1,))


@op("ScatterElements", "ScatterND", family="reduction", weights=(0, 2), gradient=PASSES)
def scatter(node: Node) -> Cost:
    """1 per update if it has a reduction, and otherwise free."""
    reduction = node.attribute("reduction", "none")
    if reduction == "none":
        return free(MOVES_DATA)
    return (COMPARISON if reduction in ("max", "min") else ARITHMETIC).on(updates=node.inputs[2].size)


@op("Col2Im", family="reduction", weights=_DATA, gradient=PASSES)
def col2im(node: Node) -> Cost:
    """I − O additions, for the blocks that overlap."""
    return ARITHMETIC.on(overlaps=max(node.inputs[0].size - node.outputs[0].size, 0))
