"""What the rewrites share: a view of the graph by readers, and safe ways to change it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from onnxflops._trace.dataflow import readers_of
from onnxflops_ir.attributes import Attributes
from onnxflops_ir.graph import ABSENT, Graph, Node, Tensor, data_inputs
from onnxflops_ir.record import VIEWS, has_trait


class Editor:
    def __init__(self, graph: Graph, keep: Callable[[Node], bool]) -> None:
        self.graph = graph
        self._keep = keep
        self.all_readers = readers_of(graph.nodes)
        self._escaping = {*graph.results(), *(result for _, result in graph.carried)}
        self._working = set(filter(_is_working, graph.nodes))
        self.trained = {node.forward.inputs[i] for node in graph.nodes if node.forward for i in node.wanted}
        self._replaced: dict[Node, Node | None] = {}

    def working_nodes(self, op: str = "") -> list[Node]:
        """The nodes that work on the model's data and whose shapes are all known; or those of them with this op."""
        if op:
            return [node for node in self.graph.nodes if node.op == op and node in self._working]
        return [node for node in self.graph.nodes if node in self._working]

    def readers(self, tensor: Tensor) -> list[Node]:
        return [node for node in self.all_readers[tensor] if node in self._working]

    def producer(self, tensor: Tensor) -> Node | None:
        return tensor.producer if tensor.producer in self._working else None

    def only_reader(self, tensor: Tensor) -> Node | None:
        """The one node that reads the tensor's elements, if nothing else needs them."""
        readers = self.all_readers[tensor]
        if len(readers) != 1 or tensor in self._escaping or readers[0] not in self._working:
            return None
        # Nothing folds across phases, as a learning rate would into the product that gives the gradient.
        return readers[0] if (tensor.producer or readers[0]).origin.phase == readers[0].origin.phase else None

    def chain_after(self, tensor: Tensor) -> Iterator[tuple[Tensor, Node]]:
        """Each tensor with its only reader, for as long as there is one."""
        while (reader := self.only_reader(tensor)) is not None:
            yield tensor, reader
            tensor = reader.outputs[0]

    def make_free(self, node: Node, reason: str) -> None:
        if not self._keep(node):
            node.why_free = node.why_free or reason

    def fuse(
        self,
        nodes: Collection[Node],
        op: str,
        inputs: Sequence[Tensor],
        result: Tensor,
        domain: str = "",
        **attributes: float,
    ) -> bool:
        """Put one node in place of `nodes`, which compute `result`, unless something else needs their inner results."""
        if not self._working.issuperset(nodes):  # some are part of another fusion by now
            return False
        last = result.producer
        assert last is not None
        inner = [tensor for node in nodes for tensor in node.outputs if tensor is not result and tensor is not ABSENT]
        needed = any(t in self._escaping or any(reader not in nodes for reader in self.all_readers[t]) for t in inner)
        if needed or any(map(self._keep, nodes)):
            return False
        # A cast or a reshape at the end may belong to the next layer.
        named = next((node for node in reversed(list(nodes)) if not has_trait(node, VIEWS)), last)
        fused = Node(
            named.name,
            op,
            domain,
            list(inputs),
            [result],
            0,
            Attributes.of(attributes),
            named.origin,
            named.outer,
            last.runs,
        )
        fused.stands_for = tuple(traced for node in nodes for traced in node.stands_for)
        for node in nodes:
            self._working.discard(node)
            self._replaced[node] = None
            for tensor in dict.fromkeys(data_inputs(node)):
                self.all_readers[tensor].remove(node)
        for tensor in dict.fromkeys(data_inputs(fused)):
            self.all_readers[tensor].append(fused)
        self._working.add(fused)
        self._replaced[last] = result.producer = fused
        return True

    def settle(self) -> None:
        """Bring the graph's list of nodes up to date with the fusions."""
        if self._replaced:
            self.graph.nodes = [kept for node in self.graph.nodes if (kept := self._latest(node))]
            self._replaced.clear()

    def _latest(self, node: Node | None) -> Node | None:
        while node in self._replaced:
            node = self._replaced[node]
        return node


def _is_working(node: Node) -> bool:
    if not node.outputs or node.why_uncounted or node.forward or node.is_constant:
        return False
    return None not in [tensor.dims for tensor in node.inputs + node.outputs]
