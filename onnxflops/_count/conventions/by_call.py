"""Conventions of tools that price the calls of modules: their charges, laid on the nodes that each call ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from onnxflops._count.conventions import aten
from onnxflops._count.conventions.equivalent_calls import equivalent_call
from onnxflops._count.conventions.tool import Pricer, equivalents_note, unknown_note
from onnxflops._count.pricing import Priced
from onnxflops._ops.pricing import guarded
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.calls import Call, NoFigureError
from onnxflops_ir.cost import FREE, Cost
from onnxflops_ir.graph import INTERNAL, Graph, Node, UncountableError
from onnxflops_ir.record import PLUMBING, has_trait

Rule = Callable[[Call], float]


class Charge(NamedTuple):
    call: Call
    flops: float
    printed: Fraction | int  # its part of the tool's figure
    why_unknown: str = ""


def charge(call: Call, rule: Rule, *, times: int = 1, samples: int = 1) -> Charge:
    """The tool adds the rule's figure this many `times`, and divides by the `samples` of a batch."""
    try:
        flops = rule(call)
    except NoFigureError as error:
        return Charge(call, 0, 0, str(error))
    return Charge(call, times * flops, Fraction(times * flops) / samples)


@dataclass(frozen=True)
class CallConvention:
    name: str
    rule: str  # in one line of at most 68 characters
    title: str
    charges: Callable[[Call], Iterator[Charge]]  # of one call of a model; inner calls come before theirs
    flops_per_mac: int = 1

    def pricer(self, graph: Graph, prepared: PreparedModel) -> Pricer:
        return CallPricer(self, graph, prepared.calls)


def _products(node: Node) -> Cost:
    return FREE if not node.outputs or node.domain == INTERNAL else guarded(aten.products_in, node)


def _macs(node: Node) -> int:
    try:
        return int(_products(node).macs)
    except UncountableError:  # it is listed when it is priced
        return 0


class CallPricer(Pricer):
    """Every node keeps its products. What the tool charges beyond them goes to one node of the call."""

    def __init__(self, tool: CallConvention, graph: Graph, calls: Sequence[Call] | None) -> None:
        super().__init__(tool.title)
        working = [node for node in graph.nodes if _can_bear_a_price(node)]
        self._is_native = calls is not None
        self._unseen = {node: _macs(node) * node.runs for node in working}
        self._surplus: defaultdict[Node, Cost] = defaultdict(Cost)
        self._left_out = 0
        self._charges: list[Charge] = []
        if calls is None:
            for node in working:
                for item in tool.charges(call) if (call := equivalent_call(node)) else ():
                    self._lay(item.call, int(item.flops), [node], node.runs)
        else:
            by_source = defaultdict(list)
            for node in working:
                by_source[node.origin.node].append(node)
            order = {node: index for index, node in enumerate(working)}
            self._charges = [item for call in calls for item in tool.charges(call)]
            for item in self._charges:
                nodes = (node for source in item.call.sources for node in by_source[source])
                self._lay(item.call, int(item.flops), sorted(nodes, key=order.__getitem__), 1)
        for node, macs in self._unseen.items():
            if macs:
                what = node.origin.layer_class if self._is_native else node.op
                self.missed[f"products in {what or 'no module'}"] += macs

    def _lay(self, call: Call, flops: int, nodes: Sequence[Node], runs: int) -> None:
        left = flops * runs
        for node in nodes:
            paid = min(left, self._unseen[node])
            self._unseen[node] -= paid
            left -= paid
        bearers = [node for node in reversed(nodes) if node.runs == runs]
        if left and bearers:
            main = max(bearers, key=lambda node: (bool(node.record.operands), node.record.family != "free"))
            formula = f"{left // runs:,} by {self.title}'s rule for {call.class_name}"
            self._surplus[main] += Cost(arithmetic=left // runs, formula=formula)
        else:
            self._left_out += left

    def cost(self, node: Node) -> Cost:
        return _products(node) + self._surplus.get(node, FREE)

    def _why_unknown(self) -> str:
        return next((item.why_unknown for item in self._charges if item.why_unknown), "")

    def tool_flops(self, priced: Sequence[Priced]) -> int | None:
        return int(sum(item.printed for item in self._charges)) if self._is_native and not self._why_unknown() else None

    def notes(self) -> Iterator[str]:
        if not self._is_native:
            yield equivalents_note(self.title, "PyTorch modules in Python")
        yield from super().notes()
        if self._left_out:
            yield (
                f"The total leaves out {self._left_out:,} FLOPs that {self.title} charges for calls that only move "
                "data, work on constants alone or give a result that nothing uses."
            )
        if why := self._why_unknown():
            yield unknown_note(self.title, why)
        elif any(item.printed != item.flops for item in self._charges):
            yield f"The total is for the whole batch. {self.title} divides what it charges for modules by the batch."


def _can_bear_a_price(node: Node) -> bool:
    is_work = node.origin.phase == "forward" and not (node.is_constant or has_trait(node, PLUMBING))
    return is_work and not (node.why_free or node.why_uncounted)
