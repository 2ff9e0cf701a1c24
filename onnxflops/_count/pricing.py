"""Apply the rules to a graph's nodes. What has no price is named, never passed over."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace

from onnxflops._ops.pricing import gradient_price
from onnxflops_ir.cost import FREE, Cost, free, repeated
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import INTERNAL, Graph, Node, UncountableError
from onnxflops_ir.record import PLUMBING, Price, qualified_name

CustomRules = Mapping[str, Price]
Backward = Callable[[Node, Cost, Set[int]], Cost]
FROM_CONSTANTS = free("computed from constants and shapes alone")


@dataclass(eq=False, repr=False, slots=True)
class Priced:
    node: Node
    cost: Cost  # of all its runs
    why_uncounted: str = ""
    family: str = "other"

    def flops(self, per_mac: int) -> int:
        return int(self.cost.flops + (per_mac - 2) * self.cost.macs)


def price_graph(graph: Graph, price: Price, custom: CustomRules, backward: Backward = gradient_price) -> list[Priced]:
    """`price` gives the cost of one run of a node that works on the data, or raises UncountableError."""
    # Work on trainable weights alone, such as a merged low-rank update, is done again in every step.
    differentiated = {node.forward for node in graph.nodes}
    costs: dict[Node, Cost] = {}
    priced = []
    for node in graph.nodes:
        if (node.forward or node).record.traits & PLUMBING or not node.runs:
            continue
        try:
            if node.forward is None:
                cost = costs[node] = _forward(node, price, custom, node in differentiated)
            else:
                cost = _backward(node, costs, backward)
        except UncountableError as error:
            priced.append(Priced(node, FREE, str(error), _family(node, FREE)))
            continue
        if cost.flops or node.origin.phase == "forward" or node.domain != INTERNAL:
            priced.append(
                Priced(node, cost if node.runs == 1 else repeated(cost, trips=node.runs), "", _family(node, cost))
            )
    return priced


def _backward(node: Node, costs: Mapping[Node, Cost], backward: Backward) -> Cost:
    forward = node.forward
    if forward is None or forward not in costs:  # it is listed as uncounted already
        return FREE
    # A node that is folded into another passes the gradient on for free, but its own weights still get theirs.
    wanted = {index for index in node.wanted if not forward.why_free or forward.inputs[index].constant}
    return backward(forward, costs[forward], wanted)


def _family(node: Node, cost: Cost) -> str:
    node = node.forward or node
    family = node.record.family
    return node.family or ("other" if family == "free" and cost.flops else family)


def custom_rule_for(node: Node, custom: CustomRules) -> Price | None:
    if not custom:
        return None
    name = node.attribute("custom_op", node.op)  # a caller's rule goes before a formula registered with PyTorch
    return custom.get(qualified_name(node.domain, name)) or custom.get(name)


def _forward(node: Node, price: Price, custom: CustomRules, trained: bool) -> Cost:
    """What holds under every convention, and then `price`."""
    if node.why_uncounted:
        raise UncountableError(node.why_uncounted)
    if not trained and node.outputs and node.is_constant:
        if node.record.price is not None:
            return FROM_CONSTANTS
        if not (node.inputs and (rule := custom_rule_for(node, custom))):
            raise UncountableError(
                f"there is no rule for {qualified_name(node.domain, node.op)}. It reads no input, so pointwise work on "
                "its result is left out, which is too little if it draws random numbers"
            )
        if not getattr(rule(node), "macs", 0):
            return FROM_CONSTANTS
    if node.why_free:
        return free(node.why_free)
    if not custom or (rule := custom_rule_for(node, custom)) is None:
        return price(node)
    cost = rule(node)
    if not isinstance(cost, Cost):
        raise ModelError(f"The rule for {node.op} returned {type(cost).__name__}. Return an onnxflops.Cost.")
    return cost if cost.formula or not cost.flops else replace(cost, formula="the caller's rule")
