"""The tflite-flops script: CONV_2D and DEPTHWISE_CONV_2D, and nothing else."""

from __future__ import annotations

from collections.abc import Sequence, Set

from onnxflops._count.conventions.source_ops import SourceOp
from onnxflops._count.conventions.tool import Convention, ToolCost, backward_pass, has_rule, products
from onnxflops._count.pricing import Priced
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.graph import Node
from onnxflops_ir.record import CONVOLVES, has_trait

_OPERATORS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_CONTROL_FLOW = ("CALL", "CALL_ONCE", "IF", "WHILE")


def _convolution(node: Node) -> ToolCost:
    cost = products(node)
    batch = node.outputs[0].shape[0] if cost.macs else 0
    if batch <= 1:
        return ToolCost(cost)
    # The script leaves the batch axis out of its formula.
    return ToolCost(cost, cost.macs - cost.macs // batch, "all but the first image of a batch")


def _price(node: Node, source: SourceOp) -> ToolCost:
    if source.op in _OPERATORS:
        return _convolution(node)
    return ToolCost(products(node)) if source.op in _CONTROL_FLOW else ToolCost()


def _price_equivalent(node: Node) -> ToolCost:
    # TFLite writes a convolution along one axis as CONV_2D, and one along three as an operator of its own.
    if not has_rule(node) or (has_trait(node, CONVOLVES) and len(node.outputs[0].shape) <= 4):
        return _convolution(node)
    return ToolCost()


def _doubt(prepared: PreparedModel, priced: Sequence[Priced], misses: Set[str]) -> str:
    return "convolutions that no output needs" if prepared.lost_ops.intersection(_OPERATORS) else backward_pass(priced)


CONVENTION = Convention(
    "tflite-flops",
    "2 × the MACs of ordinary and depthwise convolutions",
    "tflite-flops",
    "tflite",
    _price,
    _price_equivalent,
    sees_loops=False,
    doubt=_doubt,
)
