"""The ops that shape computations are made of, in numpy: far quicker to start than a general evaluator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx.numpy_helper import to_array

from onnxflops._ir.graph import Array, Node

Kernel = Callable[..., Any]


def _reshape(node: Node, data: Array, *_: Array | None) -> Array:
    return data.reshape(node.outputs[0].shape)


def _fill(node: Node, shape: Array) -> Array:
    value = node.attribute("value")
    return np.broadcast_to(0 if value is None else to_array(value).reshape(()), node.outputs[0].shape)


def _expand(node: Node, data: Array, shape: Array) -> Array:
    return np.broadcast_to(data, node.outputs[0].shape)


def _gather(node: Node, data: Array, indices: Array) -> Array:
    return np.asarray(np.take(data, indices, node.attribute("axis", 0)))


def _range(node: Node, start: Array, limit: Array, delta: Array) -> Array:
    return np.asarray(start.item() + delta.item() * np.arange(node.outputs[0].size))


def _slice(node: Node, data: Array, *given: Array | None) -> Array:
    listed = [None if item is None else item.tolist() for item in given]
    starts, ends, axes, steps = (*(listed or map(node.attribute, ("starts", "ends", "axes"))), None, None)[:4]
    index = [slice(None)] * data.ndim
    for position, (start, end) in enumerate(zip(starts or (), ends or (), strict=True)):
        axis = axes[position] if axes else position
        # ONNX clamps a start before the first element to that element; Python would select nothing.
        index[axis] = slice(max(start, -data.shape[axis]), end, steps[position] if steps else 1)
    return data[tuple(index)]


def _divide(node: Node, left: Array, right: Array) -> Array:
    if left.dtype.kind not in "iu":
        return left / right
    return np.asarray(np.sign(left) * np.sign(right) * (np.abs(left) // np.abs(right)))  # toward zero


def _elementwise(function: Kernel) -> Kernel:
    return lambda node, *arrays: function(*arrays)


# Each result is cast to the inferred type, which is all that the casts need.
KERNELS: dict[str, Kernel] = {
    "Add": _elementwise(np.add),
    "And": _elementwise(np.logical_and),
    "Cast": _elementwise(np.asarray),
    "CastLike": _reshape,
    "Concat": lambda node, *arrays: np.concatenate(arrays, node.attribute("axis")),
    "ConstantOfShape": _fill,
    "Div": _divide,
    "Equal": _elementwise(np.equal),
    "Expand": _expand,
    "Gather": _gather,
    "Greater": _elementwise(np.greater),
    "Less": _elementwise(np.less),
    "Mul": _elementwise(np.multiply),
    "Not": _elementwise(np.logical_not),
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Sqrt": _elementwise(np.sqrt),
    "Squeeze": _reshape,
    "Sub": _elementwise(np.subtract),
    "Unsqueeze": _reshape,
    "Where": _elementwise(np.where),
}
