"""The ops of the source framework, put together again from the origins of the nodes that compute them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from onnxflops_ir.graph import Graph, Node, Tensor


@dataclass(eq=False)
class SourceOp:
    """One run of one op."""

    op: str
    nodes: list[Node]

    @cached_property
    def _on_data(self) -> list[Node]:
        """Of an op on constants alone, those that do more than prepare its other operands."""
        working = [node for node in self.nodes if node.record.family != "free"]
        return [node for node in self.nodes if not node.is_constant] or working or self.nodes

    @cached_property
    def main(self) -> Node:
        """The node that bears the price of the whole op: the last that does more than move data."""
        working = [node for node in self._on_data if node.record.family != "free"]
        return (working or self._on_data)[-1]

    @property
    def data(self) -> Tensor:
        """The op's first operand that is not constant, in the source's layout."""
        operands = self._on_data[0].inputs
        return next((tensor for tensor in operands if not tensor.constant), operands[0])

    @property
    def result(self) -> Tensor:
        return self._on_data[-1].outputs[0]


def trips_of(graph: Graph) -> dict[Node, int]:
    """How often each node has appeared before: a loop that is traced trip by trip lists its body again and again."""
    seen: Counter[tuple[str, str]] = Counter()
    trips = {}
    for node in graph.nodes:
        trips[node] = seen[identity(node)]
        seen[identity(node)] += 1
    return trips


def identity(node: Node) -> tuple[str, str]:
    """The same for all trips of one node of the file."""
    return node.name, node.outputs[0].name if node.outputs else node.outer


def source_ops(trips: dict[Node, int]) -> dict[Node, SourceOp]:
    by_name: dict[tuple[str, str, int], SourceOp] = {}
    sources = {}
    for node, trip in trips.items():
        if name := node.origin.node:
            kind = node.origin.op
            sources[node] = by_name.setdefault((name, kind, trip), SourceOp(kind, []))
            sources[node].nodes.append(node)
    return sources
