"""Ops that only the canonical rewrites make."""

from __future__ import annotations

from onnxflops._ir.cost import Cost
from onnxflops._ir.graph import INTERNAL, Node
from onnxflops._ops.activation import SOFTMAX
from onnxflops._ops.registry import rule
from onnxflops._ops.work import ARITHMETIC


@rule("AttentionWeights", domain=INTERNAL, family="attention")
def attention_weights(node: Node) -> Cost:
    """Between the products of a spelled-out attention: 5 per score, and 1 for each mask that is not constant."""
    return (SOFTMAX + (len(node.inputs) - 1) * ARITHMETIC).on(scores=node.outputs[0].size)
