"""Ops of ai.onnx for which ONNX's inference refuses inputs that runtimes take."""

from __future__ import annotations

import math

from onnxflops._graph.ir import Node, UncountableError
from onnxflops._graph.shape_rules.registry import OutputTypes, shape_rule
from onnxflops._graph.values import required_value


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
