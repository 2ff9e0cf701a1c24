"""Where a tensor lives and in which type, whatever views and casts an exporter put round it."""

from __future__ import annotations

from onnxflops._ir import dtypes
from onnxflops._ir.graph import Graph, Node, Tensor
from onnxflops._ops import RULES
from onnxflops._ops.weights import unpacked_weight
from onnxflops._trace.dataflow import REARRANGES_WEIGHTS, VIEWS, origin

_IN_PLACE = VIEWS | {"Dropout", "LoopOutput"}


def works_in_place(node: Node) -> bool:
    """Views, casts and what folds into a neighbour: a runtime need not move their data."""
    return node.op in _IN_PLACE or bool(node.why_free)


def operands_of(node: Node) -> dict[int, Tensor]:
    """What a contraction multiplies, by input position."""
    rule = RULES.get((node.domain, node.op))
    positions = range(len(node.inputs)) if node.op == "Einsum" else rule.operands if rule else ()
    return {index: node.inputs[index] for index in positions if node.has_input(index)}


def stored_weight(tensor: Tensor) -> Tensor:
    return origin(tensor, REARRANGES_WEIGHTS)


class Storage:
    def __init__(self, graph: Graph) -> None:
        self._buffers: dict[Tensor, Tensor] = {}
        self._dtypes: dict[Tensor, str] = {}
        for node in graph.nodes:
            data = [tensor for tensor in node.inputs if not tensor.constant]
            if data and works_in_place(node):
                self._buffers.update(dict.fromkeys(node.outputs, self.buffer(data[0])))
            if node.op in ("ConvInteger", "MatMulInteger"):  # its int32 sums are dequantized as they are written
                self._dtypes[node.outputs[0]] = "float32"
            if data and node.op == "QuantizeLinear":
                self._mark_quantized(self.buffer(data[0]), node.outputs[0].dtype)

    def _mark_quantized(self, buffer: Tensor, dtype: str) -> None:
        """In a quantized graph only the notation is float: the op, and an activation fused into it, write integers."""
        self._dtypes[buffer] = dtype
        if (node := buffer.producer) is not None and node.op in ("Clip", "Relu"):
            self._dtypes.setdefault(self.buffer(node.inputs[0]), dtype)

    def buffer(self, tensor: Tensor) -> Tensor:
        """The tensor that owns this one's memory."""
        return self._buffers.get(tensor, tensor)

    def dtype(self, tensor: Tensor) -> str:
        if tensor.constant:
            return stored_weight(tensor).dtype
        buffer = self.buffer(tensor)
        return self._dtypes.get(buffer, buffer.dtype)

    def bytes_of(self, tensor: Tensor) -> int:
        return 0 if tensor.dims is None else dtypes.bytes_of(tensor.size, self.dtype(tensor))

    def product_dtype(self, node: Node) -> str:
        """The narrowest type in which an operand of the contraction is stored; signed and unsigned are one."""
        operands = operands_of(node) or dict(enumerate(node.inputs[:2]))
        names = [
            unpacked[1] if (unpacked := unpacked_weight(node, index)) else self._operand_dtype(tensor)
            for index, tensor in operands.items()
        ]
        return min(names, key=dtypes.bits, default="undefined").replace("uint", "int")

    def _operand_dtype(self, tensor: Tensor) -> str:
        stored, source = self.dtype(tensor), origin(tensor, VIEWS - {"Cast"})
        # Integers that were cast to float, such as a mask or an image, are multiplied as floats.
        was_cast = source.producer is not None and source.producer.op == "Cast" and not dtypes.is_float(stored)
        return source.dtype if was_cast else min(stored, source.dtype, key=dtypes.bits)
