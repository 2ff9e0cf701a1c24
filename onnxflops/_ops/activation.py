"""Activations. Each costs what its usual spelling in primitive ops does."""

from __future__ import annotations

import numpy as np

from onnxflops._ir.cost import Cost
from onnxflops._ir.graph import Node, UncountableError
from onnxflops._ir.values import known_value
from onnxflops._ops.registry import rule
from onnxflops._ops.work import ARITHMETIC, COMPARISON, NOTHING, TRANSCENDENTAL, Work, declare_pointwise

CLIP = 2 * COMPARISON
SILU = TRANSCENDENTAL + ARITHMETIC
GELU = TRANSCENDENTAL + 4 * ARITHMETIC  # 0.5 * x * (1 + erf(x / sqrt(2))), and the tanh form is charged the same
SOFTMAX = COMPARISON + TRANSCENDENTAL + 3 * ARITHMETIC  # max, subtract, exp, sum, divide
LEAKY_RELU = COMPARISON + ARITHMETIC
_HARD_SIGMOID = 2 * ARITHMETIC + CLIP
_SOFTPLUS = 2 * TRANSCENDENTAL + ARITHMETIC
_ELU = COMPARISON + TRANSCENDENTAL + 2 * ARITHMETIC

_OPS = {
    "Affine": 2 * ARITHMETIC,
    "Celu": _ELU + ARITHMETIC,
    "Elu": _ELU,
    "GeGLU": GELU + ARITHMETIC,
    "Gelu": GELU,
    "HardSigmoid": _HARD_SIGMOID,
    "HardSwish": _HARD_SIGMOID + ARITHMETIC,
    "LeakyRelu": LEAKY_RELU,
    "LogSoftmax": SOFTMAX,
    "Mish": _SOFTPLUS + TRANSCENDENTAL + ARITHMETIC,
    "ParametricSoftplus": _SOFTPLUS + 2 * ARITHMETIC,
    "PRelu": LEAKY_RELU,
    "Relu": COMPARISON,
    "ScaledTanh": TRANSCENDENTAL + 2 * ARITHMETIC,
    "Selu": _ELU + ARITHMETIC,
    "Shrink": 2 * COMPARISON + ARITHMETIC,
    "Sigmoid": TRANSCENDENTAL,
    "Softmax": SOFTMAX,
    "Softplus": _SOFTPLUS,
    "Softsign": COMPARISON + 2 * ARITHMETIC,
    "Tanh": TRANSCENDENTAL,
    "ThresholdedRelu": COMPARISON,
}
for _op, _work in _OPS.items():
    declare_pointwise(_op, work=_work, family="activation")

_BY_NAME = {op.lower(): work for op, work in _OPS.items()} | {
    **dict.fromkeys(["", "none", "identity"], NOTHING),
    **dict.fromkeys(["silu", "swish"], SILU),
    "clip": CLIP,
    "fastgelu": GELU,
}


def activation_named(name: str) -> Work:
    """The work of an activation that another op names in an attribute."""
    if name.lower() not in _BY_NAME:
        raise UncountableError(f"its activation '{name}' has no rule")
    return _BY_NAME[name.lower()]


def fused_activation(node: Node) -> Cost:
    """Of the activation that a node applies to its result."""
    return activation_named(node.attribute("activation", "")).on(activations=node.outputs[0].size)


def swish_work(alpha: float) -> Work:
    return SILU if alpha == 1 else SILU + ARITHMETIC


@rule("Swish", family="activation")
def swish(node: Node) -> Cost:
    """1 arithmetic + 1 transcendental per element, and 1 more if alpha is not 1."""
    return swish_work(node.attribute("alpha", 1)).on(elements=node.outputs[0].size)


@rule("SwiGLU", family="activation")
def swiglu(node: Node) -> Cost:
    """As Swish, and 1 arithmetic per element for the gate."""
    return (swish_work(node.attribute("alpha", 1)) + ARITHMETIC).on(elements=node.outputs[0].size)


@rule("Clip", family="activation")
def clip(node: Node) -> Cost:
    """1 comparison per element for each finite bound."""
    bounds = _is_bounded(node, 1, "min") + _is_bounded(node, 2, "max")
    return (bounds * COMPARISON).on(elements=node.outputs[0].size)


def _is_bounded(node: Node, index: int, attribute: str) -> bool:
    # Exporters spell a missing bound as infinity or as the largest float.
    bound = known_value(node.inputs[index]) if node.has_input(index) else node.attribute(attribute, np.inf)
    return bound is None or bool(np.any(np.abs(np.asarray(bound, np.float64)) < np.finfo(np.float32).max))
