"""Records for ops whose price needs no function of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnxflops._ops.gradients import PASSES
from onnxflops._ops.shapes import broadcast
from onnxflops._ops.unit_cost import UnitCost
from onnxflops_ir.cost import Cost, free
from onnxflops_ir.graph import Node
from onnxflops_ir.record import POINTWISE, Facts, Gradient, Kernel, declare

MOVES_DATA = "moves data"
CHANGES_TYPE = "changes the data type"


def declare_free(*names: str, reason: str = MOVES_DATA, gradient: Gradient = PASSES, **facts: Any) -> None:
    """Known to cost nothing, which is not the same as having no price."""
    cost = free(reason)
    declare(*names, family="free", price=lambda node: cost, formula=f"Free: {reason}.", gradient=gradient, **facts)


def declare_pointwise(*names: str, work: UnitCost, like: Facts | None = None, **facts: Any) -> None:
    """The ops do `work` once for each element of their first output."""

    def price(node: Node) -> Cost:
        return work.on(elements=node.outputs[0].size)

    facts = (like or {}) | facts
    if facts["family"] in ("activation", "elementwise"):
        facts["traits"] = facts.get("traits", 0) | POINTWISE
        if "domain" not in facts and not any("Softmax" in name for name in names):  # whose axis may be out of range
            facts["quick_shape"] = broadcast
    declare(*names, price=price, formula=f"{work} per output element.", **facts)


def of_values(function: Callable[..., Any]) -> Kernel:
    """The kernel of an op that has no attributes."""
    return lambda node, *arrays: function(*arrays)
