"""A node's cost by its record, forward and backward."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import TypeVar

from onnxflops._onnx.validity import why_invalid
from onnxflops_ir.cost import FREE, Cost
from onnxflops_ir.errors import SLIPS, our_fault
from onnxflops_ir.graph import SOURCE_DOMAINS, Node, UncountableError
from onnxflops_ir.record import qualified_name


def price_of(node: Node) -> Cost:
    """Of one run. Raises UncountableError."""
    if (price := node.record.price) is None:
        why = f" ({node.why_opaque})" if node.domain in SOURCE_DOMAINS and node.why_opaque else ""
        raise UncountableError(f"there is no rule for {qualified_name(node.domain, node.op)}{why}")
    return guarded(price, node)


def gradient_price(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Of the backward pass of one run, for the inputs at these positions."""
    rule = node.record.gradient
    if not wanted or (rule is None and not forward.flops):
        return FREE
    if rule is None:
        raise UncountableError(f"there is no rule for the backward pass of {node.op}")
    return guarded(lambda _: rule.price(node, forward, wanted), node)


_Result = TypeVar("_Result")


def guarded(rule: Callable[[Node], _Result], node: Node) -> _Result:
    """Apply a rule of ours. If it fails, the node is uncounted, and the reason says whose fault that is."""
    try:
        return rule(node)
    except SLIPS as error:
        if why := why_invalid(node):
            raise UncountableError(f"it does not match the definition of {node.op}, since {why}") from None
        raise UncountableError(our_fault(error)) from None
