"""Apply the rules to a graph's nodes. What has no price is named, never passed over."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from onnxflops._ir.cost import FREE, Cost, free, repeated
from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import INTERNAL, SOURCE_DOMAINS, Node, UncountableError
from onnxflops._ops import RULES
from onnxflops._ops.registry import Price, qualified_name

CustomRules = Mapping[str, Price]
FROM_CONSTANTS = free("computed from constants and shapes alone")
_LOOP_PLUMBING = ("LoopInput", "LoopOutput")


@dataclass(frozen=True, slots=True)
class Priced:
    node: Node
    cost: Cost  # of all its runs
    why_uncounted: str = ""

    def flops(self, per_mac: int) -> int:
        return int(self.cost.flops + (per_mac - 2) * self.cost.macs)

    @property
    def family(self) -> str:
        rule = RULES.get((self.node.domain, self.node.op))
        if rule is None or (rule.family == "free" and self.cost.flops):
            return self.node.family or "other"
        return self.node.family or rule.family


def price_nodes(nodes: Iterable[Node], price: Callable[[Node], Cost]) -> list[Priced]:
    """`price` gives the cost of one run, or raises UncountableError."""
    priced = []
    for node in nodes:
        if node.domain == INTERNAL and node.op in _LOOP_PLUMBING:
            continue
        try:
            priced.append(Priced(node, repeated(price(node), trips=node.runs)))
        except UncountableError as error:
            priced.append(Priced(node, FREE, str(error)))
    return priced


def custom_rule_for(node: Node, custom: CustomRules) -> Price | None:
    return (custom.get(qualified_name(node.domain, node.op)) or custom.get(node.op)) if custom else None


def price_with(price: Price, custom: CustomRules, node: Node) -> Cost:
    """What holds under every convention, and then `price`."""
    if node.why_uncounted:
        raise UncountableError(node.why_uncounted)
    if node.outputs and all(tensor.constant for tensor in node.outputs):
        return FROM_CONSTANTS
    if node.why_free:
        return free(node.why_free)
    cost = (custom_rule_for(node, custom) or price)(node)
    if not isinstance(cost, Cost):
        raise ModelError(f"The rule for {node.op} returned {type(cost).__name__}. Return an onnxflops.Cost.")
    return cost if cost.formula or not cost.flops else replace(cost, formula="the caller's rule")


def registered_price(node: Node) -> Cost:
    rule = RULES.get((node.domain, node.op))
    if rule is None:
        why = f" ({node.proto.doc_string})" if node.domain in SOURCE_DOMAINS and node.proto.doc_string else ""
        raise UncountableError(f"there is no rule for {qualified_name(node.domain, node.op)}{why}")
    try:
        return rule.price(node)
    except (IndexError, TypeError, ValueError, ZeroDivisionError):
        raise UncountableError(f"its inputs or attributes do not match the definition of {node.op}") from None
