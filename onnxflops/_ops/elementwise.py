"""Arithmetic, comparisons and functions of single elements."""

from __future__ import annotations

from onnxflops._ir.cost import Cost, free
from onnxflops._ir.graph import Node
from onnxflops._ir.values import known_value, required_value
from onnxflops._ops.registry import rule
from onnxflops._ops.work import ARITHMETIC, COMPARISON, TRANSCENDENTAL, declare_pointwise, power

declare_pointwise(
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Reciprocal", "Ceil", "Floor", "Round", "Scale"),
    *("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"),
    work=ARITHMETIC,
    family="elementwise",
)
declare_pointwise(
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN", "Abs", "Sign", "Bernoulli"),
    *("And", "Not", "Or", "Xor"),
    work=COMPARISON,
    family="elementwise",
)
declare_pointwise(
    *("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Erf", "Erfc"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
    work=TRANSCENDENTAL,
    family="elementwise",
)
declare_pointwise("ImageScaler", work=2 * ARITHMETIC, family="elementwise")


@rule("Sum", family="elementwise")
def sum_of_inputs(node: Node) -> Cost:
    """(inputs − 1) arithmetic per output element."""
    return ((len(node.inputs) - 1) * ARITHMETIC).on(elements=node.outputs[0].size)


@rule("Mean", family="elementwise")
def mean_of_inputs(node: Node) -> Cost:
    """1 arithmetic per input and output element."""
    return (len(node.inputs) * ARITHMETIC).on(elements=node.outputs[0].size)


@rule("Max", "Min", family="elementwise")
def extreme_of_inputs(node: Node) -> Cost:
    """(inputs − 1) comparisons per output element."""
    return ((len(node.inputs) - 1) * COMPARISON).on(elements=node.outputs[0].size)


@rule("Pow", family="elementwise")
def raise_to_power(node: Node) -> Cost:
    """1 transcendental per element; a constant whole exponent up to 4 counts as its multiplications instead."""
    exponent = node.inputs[1]
    value = known_value(exponent) if exponent.constant and exponent.size == 1 else None
    work = TRANSCENDENTAL if value is None else power(float(value.item()))
    return work.on(elements=node.outputs[0].size)


@rule("Dropout", family="elementwise")
def dropout(node: Node) -> Cost:
    """Free at inference; in training mode, 1 arithmetic + 1 comparison per element."""
    return dropout_work(node, mode_index=2)


def dropout_work(node: Node, mode_index: int) -> Cost:
    if node.has_input(mode_index) and required_value(node.inputs[mode_index]).any():
        return (COMPARISON + ARITHMETIC).on(elements=node.inputs[0].size)
    return free("dropout does nothing at inference")
