"""The tflite-flops script: CONV_2D and DEPTHWISE_CONV_2D, and nothing else."""

from __future__ import annotations

from onnxflops._count.conventions.source_ops import SourceOp
from onnxflops._count.conventions.tool import Quote, Tool, has_rule, products
from onnxflops._ir.graph import Node

_OPERATORS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_CONTROL_FLOW = ("CALL", "CALL_ONCE", "IF", "WHILE")
_ONNX_CONVOLUTIONS = (
    "CausalConvWithState",
    "Conv",
    "ConvInteger",
    "FusedConv",
    "NhwcConv",
    "NhwcFusedConv",
    "QLinearConv",
)


def _convolution(node: Node) -> Quote:
    cost = products(node)
    batch = node.outputs[0].shape[0] if cost.macs else 0
    if batch <= 1:
        return Quote(cost)
    # The script leaves the batch axis out of its formula.
    return Quote(cost, cost.macs - cost.macs // batch, "all but the first image of a batch")


def _quote(node: Node, source: SourceOp) -> Quote:
    if source.type in _OPERATORS:
        return _convolution(node)
    return Quote(products(node)) if source.type in _CONTROL_FLOW else Quote()


def _quote_equivalent(node: Node) -> Quote:
    # TFLite writes a convolution along one axis as CONV_2D, and one along three as an operator of its own.
    if not has_rule(node) or (node.op in _ONNX_CONVOLUTIONS and len(node.outputs[0].shape) <= 4):
        return _convolution(node)
    return Quote()


CONVENTION = Tool("tflite-flops", "TFLite", _quote, _quote_equivalent, sees_loops=False).convention(
    "tflite-flops", "2 × the MACs of ordinary and depthwise convolutions"
)
