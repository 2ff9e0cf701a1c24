"""Questions about who reads what in a traced graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

from onnxflops_ir.graph import ABSENT, Graph, Node, Tensor, data_inputs, flatten
from onnxflops_ir.record import CASTS, VIEWS, has_trait


def readers_of(nodes: Iterable[Node]) -> defaultdict[Tensor, list[Node]]:
    readers: defaultdict[Tensor, list[Node]] = defaultdict(list)
    for node in nodes:
        for tensor in data_inputs(node):
            if not (own := readers[tensor]) or own[-1] is not node:
                own.append(node)
    return readers


def live_nodes(graph: Graph, needs: Callable[[Node], list[Tensor]] = attrgetter("inputs")) -> list[Node]:
    """The nodes that an output, a branch or a loop's condition depends on."""
    next_trip = dict(graph.carried)
    # A node without outputs marks a branch or a loop that ran, and reads its conditions.
    live = {node for node in graph.nodes if not node.outputs}
    pending = graph.results() + [tensor for node in live for tensor in node.inputs]
    pending += (
        [tensor for node in graph.nodes for tensor in node.outputs if tensor.name in graph.kept] if graph.kept else []
    )
    seen: set[Tensor] = set()
    while pending:
        tensor = pending.pop()
        if tensor in seen:
            continue
        seen.add(tensor)
        if tensor.items is not None:
            pending += flatten(tensor)
        if tensor in next_trip:
            pending.append(next_trip[tensor])
        if tensor.producer is not None and tensor.producer not in live:
            live.add(tensor.producer)
            pending += needs(tensor.producer)
    return [node for node in graph.nodes if node in live]


def downstream(graph: Graph, is_source: Callable[[Node], bool]) -> set[Tensor]:
    """The results of the source nodes, and all that depends on their values."""
    found: set[Tensor] = set()
    for node in graph.nodes:
        if is_source(node) or (found and not found.isdisjoint(data_inputs(node))):
            found.update(node.outputs)
    return found - {ABSENT}


def made_from(tensor: Tensor, through: int = VIEWS) -> Tensor:
    """The tensor from which this one was made by ops with the given traits alone."""
    while (node := tensor.producer) is not None and node.record.traits & through:
        if tensor is not node.outputs[0] and has_trait(node, CASTS):  # a scale or a zero point
            break
        tensor = node.inputs[0]
    return tensor
