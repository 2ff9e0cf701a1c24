"""Undo the blocked layout in which onnxruntime's optimiser saves a CNN, so that it counts as it was written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
from onnx.helper import make_node

from onnxflops._onnx.blocked_channels import attributes_of, true_channels
from onnxflops._onnx.load import NCHWC, OnnxModel
from onnxflops_ir.graph import MICROSOFT, Array, UncountableError

_FROM_ZEROS = (
    "onnxruntime padded this file's channels to whole blocks. Last channels whose weights are all zero were taken "
    "for that padding, and left out."
)


def unblocked(model: OnnxModel) -> tuple[OnnxModel, tuple[str, ...]]:
    """The model with ordinary ops and unpadded weights, and notes for the report."""
    proto, notes = onnx.ModelProto(), []
    proto.CopyFrom(model.proto)
    for graph in _graphs(proto.graph):
        if not any(node.domain == NCHWC for node in graph.node):
            continue
        try:
            rewrite = _Rewrite(model, graph)
        except UncountableError as error:
            notes.append(
                f"onnxruntime padded this file's channels to whole blocks, and their true number is unknown: {error}. "
                "The parameters include the padding. Count the model from before it was optimised."
            )
        else:
            rewrite.apply()
            notes += [_FROM_ZEROS] if rewrite.channels.rests_on_zeros() else []
        del graph.value_info[:]  # padded
    return replace(model, proto=proto), tuple(dict.fromkeys(notes))


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Inner ones first."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from _graphs(attribute.g)
    yield graph


class _Rewrite:
    def __init__(self, model: OnnxModel, graph: onnx.GraphProto) -> None:
        stored = {tensor.name: tensor for tensor in graph.initializer}

        @cache
        def read(name: str) -> Array:
            if name not in stored:
                raise UncountableError(f"'{name}' is not stored in its graph")
            return model.read(stored[name])

        self._graph, self._read = graph, read
        self._opset = max((item.version for item in model.proto.opset_import if not item.domain), default=0)
        self._constants: dict[str, Array] = {}
        self.channels = true_channels(graph, read)

    def apply(self) -> None:
        graph = self._graph
        nodes = [new for node in graph.node for new in self._ordinary(node)]
        kept = [tensor for tensor in graph.initializer if tensor.name not in self._constants]
        del graph.node[:], graph.initializer[:]
        graph.node.extend(nodes)
        graph.initializer.extend(kept + [onnx.numpy_helper.from_array(a, name) for name, a in self._constants.items()])

    def _ordinary(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        op, inputs = node.op_type, list(node.input)
        if node.domain != NCHWC:
            # A reshape of a blocked tensor only sets the blocks apart for broadcasting.
            splits_blocks = op == "Reshape" and inputs[0] in self.channels
            return [make_node("Identity", inputs[:1], node.output, node.name) if splits_blocks else node]
        attributes = attributes_of(node)
        if op == "Conv":
            return self._convolution(node)
        if op in ("ReorderInput", "ReorderOutput"):
            order = [0, 3, 1, 2] if op == "ReorderInput" else [0, 2, 3, 1]
            op, attributes = ("Transpose", {"perm": order}) if attributes.get("channels_last") else ("Identity", {})
        elif op == "Upsample" and self._opset >= 11:
            scales, region = f"{node.output[0]}/scales", f"{node.output[0]}/region"
            self._constants |= {scales: np.array(attributes.pop("scales"), "f"), region: np.zeros(0, "f")}
            op, inputs = "Resize", [inputs[0], region, scales]
            attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"} | attributes
        return [make_node(op, inputs, node.output, node.name, **attributes)]

    def _convolution(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        data, weight, bias, residual = (*node.input, "", "")[:4]
        attributes, outputs = attributes_of(node), self.channels[node.output[0]]
        filters = self.channels.filters(node)[:outputs]
        depthwise = data in self.channels and filters.shape[1] == 1
        if depthwise:
            attributes["group"] = outputs
        elif data in self.channels:
            filters = filters[:, : self.channels[data]]
        self._constants[weight] = filters
        if bias:
            self._constants[bias] = self._read(bias)[:outputs]
        if self.channels.was_a_scale(node):
            return self._scale(node)
        op, domain = ("FusedConv", MICROSOFT) if residual or "activation" in attributes else ("Conv", "")
        return [make_node(op, node.input, node.output, node.name, domain=domain, **attributes)]

    def _scale(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        for name in filter(None, node.input[1:3]):
            self._constants[name] = self._constants[name].reshape(-1, 1, 1)
        nodes = [make_node("Mul", node.input[:2], [f"{node.output[0]}/0"], node.name)]

        def then(op: str, *inputs: str) -> onnx.NodeProto:
            result = f"{node.output[0]}/{len(nodes)}"
            nodes.append(make_node(op, [nodes[-1].output[0], *inputs], [result], f"{node.name}_{len(nodes)}"))
            return nodes[-1]

        for added in filter(None, node.input[2:]):
            then("Add", added)
        attributes = attributes_of(node)
        if activation := attributes.get("activation"):
            parameters = zip(("alpha", "beta"), attributes.get("activation_params", ()), strict=False)
            then(activation.decode()).attribute.extend(onnx.helper.make_attribute(*item) for item in parameters)
        nodes[-1].output[0] = node.output[0]
        return nodes
