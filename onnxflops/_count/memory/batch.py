"""Which axis of a graph's first input holds the samples, and which tensors do not grow with them."""

from __future__ import annotations

from collections.abc import Sequence

from onnxflops._trace.dataflow import made_from, readers_of
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.graph import Graph, Node, Shape, Tensor, data_inputs, operands_of
from onnxflops_ir.network import Weight
from onnxflops_ir.record import JOINS, PLUMBING, RANDOM, has_trait


def batch_axis_of(prepared: PreparedModel, graph: Graph) -> int | None:
    """None for a model that takes a single sample, as Equinox's do: its outputs lack that axis."""
    if not (inputs := [item for item in prepared.inputs if item.shape]):
        return None
    first, declared = inputs[0], prepared.main.declared.get(inputs[0].name)
    names = [str(dim.dim_param).lower() for dim in declared.tensor_type.shape.dim] if declared else []
    if named := [axis for axis, name in enumerate(names) if "batch" in name]:
        return named[0]
    if "float" in first.dtype and all(len(item.shape) == 1 for item in inputs):
        return None
    batch = first.shape[axis := int(_is_time_first(graph, first.shape))] or 1
    sizes = {size for x in graph.results() if x.dims and not x.constant for size in x.shape}
    is_merged = prepared.info.format != "jax" and any(size % batch == 0 for size in sizes)  # with another axis
    return axis if not sizes or batch in sizes or is_merged else None


def _is_time_first(graph: Graph, shape: Shape) -> bool:
    """ONNX's recurrent ops take the batch second, so an input that reaches one unswapped has it there too."""
    recurrent = (node for node in graph.nodes if node.record.family == "recurrent" and not node.domain)
    sizes = next((node.inputs[0].dims for node in recurrent if not node.attribute("layout")), None)
    return sizes is not None and sizes[:2] == shape[:2] and shape[0] != shape[1]


class Unbatched:
    """The tensors that keep their size whatever the batch, such as a merged LoRA kernel or a position bias."""

    def __init__(self, graph: Graph, batch: int, weights: Sequence[Weight]) -> None:
        self._nodes, self._batch, self._sizes = graph.nodes, batch, {weight.elements for weight in weights}
        self._readers = readers_of(node for node in graph.nodes if not node.forward)
        independent = _input_independent(graph)
        self.derived = independent - self._expanded(independent)
        forward = {x for node in graph.nodes if node.origin.phase == "forward" for x in node.outputs}
        batched_shapes = {x.dims for x in forward - self.derived if not x.constant}
        self._unbatched_shapes = {x.dims for x in forward & self.derived} - batched_shapes
        # A framework's backward pass computes forward tensors again, and only their shapes tell which they are.
        self.derived -= {x for x in independent - forward if x.dims in batched_shapes}
        for node in graph.nodes:
            if source := node.forward:
                pairs = zip(node.outputs, sorted(node.wanted), strict=True)
                self.derived.update(x for x, index in pairs if source.inputs[index] in self.derived)
            elif node.op == "GradientSum" and self.derived.issuperset(node.inputs):
                self.derived.update(node.outputs)

    def _expanded(self, independent: set[Tensor]) -> set[Tensor]:
        """Of the tensors that read no input, those that the model repeats for each sample, such as learned queries."""
        found = {x for x in independent if not self._readers[x] and self._batch in x.shape}  # the graph's outputs
        for node in (x for x in reversed(self._nodes) if x.origin.phase == "forward"):
            sources = [x for x in independent.intersection(data_inputs(node)) if not _is_kernel(x, node)]
            if node.outputs and independent.isdisjoint(node.outputs):
                found.update(x for x in sources if self._has_batch_axis(x, node))
            elif not found.isdisjoint(node.outputs):
                found.update(x for x in sources if x.size % self._batch == 0)
        found = {x for x in found if not x.constant}
        for node in self._nodes:
            if not found.isdisjoint(data_inputs(node)):
                found.update(independent.intersection(node.outputs))
        return found

    def _has_batch_axis(self, tensor: Tensor, reader: Node) -> bool:
        """Whether a tensor that reads no input holds the batch, judged by the node where it meets one that does."""
        if tensor in operands_of(reader).values() or has_trait(reader, JOINS | PLUMBING):
            return self._batch in (*tensor.shape, *made_from(tensor).shape)  # JAX squeezes a batch of one out
        result = reader.outputs[0].dims or ()  # any other op broadcasts an axis that is missing, or of size 1
        shape = (1,) * (len(result) - len(tensor.shape)) + tensor.shape
        return self._batch > 1 and self._batch in result and shape[result.index(self._batch)] == self._batch

    def gradients(self) -> set[Tensor]:
        """In a framework's own backward pass, they come from a sum over the batch and meet no activation after it."""
        nodes = [x for x in self._nodes if x.origin.phase == "backward" and not x.origin.recomputed]
        last: set[Tensor] = set()
        for tensor in (x for node in reversed(nodes) for x in node.outputs):
            if all(last.issuperset(x.outputs) and not self._meets_data(x, tensor) for x in self._readers[tensor]):
                last.add(tensor)
        found = {x for x in last if x in self.derived or x.dims in self._unbatched_shapes}
        for node in nodes:
            if node.record.family == "reduction" or not found.isdisjoint(node.inputs):
                found.update(last.intersection(node.outputs))
            elif node.record.contracts:
                found.update(filter(self._is_like_a_weight, last.intersection(node.outputs)))
        return found

    def _is_like_a_weight(self, tensor: Tensor) -> bool:
        return tensor.dims is not None and (self._batch not in tensor.dims or tensor.size in self._sizes)

    def _meets_data(self, reader: Node, tensor: Tensor) -> bool:
        """A scatter adds rows to a table, which stays a table."""
        if reader.record.family == "reduction" and tensor is reader.inputs[0]:
            return False
        others = (x for x in data_inputs(reader) if x.dims and not (x.constant or x is tensor or x in self.derived))
        origins = [x.producer and x.producer.origin for x in others]
        return any(not x or x.phase == "forward" or x.recomputed or reader.record.contracts for x in origins)


def _input_independent(graph: Graph) -> set[Tensor]:
    """The results that depend on no input's values, no loop's state and no random number."""
    found: set[Tensor] = set()
    carried = {entry for entry, _ in graph.carried}
    for node in graph.nodes:
        if not (node.forward or has_trait(node, RANDOM)) and all(x.constant or x in found for x in data_inputs(node)):
            found.update(x for x in node.outputs if x.dims is not None and x not in carried)
    return found


def _is_kernel(tensor: Tensor, reader: Node) -> bool:
    is_second = reader.record.contracts and tensor in reader.inputs[1:2]
    return is_second and (len(tensor.shape) == 2 or reader.record.family == "convolution")
