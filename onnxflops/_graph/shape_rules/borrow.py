"""Shapes that an op shares with its input or with an ai.onnx op."""

from __future__ import annotations

from dataclasses import replace

from onnxflops._graph.shape_checks import check_sizes
from onnxflops._graph.shape_rules.registry import OutputTypes
from onnxflops._ir.graph import Node, Shape, Tensor

_OPSET = 22


def like_input(node: Node) -> OutputTypes:
    return [(node.inputs[0].shape, node.inputs[0].dtype)]


def dtype_of(node: Node, index: int, default: str) -> str:
    return node.inputs[index].dtype if node.has_input(index) else default


def as_standard(node: Node, op: str, *inputs: Shape | Tensor, opset: int = _OPSET) -> Shape:
    """The shape that the ai.onnx `op` gives with the node's attributes. A bare shape stands for a float tensor."""
    from onnxflops._onnx.inference import Inference  # it imports this package

    tensors = [item if isinstance(item, Tensor) else Tensor(node.name, item, "float32") for item in inputs]
    result = Tensor(node.outputs[0].name)
    standard = replace(node, op=op, domain="", opset=opset, inputs=tensors, outputs=[result])
    result.dims = Inference().output_types(standard)[0][0]
    check_sizes(standard)
    return result.shape
