"""What the rewrites share: a view of the graph by readers, and safe ways to change it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnxflops._graph.dataflow import readers_of
from onnxflops._graph.ir import ABSENT, Graph, Node, Tensor


class Editor:
    def __init__(self, graph: Graph, keep: Callable[[Node], bool]) -> None:
        self.graph = graph
        self._keep = keep
        self._readers = readers_of(graph.nodes)
        self._escaping = {*graph.results(), *(result for _, result in graph.carried)}

    def working_nodes(self) -> list[Node]:
        """The nodes that work on the model's data and whose shapes are all known."""
        return [node for node in self.graph.nodes if _is_working(node)]

    def only_reader(self, tensor: Tensor) -> Node | None:
        """The one node that reads the tensor's elements, if nothing else needs them."""
        readers = self._readers[tensor]
        if len(readers) != 1 or tensor in self._escaping or not _is_working(readers[0]):
            return None
        return readers[0]

    def chain_after(self, tensor: Tensor) -> Iterator[tuple[Tensor, Node]]:
        """Each tensor with its only reader, for as long as there is one."""
        while (reader := self.only_reader(tensor)) is not None:
            yield tensor, reader
            tensor = reader.outputs[0]

    def make_free(self, node: Node, reason: str) -> None:
        if not self._keep(node):
            node.why_free = node.why_free or reason


def _is_working(node: Node) -> bool:
    return (
        bool(node.outputs)
        and not node.why_uncounted
        and not all(tensor.constant for tensor in node.outputs)
        and all(tensor.dims is not None or tensor is ABSENT for tensor in (*node.inputs, *node.outputs))
    )
