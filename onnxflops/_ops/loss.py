"""Losses."""

from __future__ import annotations

from onnxflops._ops.activation import SOFTMAX
from onnxflops._ops.gradients import linear, reduced
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, TRANSCENDENTAL
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import PYTORCH, Node
from onnxflops_ir.record import op

# The log-sum-exp of the three states that lead to one, plus its own score.
_CTC_STATE = 2 * COMPARISON + 7 * ARITHMETIC + 4 * TRANSCENDENTAL
_CTC_STATE_GRADIENT = _CTC_STATE + COMPARISON + 4 * ARITHMETIC + 2 * TRANSCENDENTAL
_CTC_SCORE_GRADIENT = 4 * ARITHMETIC + 2 * TRANSCENDENTAL  # (exp(score) - exp(class + loss - score)) * dy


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


@op("aten._ctc_loss.default", "aten._ctc_loss.Tensor", domain=PYTORCH, family="reduction", weights=())
def ctc_loss(node: Node) -> Cost:
    """13 for each step and state of the padded batch. A target of L labels has 2L + 1 states."""
    return _CTC_STATE.on(states=node.outputs[1].size)


@op("aten._ctc_loss_backward.default", "aten._ctc_loss_backward.Tensor", domain=PYTORCH, family="reduction", weights=())
def ctc_loss_gradient(node: Node) -> Cost:
    """The same recursion in reverse, 7 per state to add it to its class, and 6 per score."""
    return _CTC_STATE_GRADIENT.on(states=node.inputs[-1].size) + _CTC_SCORE_GRADIENT.on(scores=node.outputs[0].size)


@op(
    *(f"aten.{kernel}_ctc_loss.{overload}" for kernel in ("_cudnn", "miopen") for overload in ("default", "Tensor")),
    domain=PYTORCH,
    family="reduction",
    weights=(),
)
def ctc_loss_with_gradient(node: Node) -> Cost:
    """The loss and its gradient at once, without padding: 33 for each step and state, and 6 per score."""
    steps, batch, _ = node.inputs[0].shape
    of_states = (_CTC_STATE + _CTC_STATE_GRADIENT).on(steps=steps, states=2 * node.inputs[1].size + batch)
    return of_states + _CTC_SCORE_GRADIENT.on(scores=node.inputs[0].size)
