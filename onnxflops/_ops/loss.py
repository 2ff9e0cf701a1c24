"""Losses."""

from __future__ import annotations

from onnxflops._ir.cost import Cost
from onnxflops._ir.graph import Node
from onnxflops._ops.activation import SOFTMAX
from onnxflops._ops.gradients import linear, reduced
from onnxflops._ops.record import op
from onnxflops._ops.work import ARITHMETIC, TRANSCENDENTAL


@op("NegativeLogLikelihoodLoss", family="reduction", weights=(0,), gradient=linear)
def negative_log_likelihood(node: Node) -> Cost:
    """Per target, a negation and a multiplication if it is weighted; then the sum or mean."""
    targets, weighted = node.inputs[1].size, node.has_input(2)
    pairs = max(targets - 1, 0)
    reductions = {"sum": pairs, "mean": targets + weighted * pairs}  # a weighted mean sums its weights too
    reducing = ARITHMETIC.on(reduced=reductions.get(node.attribute("reduction", "mean"), 0))
    return ((1 + weighted) * ARITHMETIC).on(targets=targets) + reducing


# Backward: (exp(log p) - target) * dy
@op("SoftmaxCrossEntropyLoss", family="reduction", weights=(0,), gradient=reduced(each=TRANSCENDENTAL + 2 * ARITHMETIC))
def softmax_cross_entropy(node: Node) -> Cost:
    """As LogSoftmax and NegativeLogLikelihoodLoss."""
    return SOFTMAX.on(scores=node.inputs[0].size) + negative_log_likelihood(node)
