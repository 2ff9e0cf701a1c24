"""Where a tensor lives and in which type, whatever views and casts an exporter put round it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from onnxflops._trace.dataflow import made_from
from onnxflops_ir import dtypes
from onnxflops_ir.graph import Graph, Node, Tensor, Value, operands_of, unpacked_weight
from onnxflops_ir.network import Weight
from onnxflops_ir.record import (
    CLAMPS,
    COMPUTES_SCALE,
    CONVERTS,
    IN_PLACE,
    INTEGER_SUMS,
    QUANTIZES,
    REARRANGES,
    VIEWS,
    has_trait,
)

_IN_PLACE = VIEWS | IN_PLACE


def works_in_place(node: Node) -> bool:
    """Views, casts and what folds into a neighbour: a runtime need not move their data."""
    return bool(node.record.traits & _IN_PLACE or node.why_free)


class Storage:
    def __init__(
        self, graph: Graph, picked: Mapping[Tensor, Tensor] | None = None, weights: Sequence[Weight] = ()
    ) -> None:
        """`picked` gives, for experts' weights that were looked up, the stack in which they can stay."""
        self.picked = picked or {}
        self._weight_tensors = {name for weight in weights for name in weight.tensors}
        self._repacked = {w.tensors[0]: w.stored_bytes for w in weights if w.repacked and len(w.tensors) == 1}
        self._product_types = {name: w.product_type for w in weights if w.product_type for name in w.tensors}
        # By value, which a tensor shares with its copies in other forms of the graph.
        self._buffers: dict[Value, Tensor] = {}
        self._dtypes: dict[Value, str] = {}
        self._sizes: dict[Tensor, int] = {}
        for node in graph.nodes:
            traits = node.record.traits
            if traits & INTEGER_SUMS:
                self._dtypes[node.outputs[0].value] = "float32"
            if (traits & _IN_PLACE or node.why_free) and (data := [x for x in node.inputs if not x.constant]):
                buffer = self.buffer(data[0])
                for tensor in node.outputs:
                    self._buffers[tensor.value] = buffer
                if traits & (QUANTIZES | COMPUTES_SCALE) == QUANTIZES:
                    self._mark_quantized(buffer, node.outputs[0].dtype)

    def _mark_quantized(self, buffer: Tensor, dtype: str) -> None:
        """In a quantized graph only the notation is float: the op, and an activation fused into it, write integers."""
        self._dtypes[buffer.value] = dtype
        if (node := buffer.producer) is not None and has_trait(node, CLAMPS):
            self._dtypes.setdefault(self.buffer(node.inputs[0]).value, dtype)

    def buffer(self, tensor: Tensor) -> Tensor:
        """The tensor that owns this one's memory."""
        return self._buffers.get(tensor.value, tensor)

    def dtype(self, tensor: Tensor) -> str:
        if self.picked:
            tensor = self.picked.get(tensor, tensor)
        if tensor.constant:
            return (made_from(tensor, REARRANGES) if tensor.producer else tensor).dtype
        buffer = self._buffers.get(tensor.value, tensor)
        return self._dtypes.get(buffer.value, buffer.dtype) if self._dtypes else buffer.dtype

    def bytes_of(self, tensor: Tensor) -> int:
        if tensor not in self._sizes:
            size = 0 if tensor.dims is None else prod(tensor.dims)
            size = min(size, self.picked[tensor].size) if tensor in self.picked else size
            self._sizes[tensor] = self.bytes_of_part(tensor, size)
        return self._sizes[tensor]

    def is_weight(self, tensor: Tensor) -> bool:
        """Whether it is a view of one of the model's weights, and no other constant, such as a mask or a zero state."""
        held = self.picked.get(tensor, tensor)
        return held.constant and made_from(held, REARRANGES).name in self._weight_tensors

    def bytes_of_part(self, tensor: Tensor, elements: int) -> int:
        if self._repacked and (held := self.picked.get(tensor, tensor)).constant:
            weight = made_from(held, REARRANGES)
            if weight.name in self._repacked and weight.dims is not None and weight.size:
                return self._repacked[weight.name] * elements // weight.size
        return dtypes.bytes_of(elements, self.dtype(tensor))

    def product_dtype(self, node: Node) -> str:
        """The narrowest type of an operand, as quantized or else as multiplied; signed and unsigned are one."""
        operands = operands_of(node) or dict(enumerate(node.inputs[:2]))
        names = [
            unpacked[1] if (unpacked := unpacked_weight(node, index)) else self._operand_dtype(tensor)
            for index, tensor in operands.items()
        ]
        return min(names, key=dtypes.bits, default="undefined").replace("uint", "int")

    def _operand_dtype(self, tensor: Tensor) -> str:
        held = self.picked.get(tensor, tensor)
        if self._product_types and held.constant and (own := self._product_types.get(made_from(held, REARRANGES).name)):
            return own
        if tensor.producer is None or not tensor.producer.record.traits & REARRANGES:
            return min(self.dtype(tensor), tensor.dtype, key=dtypes.bits)
        stored, source = self.dtype(tensor), made_from(tensor, VIEWS & ~CONVERTS)
        # What was cast, such as a mask, an image or a weight stored in float16, is multiplied in its new type.
        maker = made_from(tensor, REARRANGES & ~CONVERTS).producer
        was_cast = maker is not None and has_trait(maker, CONVERTS)
        return source.dtype if was_cast else min(stored, source.dtype, key=dtypes.bits)
