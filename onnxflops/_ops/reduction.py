"""Reductions and running totals along axes."""

from __future__ import annotations

from math import prod

from onnxflops._ir.cost import Cost, free
from onnxflops._ir.graph import Node
from onnxflops._ir.values import required_value
from onnxflops._ops.registry import Rule, add, rule
from onnxflops._ops.work import ARITHMETIC, COMPARISON, NOTHING, TRANSCENDENTAL, Work


def declare_reduction(*ops: str, each: Work = NOTHING, combine: Work = ARITHMETIC, finish: Work = NOTHING) -> None:
    """The ops do `each` to every input, `combine` the results in pairs, and `finish` every output."""

    def price(node: Node) -> Cost:
        inputs, outputs = node.inputs[0].size, node.outputs[0].size
        return each.on(inputs=inputs) + combine.on(pairs=max(inputs - outputs, 0)) + finish.on(outputs=outputs)

    parts = {"I": each, "(I − O)": combine, "O": finish}
    formula = " + ".join(f"{count} × {work}" for count, work in parts.items() if work != NOTHING)
    for op in ops:
        add(Rule("", op, "reduction", price, f"{formula}."))


declare_reduction("ReduceSum", "ReduceProd")
declare_reduction("ReduceMax", "ReduceMin", "ArgMax", "ArgMin", combine=COMPARISON)
declare_reduction("ReduceL1", each=COMPARISON)
declare_reduction("ReduceL2", each=ARITHMETIC, finish=TRANSCENDENTAL)
declare_reduction("ReduceSumSquare", each=ARITHMETIC)
declare_reduction("ReduceLogSum", finish=TRANSCENDENTAL)
declare_reduction("ReduceLogSumExp", each=TRANSCENDENTAL, finish=TRANSCENDENTAL)


@rule("ReduceMean", family="reduction")
def mean(node: Node) -> Cost:
    """I arithmetic."""
    if node.attribute("noop_with_empty_axes") and not (node.has_input(1) and node.inputs[1].size):
        return free("reduces no axis")
    return ARITHMETIC.on(inputs=node.inputs[0].size)


def _later_elements(node: Node, axis: int, skipped: int = 1) -> int:
    """How many elements of the input come after the first `skipped` along the axis."""
    shape = list(node.inputs[0].shape) or [1]
    length = shape.pop(axis)
    return prod(shape) * max(length - skipped, 0)


@rule("CumSum", "CumProd", family="reduction")
def cumulative(node: Node) -> Cost:
    """1 arithmetic for each output that combines two or more elements."""
    axis = int(required_value(node.inputs[1]).item())
    return ARITHMETIC.on(steps=_later_elements(node, axis, skipped=2 if node.attribute("exclusive") else 1))


@rule("LogCumSumExp", family="reduction")
def log_cumulative_sum_exp(node: Node) -> Cost:
    """As Exp, CumSum and Log."""
    additions = ARITHMETIC.on(steps=_later_elements(node, node.attribute("axis", 0)))
    return (2 * TRANSCENDENTAL).on(elements=node.inputs[0].size) + additions


@rule("Hardmax", family="reduction")
def hardmax(node: Node) -> Cost:
    """As ArgMax."""
    if node.opset >= 13:
        return COMPARISON.on(pairs=_later_elements(node, node.attribute("axis", -1)))
    data = node.inputs[0]  # earlier opsets flatten all axes from `axis` on
    return COMPARISON.on(pairs=max(data.size - prod(data.shape[: node.attribute("axis", 1)]), 0))
