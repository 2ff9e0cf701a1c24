"""What all conventions share: the tool's prices, plus the contractions that it misses, and notes on the difference."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace

from onnxflops._count.conventions.source_ops import SourceOp, identity, source_ops, trips_of
from onnxflops._count.pricing import Priced
from onnxflops._ops.pricing import gradient_price, guarded, price_of
from onnxflops._trace.dataflow import live_nodes
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.cost import FREE, Cost, free
from onnxflops_ir.graph import INTERNAL, Graph, Node, UncountableError
from onnxflops_ir.record import POINTWISE, has_trait

_FRAMEWORKS = {"tensorflow": "TensorFlow", "tflite": "TFLite", "pytorch": "PyTorch"}


@dataclass(frozen=True)
class ToolCost:
    """A node's price under a convention."""

    cost: Cost = FREE
    missed_macs: int = 0  # those of `cost` that the tool does not count
    what: str = ""  # their name, for the note


def missed(cost: Cost, what: str) -> ToolCost:
    return ToolCost(cost, cost.macs, what)


@dataclass(frozen=True)
class Convention:
    name: str
    rule: str  # in one line of at most 68 characters
    title: str  # of the tool
    framework: str
    # For a node of the tool's own framework, and for any other node.
    price: Callable[[Node, SourceOp], ToolCost]
    price_equivalent: Callable[[Node], ToolCost]
    sees_loops: bool
    # What keeps us from knowing the tool's own figure, if anything, given the priced nodes and what it misses of them.
    doubt: Callable[[PreparedModel, Sequence[Priced], Set[str]], str]
    flops_per_mac: int = 2
    traces: bool = False  # and so drops the work that no output needs

    def pricer(self, graph: Graph, prepared: PreparedModel) -> Pricer:
        return OpPricer(self, graph, prepared)

    def own_flops(self, charged: ToolCost) -> int:
        """What the tool itself says."""
        return (
            charged.cost.flops - 2 * charged.cost.macs + self.flops_per_mac * (charged.cost.macs - charged.missed_macs)
        )


def tool_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Our backward cost, but only the kinds of work for which the tool charges the node's forward pass."""
    if not forward.flops or (not forward.macs and node.record.gradient is None):
        return FREE
    cost = gradient_price(node, price_of(node), wanted)
    return _macs_alone(cost) if forward.flops == 2 * forward.macs else cost


def products(node: Node) -> Cost:
    """The MACs of the node's own rule, without its other work. Raises UncountableError if there might be some."""
    record = node.record
    try:
        cost = price_of(node)
    except UncountableError:
        if record.price is None or record.operands or record.family == "matmul":
            raise
        return FREE
    return _macs_alone(cost)


def _macs_alone(cost: Cost) -> Cost:
    if not cost.macs:
        return FREE
    if cost.flops == 2 * cost.macs:
        return cost
    return Cost(macs=cost.macs, formula=f"the MACs of {cost.formula}")


def has_rule(node: Node) -> bool:
    return node.record.price is not None


def equivalents_note(title: str, models: str) -> str:
    return f"{title} reads {models} and this is not one, so each ONNX op is priced as its nearest equivalent there."


def unknown_note(title: str, cause: str) -> str:
    return f"What {title} itself would print cannot be known, because of {cause}."


def backward_pass(priced: Sequence[Priced]) -> str:
    return "the backward pass" if any(item.node.origin.phase != "forward" for item in priced) else ""


def _may_be_charged(node: Node) -> bool:
    return node.record.contracts or node.record.family in ("normalization", "pooling", "other")


class Pricer(ABC):
    """Prices one graph as written, and keeps track of where the total is knowingly not the tool's."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.missed: Counter[str] = Counter()

    def price(self, node: Node) -> Cost:
        cost = self.cost(node)
        return cost if cost.flops else free(f"{self.title} charges nothing here")

    @abstractmethod
    def cost(self, node: Node) -> Cost: ...

    @abstractmethod
    def tool_flops(self, priced: Sequence[Priced]) -> int | None:
        """What the tool itself would print, once the graph is priced."""

    def notes(self) -> Iterator[str]:
        for what, flops in self.missed.most_common():
            yield f"The total includes {flops:,} FLOPs that {self.title} misses: {what}."


class OpPricer(Pricer):
    def __init__(self, tool: Convention, graph: Graph, prepared: PreparedModel) -> None:
        super().__init__(tool.title)
        self._tool = tool
        self._graph = graph
        self._prepared = prepared
        self._trips = trips_of(graph)
        self._is_native = any(node.origin.framework == tool.framework for node in graph.nodes)
        self._sources = source_ops(self._trips) if self._is_native else {}
        self._looped = {identity(node) for node, trip in self._trips.items() if trip or node.runs > 1}
        self._branches = any(node.op == "If" and not node.outputs for node in graph.nodes)
        needed = live_nodes(replace(graph, kept=frozenset())) if tool.traces and graph.kept else graph.nodes
        self._dropped = {node for node in set(graph.nodes).difference(needed) if node.origin.phase == "forward"}
        self._in_loops = self._in_one_trip = 0
        self._why_unknown = ""

    def cost(self, node: Node) -> Cost:
        charged = self._price(node)
        if charged.missed_macs:
            self.missed[charged.what] += self._tool.flops_per_mac * charged.missed_macs * node.runs
        if identity(node) in self._looped:
            self._in_loops += self._tool.own_flops(charged) * node.runs
            self._in_one_trip += 0 if self._trips[node] else self._tool.own_flops(charged)
        return charged.cost

    def _price(self, node: Node) -> ToolCost:
        if not node.outputs or (node.domain == INTERNAL and not has_trait(node, POINTWISE)):
            return ToolCost()
        source, tool = self._sources.get(node), self._tool
        charged = guarded(lambda _: tool.price(node, source) if source else tool.price_equivalent(node), node)
        return missed(_macs_alone(charged.cost), "products that no output needs") if node in self._dropped else charged

    def tool_flops(self, priced: Sequence[Priced]) -> int | None:
        tool = self._tool
        if not self._is_native or any(item.why_uncounted for item in priced):
            return None
        # The tool reads a graph, and sees a body once or not at all.
        flow = "loops or branches" if not tool.sees_loops and (self._in_loops or self._branches) else ""
        if self._prepared.measured_at and any(map(_may_be_charged, self._dropped)):
            flow = "work whose results the data may have cut from its trace"
        self._why_unknown = flow or tool.doubt(self._prepared, priced, self.missed.keys())
        if self._why_unknown:
            return None
        own = sum(item.flops(tool.flops_per_mac) for item in priced if item.node.forward)
        for node in self._graph.nodes:
            with suppress(UncountableError):
                own += tool.own_flops(self._price(node)) * node.runs
        return own

    def notes(self) -> Iterator[str]:
        title = self.title
        if not self._is_native:
            yield equivalents_note(title, f"{_FRAMEWORKS[self._tool.framework]} models")
        yield from super().notes()
        if self._in_loops and not self._tool.sees_loops:
            yield (
                f"The total includes {self._in_loops:,} FLOPs that {title} misses: loop bodies. "
                f"One trip of each is {self._in_one_trip:,} FLOPs."
            )
        if not self._tool.sees_loops and self._branches:
            yield f"The total includes the taken side of each branch, where {title} sees both sides or neither."
        if self._is_native and (flops := self._work_on_constants()):
            yield f"The total leaves out work on constants alone, for which {title} adds at least {flops:,} FLOPs."
        if self._why_unknown:
            yield unknown_note(title, self._why_unknown)

    def _work_on_constants(self) -> int:
        """A lower bound, since converters work out small constants themselves."""
        flops = 0
        for node in self._graph.nodes:
            if node.is_constant and identity(node) not in self._looped:
                with suppress(UncountableError):
                    flops += self._tool.own_flops(self._price(node))
        return flops
