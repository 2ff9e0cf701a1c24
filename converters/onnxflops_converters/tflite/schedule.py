"""When each of the file's tensors needs memory, in the order that TFLite Micro plans."""

from __future__ import annotations

from collections.abc import Iterable

from onnxflops_converters.tflite.model import LiteTensor, Operator, Subgraph
from onnxflops_converters.tflite.translation import Translation
from onnxflops_ir.network import Buffer, Schedule


def schedule_of(translation: Translation) -> Schedule:
    planner = _Planner(translation)
    planner.plan(translation.main)
    return Schedule(tuple(planner.layers), tuple(planner.buffers))


class _Planner:
    def __init__(self, translation: Translation) -> None:
        self.layers: list[str] = []
        self.buffers: list[Buffer] = []
        self._translation = translation
        self._unpacked: set[LiteTensor] = set()

    def plan(self, subgraph: Subgraph) -> None:
        """A called subgraph has tensors of its own, and its caller's operands and results stay alive round it."""
        live: dict[LiteTensor, Buffer] = {}
        self._use(live, subgraph.inputs, len(self.layers))
        for operator in subgraph.operators:
            self.layers.append("/".join(self._translation.layers[operator]))
            if self._unpacks_weights(operator):
                self._unpacked.update(operator.outputs)
            self._use(live, operator.outputs, len(self.layers) - 1)
            if operator not in self._translation.opaque:
                for index in operator.called_subgraphs:
                    self.plan(self._translation.model.subgraphs[index])
            self._use(live, [*operator.operands, *operator.outputs], len(self.layers) - 1)
        self._use(live, subgraph.outputs, len(self.layers) - 1)
        self.buffers += live.values()

    def _use(self, live: dict[LiteTensor, Buffer], tensors: Iterable[LiteTensor], step: int) -> None:
        for tensor in tensors:
            value = self._translation.values.get(tensor)  # constants and variable tensors have none
            if tensor in live:
                live[tensor] = live[tensor]._replace(last=max(step, live[tensor].last))
            elif value and not (value.is_handle or tensor.is_variable or tensor in self._unpacked):
                # The converter joins the names of all that it fused.
                name = tensor.name.split(";")[0] or f"tensor:{tensor.index}"
                shape = tuple(value.sizes()) if value.is_sized else None
                live[tensor] = Buffer(name, value.name, shape, value.dtype.name, step, step)

    def _unpacks_weights(self, operator: Operator) -> bool:
        """Sparse and float16 weights are expanded by an operator, whose result is still a weight."""
        if operator.type != "DEQUANTIZE":
            return operator.type == "DENSIFY"
        return all(t in self._unpacked or (t.is_constant and t.dtype == "float16") for t in operator.operands)
