"""Losses."""

from __future__ import annotations

from onnxflops._cost import Cost
from onnxflops._graph.ir import Node
from onnxflops._rules.activation import SOFTMAX
from onnxflops._rules.registry import rule
from onnxflops._rules.work import ARITHMETIC


@rule("NegativeLogLikelihoodLoss", family="reduction")
def negative_log_likelihood(node: Node) -> Cost:
    """Per target, a negation and a multiplication if it is weighted; then the sum or mean."""
    targets, weighted = node.inputs[1].size, node.has_input(2)
    pairs = max(targets - 1, 0)
    reductions = {"sum": pairs, "mean": targets + weighted * pairs}  # a weighted mean sums its weights too
    reducing = ARITHMETIC.on(reduced=reductions.get(node.attribute("reduction", "mean"), 0))
    return ((1 + weighted) * ARITHMETIC).on(targets=targets) + reducing


@rule("SoftmaxCrossEntropyLoss", family="reduction")
def softmax_cross_entropy(node: Node) -> Cost:
    """As LogSoftmax and NegativeLogLikelihoodLoss."""
    return SOFTMAX.on(scores=node.inputs[0].size) + negative_log_likelihood(node)
