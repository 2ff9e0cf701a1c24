"""Which axis of a graph's first input holds the samples, and which tensors do not grow with them."""

from __future__ import annotations

from collections.abc import Sequence

from onnxflops._trace.dataflow import readers_of
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.graph import Graph, Node, Shape, Tensor, data_inputs
from onnxflops_ir.network import Weight
from onnxflops_ir.record import RANDOM, has_trait


def batch_axis_of(prepared: PreparedModel, graph: Graph) -> int | None:
    """None for a JAX model that takes a single sample, as Equinox's do: its outputs lack that axis."""
    if (first := next((item for item in prepared.inputs if item.shape), None)) is None:
        return None
    declared = prepared.main.declared.get(first.name)
    names = [str(dim.dim_param).lower() for dim in declared.tensor_type.shape.dim] if declared else []
    axis = next((axis for axis, name in enumerate(names) if "batch" in name), int(_is_time_first(graph, first.shape)))
    outputs = [x.shape for x in graph.results() if x.dims and not x.constant]
    is_vector = len(first.shape) == 1 and "float" in first.dtype
    is_lost = outputs and not any(first.shape[axis] in shape for shape in outputs)
    return None if prepared.info.format == "jax" and (is_vector or is_lost) else axis


def _is_time_first(graph: Graph, shape: Shape) -> bool:
    """ONNX's recurrent ops take the batch second, so an input that reaches one unswapped has it there too."""
    recurrent = (node for node in graph.nodes if node.record.family == "recurrent" and not node.domain)
    sizes = next((node.inputs[0].dims for node in recurrent if not node.attribute("layout")), None)
    return sizes is not None and sizes[:2] == shape[:2] and shape[0] != shape[1]


class Unbatched:
    """The tensors that follow from the weights' sizes."""

    def __init__(self, graph: Graph, batch: int, weights: Sequence[Weight]) -> None:
        self._graph, self._batch, self._sizes = graph, batch, {weight.elements for weight in weights}
        self._from_weights: set[Tensor] = set()
        carried = {entry for entry, _ in graph.carried}
        for node in graph.nodes:
            if forward := node.forward:
                pairs = zip(node.outputs, sorted(node.wanted), strict=True)
                self._from_weights.update(x for x, index in pairs if forward.inputs[index] in self._from_weights)
            elif not self._data_of(node) and not has_trait(node, RANDOM):
                self._from_weights.update(x for x in node.outputs if "float" in x.dtype and x not in carried)
        # As a kernel with its adapter merged in, and its gradient. Learned queries are repeated for each sample.
        self.derived = set(filter(self._has_no_batch, self._from_weights))

    def gradients(self) -> set[Tensor]:
        """In a framework's own backward pass, they come from a sum over the batch and meet no activation after it."""
        nodes = [x for x in self._graph.nodes if x.origin.phase == "backward" and not x.origin.recomputed]
        readers, last = readers_of(self._graph.nodes), set[Tensor]()
        for tensor in (x for node in reversed(nodes) for x in node.outputs):
            if all(last.issuperset(x.outputs) and not self._meets_data(x, tensor) for x in readers[tensor]):
                last.add(tensor)
        found = last & self.derived
        for node in nodes:
            if node.record.family == "reduction" or not found.isdisjoint(node.inputs):
                found.update(last.intersection(node.outputs))
            elif node.record.contracts:
                found.update(filter(self._has_no_batch, last.intersection(node.outputs)))
        return found

    def _has_no_batch(self, tensor: Tensor) -> bool:
        return tensor.dims is not None and (tensor.dims[:1] != (self._batch,) or tensor.size in self._sizes)

    def _data_of(self, node: Node) -> list[Tensor]:
        return [x for x in data_inputs(node) if not x.constant and x not in self._from_weights]

    def _meets_data(self, reader: Node, tensor: Tensor) -> bool:
        """A scatter adds rows to a table, which stays a table."""
        if reader.record.family == "reduction" and tensor is reader.inputs[0]:
            return False
        origins = [x.producer and x.producer.origin for x in self._data_of(reader) if x is not tensor]
        return any(not x or x.phase == "forward" or x.recomputed or reader.record.contracts for x in origins)
