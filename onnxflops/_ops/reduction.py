"""Reductions and running totals along axes."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from onnxflops._ops.gradients import PASSES, STOPS, each_input, linear, reduced
from onnxflops._ops.selection import best_of
from onnxflops._ops.shapes import like_input
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, NOTHING, TRANSCENDENTAL, UnitCost
from onnxflops_ir.cost import Cost, free
from onnxflops_ir.graph import INTERNAL, TENSORFLOW, Node
from onnxflops_ir.record import Facts, declare, op
from onnxflops_ir.values import required_value


def declare_reduction(
    *ops: str, each: UnitCost = NOTHING, combine: UnitCost = ARITHMETIC, finish: UnitCost = NOTHING, **facts: Any
) -> None:
    """The ops do `each` to every input, `combine` the results in pairs, and `finish` every output."""

    def price(node: Node) -> Cost:
        inputs, outputs = node.inputs[0].size, node.outputs[0].size
        return each.on(inputs=inputs) + combine.on(pairs=max(inputs - outputs, 0)) + finish.on(outputs=outputs)

    parts = {"I": each, "(I − O)": combine, "O": finish}
    formula = " + ".join(f"{count} × {work}" for count, work in parts.items() if work != NOTHING)
    declare(*ops, family="reduction", price=price, formula=f"{formula}.", weights=(0,), shaping=(1,), **facts)


# The samples of a `statistic` stand for a group of any length, so a sum is their mean times the real length.
_PER_OUTPUT = reduced(finish=ARITHMETIC)
declare_reduction("ReduceSum", gradient=PASSES, statistic=lambda x, length: np.mean(x) * length)
declare_reduction("ReduceProd", gradient=reduced(each=ARITHMETIC, finish=ARITHMETIC))  # dy * y / x
declare_reduction("ReduceMax", combine=COMPARISON, gradient=_PER_OUTPUT, statistic=lambda x, length: np.max(x))
declare_reduction("ReduceMin", combine=COMPARISON, gradient=_PER_OUTPUT)
declare_reduction("ArgMax", "ArgMin", combine=COMPARISON, gradient=STOPS, choice=best_of)
declare_reduction("ReduceL1", each=COMPARISON, gradient=reduced(each=COMPARISON))
declare_reduction(
    "ReduceL2",
    each=ARITHMETIC,
    finish=TRANSCENDENTAL,
    gradient=reduced(each=ARITHMETIC, finish=ARITHMETIC),
    statistic=lambda x, length: np.sqrt(np.mean(x * x) * length),
)
declare_reduction(
    "ReduceSumSquare",
    each=ARITHMETIC,
    gradient=reduced(each=ARITHMETIC, finish=ARITHMETIC),
    statistic=lambda x, length: np.mean(x * x) * length,
)
declare_reduction("ReduceLogSum", finish=TRANSCENDENTAL, gradient=_PER_OUTPUT)
declare_reduction(
    "ReduceLogSumExp",
    each=TRANSCENDENTAL,
    finish=TRANSCENDENTAL,
    gradient=reduced(each=TRANSCENDENTAL + 2 * ARITHMETIC),
)

MEAN: Facts = {"family": "reduction", "weights": (0,), "gradient": _PER_OUTPUT}


@op("ReduceMean", like=MEAN, saves="nothing", shaping=(1,), statistic=lambda x, length: np.mean(x))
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


@op("CumSum", family="reduction", weights=(0,), gradient=linear)
@op("CumProd", family="reduction", weights=(0,), gradient=each_input(3 * ARITHMETIC))  # cumsum(dy * y) / x
@op("Cumprod", family="reduction", weights=(0,), gradient=each_input(3 * ARITHMETIC), domain=TENSORFLOW)
def cumulative(node: Node) -> Cost:
    """1 arithmetic for each output that combines two or more elements."""
    axis = int(required_value(node.inputs[1]).item())
    return ARITHMETIC.on(steps=_later_elements(node, axis, skipped=2 if node.attribute("exclusive") else 1))


# It adds one element at a time, so that no range is too wide for it.
_LOG_SUMS = """<axis, axes> (x, start) => (totals) {
    last, totals = Scan(start, x) <num_scan_inputs = 1, scan_input_axes: ints = @axes, scan_output_axes: ints = @axes,
        body = step (before, item) => (after, total) {
            high = Max(before, item)
            low = Min(before, item)
            gap = Sub(low, high)
            rise = Softplus(gap)
            sum = Add(high, rise)
            adds_nothing = IsInf(low)
            after = Where(adds_nothing, high, sum)
            total = Identity(after)
        }>
}"""
_RUNNING_LOG_SUM: Facts = {"family": "reduction", "gradient": each_input(2 * TRANSCENDENTAL + 3 * ARITHMETIC)}


@op("LogCumSumExp", like=_RUNNING_LOG_SUM)
@op("RunningLogSum", like=_RUNNING_LOG_SUM, domain=INTERNAL, weights=(), shape=like_input, expansion=_LOG_SUMS)
@op("CumulativeLogsumexp", like=_RUNNING_LOG_SUM, domain=TENSORFLOW, weights=(0,))
def log_cumulative_sum_exp(node: Node) -> Cost:
    """As Exp, CumSum and Log."""
    axis = int(required_value(node.inputs[1]).item()) if node.domain == TENSORFLOW else node.attribute("axis", 0)
    additions = ARITHMETIC.on(steps=_later_elements(node, axis))
    return (2 * TRANSCENDENTAL).on(elements=node.inputs[0].size) + additions


@op("Hardmax", family="reduction", gradient=STOPS)
def hardmax(node: Node) -> Cost:
    """As ArgMax."""
    if node.opset >= 13:
        return COMPARISON.on(pairs=_later_elements(node, node.attribute("axis", -1)))
    data = node.inputs[0]  # earlier opsets flatten all axes from `axis` on
    return COMPARISON.on(pairs=max(data.size - prod(data.shape[: node.attribute("axis", 1)]), 0))
