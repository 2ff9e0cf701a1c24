"""The ops of the source framework, put together again from the labels on the nodes that spell them out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from onnxflops._ir.graph import Graph, Node, Tensor
from onnxflops._ops import RULES

Framework = Literal["TensorFlow", "TFLite", "PyTorch"]


@dataclass(eq=False)
class SourceOp:
    """One run of one op."""

    type: str
    nodes: list[Node]

    @cached_property
    def _on_data(self) -> list[Node]:
        return [node for node in self.nodes if not is_constant(node)] or self.nodes

    @cached_property
    def main(self) -> Node:
        """The node that bears the price of the whole op: the last that does more than move data."""
        working = [node for node in self._on_data if not _only_moves_data(node)]
        return (working or self._on_data)[-1]

    @property
    def data(self) -> Tensor:
        """The op's first operand that is not constant, in the source's layout."""
        operands = self._on_data[0].inputs
        return next((tensor for tensor in operands if not tensor.constant), operands[0])

    @property
    def result(self) -> Tensor:
        return self._on_data[-1].outputs[0]


def is_constant(node: Node) -> bool:
    return all(tensor.constant for tensor in node.outputs)


def _only_moves_data(node: Node) -> bool:
    rule = RULES.get((node.domain, node.op))
    return rule is not None and rule.family == "free"


def framework_of(graph: Graph) -> Framework | None:
    """By the form of the labels: `CONV_2D` at `CONV_2D:3`, `aten.linear.default`, or `Conv2D`."""
    labels = [(kind, node.label("source_node")) for node in graph.nodes if (kind := node.label("source_op"))]
    if any(name.startswith(f"{kind}:") for kind, name in labels):
        return "TFLite"
    if any("." in kind for kind, _ in labels):
        return "PyTorch"
    return "TensorFlow" if labels else None


def trips_of(graph: Graph) -> dict[Node, int]:
    """How often each node has appeared before: a loop that is traced trip by trip lists its body again and again."""
    seen: Counter[tuple[str, int]] = Counter()
    trips = {}
    for node in graph.nodes:
        trips[node] = seen[identity(node)]
        seen[identity(node)] += 1
    return trips


def identity(node: Node) -> tuple[str, int]:
    """The same for all trips of one node of the file."""
    return node.name, id(node.proto)


def source_ops(trips: dict[Node, int]) -> dict[Node, SourceOp]:
    by_name: dict[tuple[str, str, int], SourceOp] = {}
    sources = {}
    for node, trip in trips.items():
        if name := node.label("source_node"):
            kind = node.label("source_op")
            sources[node] = by_name.setdefault((name, kind, trip), SourceOp(kind, []))
            sources[node].nodes.append(node)
    return sources
