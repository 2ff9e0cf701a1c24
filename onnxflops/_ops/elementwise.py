"""Arithmetic, comparisons and functions of single elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Set
from functools import reduce
from typing import Any

import numpy as np

from onnxflops._ops.declarations import declare_pointwise, of_values
from onnxflops._ops.gradients import STOPS, each_input, linear
from onnxflops._ops.shapes import like_input
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, NOTHING, TRANSCENDENTAL, UnitCost, power
from onnxflops_ir.cost import Cost, free
from onnxflops_ir.graph import INTERNAL, Array, Node
from onnxflops_ir.record import IN_PLACE, KEEPS_INDICES, POINTWISE, RANDOM, SCALES, SHIFTS, Kernel, gradient, op
from onnxflops_ir.values import known_value, required_value

erf = np.vectorize(math.erf, otypes=[float])
_COMMUTES = ((0, 1), (1, 0))


def _declare(names: str, work: UnitCost, *backward: UnitCost, **facts: Any) -> None:
    """`backward` is by input; without it, no gradient passes."""
    passes = each_input(*backward) if backward else STOPS
    declare_pointwise(*names.split(), work=work, family="elementwise", gradient=passes, **facts)


def _in_numpy(function: Callable[..., Any]) -> dict[str, Kernel]:
    return dict.fromkeys(["function", "kernel"], of_values(function))


def _divide(node: Node, left: Array, right: Array) -> Array:
    if left.dtype.kind not in "iu":
        return left / right
    return np.asarray(np.sign(left) * np.sign(right) * (np.abs(left) // np.abs(right)))  # toward zero


_declare("Add", ARITHMETIC, NOTHING, traits=SHIFTS, affine=_COMMUTES, **_in_numpy(np.add))
_declare("Sub", ARITHMETIC, NOTHING, traits=SHIFTS, affine=_COMMUTES, **_in_numpy(np.subtract))
_declare("Mul", ARITHMETIC, ARITHMETIC, traits=SCALES, affine=_COMMUTES, **_in_numpy(np.multiply))
# dy / b, and -dy * y / b
_declare(
    "Div", ARITHMETIC, ARITHMETIC, 2 * ARITHMETIC, traits=SCALES, affine=[(0, 1)], function=_divide, kernel=_divide
)
_declare("Mod", ARITHMETIC, NOTHING, 2 * ARITHMETIC, weights=(0,), traits=KEEPS_INDICES)
_declare("Neg", ARITHMETIC, ARITHMETIC, function=of_values(np.negative))
_declare("Reciprocal", ARITHMETIC, 3 * ARITHMETIC, function=of_values(np.reciprocal))  # -dy * y²
_declare("Scale", ARITHMETIC, ARITHMETIC, shape=like_input)
_declare("ImageScaler", 2 * ARITHMETIC, ARITHMETIC, shape=like_input)
_declare("Floor Round", ARITHMETIC, traits=KEEPS_INDICES)
_declare("Ceil BitwiseAnd BitwiseNot BitwiseOr BitwiseXor", ARITHMETIC)
_declare("BitShift", ARITHMETIC, weights=(0,))

_declare("Equal", COMPARISON, weights=(), kernel=of_values(np.equal))
_declare("Greater", COMPARISON, weights=(), kernel=of_values(np.greater))
_declare("Less", COMPARISON, weights=(), kernel=of_values(np.less))
_declare("GreaterOrEqual", COMPARISON, weights=(), kernel=of_values(np.greater_equal))
_declare("LessOrEqual", COMPARISON, weights=(), kernel=of_values(np.less_equal))
_declare("And", COMPARISON, weights=(), kernel=of_values(np.logical_and))
_declare("Not", COMPARISON, weights=(), kernel=of_values(np.logical_not))
_declare("Or", COMPARISON, weights=(), kernel=of_values(np.logical_or))
_declare("Xor", COMPARISON, weights=())
_declare("Bernoulli", COMPARISON, weights=(), traits=RANDOM)
_declare("IsInf IsNaN Sign", COMPARISON)
_declare("Abs", COMPARISON, COMPARISON, function=of_values(np.abs))

_declare("Exp", TRANSCENDENTAL, ARITHMETIC, saves="result", **_in_numpy(np.exp))
_declare("Log", TRANSCENDENTAL, ARITHMETIC, function=of_values(np.log))
_declare("Expm1 Log1p", TRANSCENDENTAL, 2 * ARITHMETIC)
_declare("Sqrt", TRANSCENDENTAL, 2 * ARITHMETIC, **_in_numpy(np.sqrt))
_declare("Erf", TRANSCENDENTAL, TRANSCENDENTAL + 4 * ARITHMETIC, function=of_values(erf))  # dy * c * exp(-x²)
# No op of ONNX, but tf2onnx writes it for every GELU of Keras 3.
_declare("Erfc", TRANSCENDENTAL, TRANSCENDENTAL + 4 * ARITHMETIC, shape=like_input, function=lambda _, x: 1 - erf(x))
_declare("Sin Cos Sinh Cosh", TRANSCENDENTAL, TRANSCENDENTAL + ARITHMETIC)
_declare("Tan Atan Atanh", TRANSCENDENTAL, 3 * ARITHMETIC)
_declare("Asin Acos Asinh Acosh", TRANSCENDENTAL, TRANSCENDENTAL + 3 * ARITHMETIC)


@op("Sum", family="elementwise", traits=POINTWISE, gradient=each_input(NOTHING), function=lambda _, *xs: sum(xs))
def sum_of_inputs(node: Node) -> Cost:
    """(inputs − 1) arithmetic per output element."""
    return ((len(node.inputs) - 1) * ARITHMETIC).on(elements=node.outputs[0].size)


@op("Mean", family="elementwise", traits=POINTWISE, gradient=each_input(ARITHMETIC))
def mean_of_inputs(node: Node) -> Cost:
    """1 arithmetic per input and output element."""
    return (len(node.inputs) * ARITHMETIC).on(elements=node.outputs[0].size)


def _extreme(node: Node, *arrays: Array) -> Array:
    return np.asarray(reduce(np.maximum if node.op == "Max" else np.minimum, arrays))


@op(
    "Max",
    "Min",
    family="elementwise",
    traits=POINTWISE | KEEPS_INDICES,
    gradient=each_input(COMPARISON),
    function=_extreme,
)
def extreme_of_inputs(node: Node) -> Cost:
    """(inputs − 1) comparisons per output element."""
    return ((len(node.inputs) - 1) * COMPARISON).on(elements=node.outputs[0].size)


def _power(node: Node, less: int = 0) -> UnitCost:
    exponent = node.inputs[1]
    value = known_value(exponent) if exponent.constant and exponent.size == 1 else None
    return TRANSCENDENTAL if value is None else power(float(value.item()) - less)


@gradient
def _power_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Per element, the next lower power and 2 arithmetic; for the exponent, a logarithm and 2 arithmetic."""
    return each_input(_power(node, less=1) + 2 * ARITHMETIC, TRANSCENDENTAL + 2 * ARITHMETIC).price(
        node, forward, wanted
    )


@op("Pow", family="elementwise", weights=(0,), traits=POINTWISE, gradient=_power_gradient, function=of_values(np.power))
def raise_to_power(node: Node) -> Cost:
    """1 transcendental per element; a constant whole exponent up to 4 counts as its multiplications instead."""
    return _power(node).on(elements=node.outputs[0].size)


@op("Dropout", family="elementwise", weights=(0,), traits=POINTWISE | IN_PLACE, gradient=linear)
def dropout(node: Node) -> Cost:
    """Free at inference; in training mode, 1 arithmetic + 1 comparison per element."""
    return dropout_work(node, mode_index=2)


def dropout_work(node: Node, mode_index: int) -> Cost:
    if node.has_input(mode_index) and required_value(node.inputs[mode_index]).any():
        return (COMPARISON + ARITHMETIC).on(elements=node.inputs[0].size)
    return free("dropout does nothing at inference")


@op("GradientSum", domain=INTERNAL, family="elementwise")
def gradient_sum(node: Node) -> Cost:
    """In the backward pass of an activation that several nodes read, 1 addition for each element read again."""
    return ARITHMETIC.on(elements=max(sum(part.size for part in node.inputs) - node.outputs[0].size, 0))
