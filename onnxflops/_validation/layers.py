"""Cut the ONNX graph at the original's inner tensors, so that each piece runs on the original's own values."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import onnx

from onnxflops._onnx.load import OnnxModel
from onnxflops._validation.runners import OnnxRunner
from onnxflops_ir.graph import Array, Node, Tensor, data_inputs
from onnxflops_ir.reading import read_model

_COMPUTED = ":computed"


class LayerRunner:
    """One session, in which each of `cuts` is an input to its readers and, apart from that, its writer's result."""

    def __init__(self, model: OnnxModel, cuts: Collection[str]) -> None:
        self._model = model
        self._cuts = frozenset(cuts)
        self.computed = {name for node in model.proto.graph.node for name in node.output}
        self._runners: dict[tuple[str, ...], OnnxRunner] = {}

    def run(self, feeds: Mapping[str, Array], tensors: Sequence[str]) -> dict[str, Array]:
        """Run the pieces that give `tensors`. `feeds` holds the inputs, and the original's value of each cut."""
        results = tuple(map(self._result_name, tensors))
        if results not in self._runners:
            self._runners[results] = OnnxRunner(cut_at(self._cut_open(feeds), results))
        return dict(zip(tensors, self._runners[results].run(feeds, results), strict=True))

    def _result_name(self, name: str) -> str:
        return name + _COMPUTED if name in self._cuts else name

    def _cut_open(self, feeds: Mapping[str, Array]) -> OnnxModel:
        proto = onnx.ModelProto()
        proto.CopyFrom(self._model.proto)
        for node in proto.graph.node:
            node.output[:] = map(self._result_name, list(node.output))
        del proto.graph.value_info[:]
        proto.graph.input.extend(
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(feeds[name].dtype), None)
            for name in sorted(self._cuts)
        )
        return replace(self._model, proto=proto)


def cut_at(model: OnnxModel, tensors: Sequence[str]) -> OnnxModel:
    cut = onnx.ModelProto()
    cut.CopyFrom(model.proto)
    needed = {name for step in read_model(model.proto, tensors).steps for name in step.outputs}
    del cut.graph.node[:], cut.graph.output[:], cut.graph.value_info[:]
    cut.graph.node.extend(
        n for n in model.proto.graph.node if n.op_type == "Constant" or not needed.isdisjoint(n.output)
    )
    return replace(model, proto=cut)


def piece_of(result: Tensor, cuts: Collection[str]) -> set[Node]:
    """The nodes that compute `result` from the cuts and the inputs, without those that work on constants."""
    nodes: set[Node] = set()
    pending = [result]
    while pending:
        tensor = pending.pop()
        if (node := tensor.producer) is not None and node not in nodes and not tensor.constant:
            nodes.add(node)
            pending += [source for source in data_inputs(node) if source.name not in cuts]
    return nodes
