"""Activations. Each costs what its usual decomposition in primitive ops does."""

from __future__ import annotations

from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from onnxflops._ops.declarations import declare_pointwise, of_values
from onnxflops._ops.gradients import contraction, each_input
from onnxflops._ops.shapes import broadcast_inputs, like_input
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, NOTHING, TRANSCENDENTAL, UnitCost
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import Array, Node, UncountableError
from onnxflops_ir.record import CLAMPS, KEEPS_INDICES, LEARNS, POINTWISE, SATURATES, gradient, op
from onnxflops_ir.values import known_value

CLIP = 2 * COMPARISON
SILU = TRANSCENDENTAL + ARITHMETIC
GELU = TRANSCENDENTAL + 4 * ARITHMETIC  # 0.5 * x * (1 + erf(x / sqrt(2))), and the tanh form is charged the same
SOFTMAX = COMPARISON + TRANSCENDENTAL + 3 * ARITHMETIC  # max, subtract, exp, sum, divide
LEAKY_RELU = COMPARISON + ARITHMETIC
_HARD_SIGMOID = 2 * ARITHMETIC + CLIP
_SOFTPLUS = 2 * TRANSCENDENTAL + ARITHMETIC
_ELU = COMPARISON + TRANSCENDENTAL + 2 * ARITHMETIC

SOFTMAX_BACKWARD = 4 * ARITHMETIC  # y * (dy - sum(dy * y))
SIGMOID_BACKWARD = 3 * ARITHMETIC  # dy * y * (1 - y), and dy * (1 - y²) for tanh
SILU_BACKWARD = TRANSCENDENTAL + 5 * ARITHMETIC  # dy * s * (1 + x * (1 - s)), where s = sigmoid(x)
# dy * (cdf + x * density), each of the two a transcendental and 3 arithmetic
GELU_BACKWARD = 2 * TRANSCENDENTAL + 9 * ARITHMETIC
ELU_BACKWARD = COMPARISON + 2 * ARITHMETIC  # dy * (y + 1) where y < 0
SOFTPLUS_BACKWARD = TRANSCENDENTAL + ARITHMETIC  # dy * sigmoid(x)
SOFTSIGN_BACKWARD = COMPARISON + 3 * ARITHMETIC  # dy / (1 + |x|)²


class Activation(NamedTuple):
    forward: UnitCost
    backward: UnitCost


# For the ops that name an activation in an attribute.
_BY_NAME = {
    **dict.fromkeys(["", "none", "identity"], Activation(NOTHING, NOTHING)),
    **dict.fromkeys(["silu", "swish"], Activation(SILU, SILU_BACKWARD)),
    "clip": Activation(CLIP, CLIP),
    "fastgelu": Activation(GELU, GELU_BACKWARD),
}


def _activation(name: str, forward: UnitCost, backward: UnitCost, *for_weights: UnitCost, **facts: Any) -> None:
    _BY_NAME[name.lower()] = Activation(forward, backward)
    declare_pointwise(name, work=forward, family="activation", gradient=each_input(backward, *for_weights), **facts)


def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


def _hard_sigmoid(node: Node, x: Array) -> Array:
    return np.asarray(np.clip(x * node.attribute("alpha", 0.2) + node.attribute("beta", 0.5), 0, 1))


_activation("Affine", 2 * ARITHMETIC, ARITHMETIC, shape=like_input)
_activation("Celu", _ELU + ARITHMETIC, ELU_BACKWARD + ARITHMETIC)
_activation("Elu", _ELU, ELU_BACKWARD)
_activation("GeGLU", GELU + ARITHMETIC, GELU_BACKWARD + ARITHMETIC, ARITHMETIC)
_activation("Gelu", GELU, GELU_BACKWARD)
_activation("HardSigmoid", _HARD_SIGMOID, CLIP + ARITHMETIC, function=_hard_sigmoid)
_activation("HardSwish", _HARD_SIGMOID + ARITHMETIC, CLIP + 3 * ARITHMETIC)  # dy * (x / 3 + 0.5) between the bounds
_activation("LeakyRelu", LEAKY_RELU, LEAKY_RELU)
_activation("LogSoftmax", SOFTMAX, TRANSCENDENTAL + 3 * ARITHMETIC)  # dy - exp(y) * sum(dy)
# dy * (t + x * sigmoid(x) * (1 - t²)), where t = tanh(softplus(x))
_activation("Mish", _SOFTPLUS + TRANSCENDENTAL + ARITHMETIC, 4 * TRANSCENDENTAL + 7 * ARITHMETIC)
_activation("ParametricSoftplus", _SOFTPLUS + 2 * ARITHMETIC, SOFTPLUS_BACKWARD + 2 * ARITHMETIC, shape=like_input)
_activation("PRelu", LEAKY_RELU, LEAKY_RELU, LEAKY_RELU, traits=LEARNS, shape=broadcast_inputs)
_activation(
    "Relu", COMPARISON, COMPARISON, traits=CLAMPS, saves="result", function=of_values(lambda x: np.maximum(x, 0))
)
_activation("ScaledTanh", TRANSCENDENTAL + 2 * ARITHMETIC, SIGMOID_BACKWARD + ARITHMETIC, shape=like_input)
_activation("Selu", _ELU + ARITHMETIC, ELU_BACKWARD)
_activation("Shrink", 2 * COMPARISON + ARITHMETIC, 2 * COMPARISON)
_activation("Sigmoid", TRANSCENDENTAL, SIGMOID_BACKWARD, traits=SATURATES, saves="result", function=of_values(sigmoid))
_activation("Softmax", SOFTMAX, SOFTMAX_BACKWARD, traits=SATURATES, saves="result")
_activation("Softplus", _SOFTPLUS, SOFTPLUS_BACKWARD)
_activation("Softsign", COMPARISON + 2 * ARITHMETIC, SOFTSIGN_BACKWARD)
_activation("Tanh", TRANSCENDENTAL, SIGMOID_BACKWARD, saves="result", function=of_values(np.tanh))
_activation("ThresholdedRelu", COMPARISON, COMPARISON, shape=like_input)


def activation_named(name: str) -> Activation:
    """The work of an activation that another op names in an attribute."""
    if name.lower() not in _BY_NAME:
        raise UncountableError(f"its activation '{name}' has no rule")
    return _BY_NAME[name.lower()]


def fused_activation(node: Node) -> Cost:
    """Of the activation that a node applies to its result."""
    return activation_named(node.attribute("activation", "")).forward.on(activations=node.outputs[0].size)


@gradient
def activated_contraction(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Its MACs again for each operand, and the backward pass of its activation."""
    activation = activation_named(node.attribute("activation", "")).backward
    return contraction.price(node, forward, wanted) + activation.on(activations=node.outputs[0].size)


def swish_work(alpha: float) -> UnitCost:
    return SILU if alpha == 1 else SILU + ARITHMETIC


@op("Swish", family="activation", traits=POINTWISE, gradient=each_input(SILU_BACKWARD))
def swish(node: Node) -> Cost:
    """1 arithmetic + 1 transcendental per element, and 1 more if alpha is not 1."""
    return swish_work(node.attribute("alpha", 1)).on(elements=node.outputs[0].size)


@op("SwiGLU", family="activation", traits=POINTWISE, gradient=each_input(SILU_BACKWARD + ARITHMETIC, ARITHMETIC))
def swiglu(node: Node) -> Cost:
    """As Swish, and 1 arithmetic per element for the gate."""
    return (swish_work(node.attribute("alpha", 1)) + ARITHMETIC).on(elements=node.outputs[0].size)


@gradient
def _between_bounds(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """The same comparisons."""
    return forward


def _clipped(node: Node, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    lowest, highest = node.attribute("min", -np.inf), node.attribute("max", np.inf)
    return np.asarray(np.clip(x, lowest if low is None else low, highest if high is None else high))


@op(
    "Clip",
    family="activation",
    weights=(0,),
    traits=POINTWISE | CLAMPS | KEEPS_INDICES,
    gradient=_between_bounds,
    function=_clipped,
)
def clip(node: Node) -> Cost:
    """1 comparison per element for each finite bound."""
    bounds = _is_bounded(node, 1, "min") + _is_bounded(node, 2, "max")
    return (bounds * COMPARISON).on(elements=node.outputs[0].size)


def _is_bounded(node: Node, index: int, attribute: str) -> bool:
    # Exporters write a missing bound as infinity or as the largest float.
    bound = known_value(node.inputs[index]) if node.has_input(index) else node.attribute(attribute, np.inf)
    return bound is None or bool(np.any(np.abs(np.asarray(bound, np.float64)) < np.finfo(np.float32).max))
