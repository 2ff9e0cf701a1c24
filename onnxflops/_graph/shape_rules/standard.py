"""Ops of ai.onnx for which ONNX's inference differs from what runtimes do."""

from __future__ import annotations

import math

import numpy as np

from onnxflops._graph.shape_rules.registry import OutputTypes, shape_rule
from onnxflops._ir.graph import Node, UncountableError
from onnxflops._ir.values import required_value


@shape_rule("Range")
def range_of_numbers(node: Node) -> OutputTypes:
    """Its bounds may be vectors of one element."""
    start, limit, delta = (required_value(tensor).item() for tensor in node.inputs)
    if not math.isfinite(steps := (limit - start) / delta):
        raise UncountableError(f"the range '{node.name}' has no end")
    return [((max(math.ceil(steps), 0),), node.inputs[0].dtype)]


@shape_rule("Pad")
def pad(node: Node) -> OutputTypes:
    """Its axes may be int32."""
    shape = list(node.inputs[0].shape)
    as_attribute = node.attribute("pads", node.attribute("paddings"))
    pads = required_value(node.inputs[1]).reshape(-1).tolist() if as_attribute is None else as_attribute
    axes = required_value(node.inputs[3]).tolist() if node.has_input(3) else range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] += before + after
    return [(tuple(shape), node.inputs[0].dtype)]


@shape_rule("Resize", "Upsample")
def scaled(node: Node) -> OutputTypes | None:
    """Runtimes multiply in float32, in which 10 × 0.7 is 7. In double precision it falls just short."""
    index = 1 if node.op == "Upsample" or node.opset < 11 else 2
    if (scales := node.attribute("scales")) is None:
        if not node.has_input(index) or not node.inputs[index].size:
            return None
        scales = required_value(node.inputs[index]).reshape(-1)
    shape = list(node.inputs[0].shape)
    for axis, scale in zip(node.attribute("axes") or range(len(shape)), scales, strict=True):
        shape[axis] = shape[axis] if scale == 1 else int(np.float32(shape[axis]) * np.float32(scale))
    return [(tuple(shape), node.inputs[0].dtype)]


@shape_rule("Reshape")
def reshape_by_attribute(node: Node) -> OutputTypes | None:
    """As it was before opset 5."""
    if node.opset >= 5:
        return None
    data = node.inputs[0]
    sizes = [size or data.shape[axis] for axis, size in enumerate(node.attribute("shape"))]
    return [(tuple(data.size // -math.prod(sizes) if size == -1 else size for size in sizes), data.dtype)]


@shape_rule("Erfc")
def left_by_tf2onnx(node: Node) -> OutputTypes:
    """No op of ONNX, but tf2onnx writes it for every GELU of Keras 3."""
    return [(node.inputs[0].shape, node.inputs[0].dtype)]
