"""What all conventions share: the tool's prices, plus the contractions that it misses, and notes on the difference."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from onnxflops._count.conventions.convention import Convention, Pricing
from onnxflops._count.conventions.source_ops import (
    Framework,
    SourceOp,
    framework_of,
    identity,
    is_constant,
    source_ops,
    trips_of,
)
from onnxflops._count.pricing import registered_price
from onnxflops._ir.cost import FREE, Cost, free
from onnxflops._ir.graph import INTERNAL, Graph, Node, UncountableError
from onnxflops._ops import RULES


@dataclass(frozen=True)
class Quote:
    """A node's price under a convention."""

    cost: Cost = FREE
    missed_macs: int = 0  # those of `cost` that the tool does not count
    what: str = ""  # their name, for the note


def missed(cost: Cost, what: str) -> Quote:
    return Quote(cost, cost.macs, what)


@dataclass(frozen=True)
class Tool:
    title: str
    framework: Framework
    # For a node of the tool's own framework, and for any other node.
    quote: Callable[[Node, SourceOp], Quote]
    quote_equivalent: Callable[[Node], Quote]
    sees_loops: bool
    flops_per_mac: int = 2

    def convention(self, name: str, rule: str) -> Convention:
        def prepare(graph: Graph) -> Pricing:
            ledger = _Ledger(self, graph)
            return Pricing(ledger.price, lambda: list(ledger.notes()))

        return Convention(name, rule, prepare, self.flops_per_mac)

    def own_flops(self, quote: Quote) -> int:
        """What the tool itself says."""
        return quote.cost.flops - 2 * quote.cost.macs + self.flops_per_mac * (quote.cost.macs - quote.missed_macs)


def products(node: Node) -> Cost:
    """The MACs of the node's own rule, without its other work. Raises UncountableError if there might be some."""
    rule = RULES.get((node.domain, node.op))
    try:
        cost = registered_price(node)
    except UncountableError:
        if rule is None or rule.operands or rule.family == "matmul":
            raise
        return FREE
    if not cost.macs:
        return FREE
    if cost.flops == 2 * cost.macs:
        return cost
    return Cost(macs=cost.macs, formula=f"the MACs of {cost.formula}")


def has_rule(node: Node) -> bool:
    return (node.domain, node.op) in RULES


class _Ledger:
    def __init__(self, tool: Tool, graph: Graph) -> None:
        self._tool = tool
        self._graph = graph
        self._trips = trips_of(graph)
        self._is_native = framework_of(graph) == tool.framework
        self._sources = source_ops(self._trips) if self._is_native else {}
        self._looped = {identity(node) for node, trip in self._trips.items() if trip or node.runs > 1}
        self._missed: Counter[str] = Counter()
        self._in_loops = self._in_one_trip = 0

    def price(self, node: Node) -> Cost:
        quote = self._quote(node)
        if quote.missed_macs:
            self._missed[quote.what] += self._tool.flops_per_mac * quote.missed_macs * node.runs
        if identity(node) in self._looped:
            self._in_loops += self._tool.own_flops(quote) * node.runs
            self._in_one_trip += 0 if self._trips[node] else self._tool.own_flops(quote)
        return quote.cost if quote.cost.flops else free(f"{self._tool.title} charges nothing here")

    def _quote(self, node: Node) -> Quote:
        if not node.outputs or node.domain == INTERNAL:  # it marks a loop or a branch
            return Quote()
        source = self._sources.get(node)
        try:
            return self._tool.quote(node, source) if source else self._tool.quote_equivalent(node)
        except (IndexError, TypeError, ValueError, ZeroDivisionError):
            raise UncountableError(f"its inputs or attributes do not match the definition of {node.op}") from None

    def notes(self) -> Iterator[str]:
        title = self._tool.title
        if not self._is_native:
            yield (
                f"{title} reads {self._tool.framework} models and this is not one, so each ONNX op is priced as its "
                "nearest equivalent there."
            )
        for what, flops in self._missed.most_common():
            yield f"The total includes {flops:,} FLOPs that {title} misses: {what}."
        if self._in_loops and not self._tool.sees_loops:
            yield (
                f"The total includes {self._in_loops:,} FLOPs that {title} misses: loop bodies. "
                f"One trip of each is {self._in_one_trip:,} FLOPs."
            )
        if not self._tool.sees_loops and any(node.op == "If" and not node.outputs for node in self._graph.nodes):
            yield f"The total includes the taken side of each branch, where {title} sees both sides or neither."
        if self._is_native and (flops := self._work_on_constants()):
            yield f"The total leaves out work on constants alone, for which {title} adds at least {flops:,} FLOPs."

    def _work_on_constants(self) -> int:
        """A lower bound, since converters work out small constants themselves."""
        flops = 0
        for node in self._graph.nodes:
            if is_constant(node) and identity(node) not in self._looped:
                with suppress(UncountableError):
                    flops += self._tool.own_flops(self._quote(node))
        return flops
