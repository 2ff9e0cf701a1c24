"""Convert one TensorFlow op to ONNX with tf2onnx's handler. The only place that touches tf2onnx."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import tf2onnx.onnx_opset  # noqa: F401 (registers the handlers)
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from tf2onnx import handler, tf_utils, utils
from tf2onnx.graph import Graph

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.builder import TfBuilder, TfValue, onnx_type
from onnxflops_ir.reading import subgraphs
from onnxflops_ir.writing import OPSET

# The bulk of any graph, and one to one, so they are spared the cost of a graph for the handler.
_SAME_IN_ONNX = {"AddV2": "Add", "RealDiv": "Div"} | {
    name: name for name in ("Add", "Mul", "Neg", "Relu", "Sigmoid", "Sqrt", "Sub", "Tanh")
}


class Tf2Onnx:
    def __init__(self, builder: TfBuilder) -> None:
        self._builder = builder
        self._handlers = handler.tf_op.create_mapping(OPSET, None)

    def convert(self, op: Any, inputs: Sequence[TfValue], ports: Sequence[int]) -> list[str]:
        """Emit the scratch op `op`, and return the ONNX names of its outputs `ports`."""
        dtypes = [tensor.dtype for tensor in (*op.inputs, *op.outputs)]
        if op.type not in self._handlers or any(dtype.is_complex or dtype.name == "resource" for dtype in dtypes):
            raise UnsupportedError
        if op.type in _SAME_IN_ONNX and dtypes[0].is_floating:
            return [self._builder(_SAME_IN_ONNX[op.type], *inputs)]
        # Handlers copy and rearrange the constants that they see, so weights are shown only to one that insists.
        plain = {
            index: value.constant
            for index, value in enumerate(inputs)
            if value.constant is not None and not (value.dtype.is_floating and value.constant.ndim)
        }
        stored = self._builder.names.constants
        known = {index: stored.get(value.name, value.constant) for index, value in enumerate(inputs)}
        everything = {index: array for index, array in known.items() if array is not None}
        for constants in (plain, everything):
            graph = self._run_handler(op, inputs, constants, ports)
            if graph is not None and _is_standard(graph) and not _casts_strings(graph, inputs):
                return self._adopt(graph, inputs)
        raise UnsupportedError

    def _run_handler(
        self, op: Any, inputs: Sequence[TfValue], constants: Mapping[int, NDArray[Any]], ports: Sequence[int]
    ) -> onnx.GraphProto | None:
        input_names = [f"in{index}:0" for index in range(len(inputs))]
        output_names = [f"op:{port}" for port in range(len(op.outputs))]
        tensors = dict(zip([*input_names, *output_names], [*op.inputs, *op.outputs], strict=True))
        nodes = [
            helper.make_node("Const", [], [name], name[:-2], value=numpy_helper.from_array(constants[index], name))
            if index in constants
            else helper.make_node("Placeholder", [], [name], name[:-2])
            for index, name in enumerate(input_names)
        ]
        types = {name: onnx_type(tensor.dtype) for name, tensor in tensors.items()}
        wanted, result_type = [output_names[port] for port in ports], types[output_names[0]]
        convert, options = self._handlers[op.type]
        try:
            attributes = tf_utils.read_tf_node_attrs(op)[0]
            if "to" in attributes:  # tf2onnx would cast to float16 for bfloat16
                attributes["to"] = result_type
            nodes.append(utils.make_onnx_node_with_attr(op.type, input_names, output_names, name="op", **attributes))
            shapes = {name: tf_utils.get_tf_tensor_shape(tensor) for name, tensor in tensors.items()}
            graph = Graph(nodes, shapes, types, opset=OPSET, output_names=wanted)
            node = graph.get_node_by_name("op")
            if options and options.get("onnx_op"):
                node.type, options = options["onnx_op"], {**options, "tf_op": op.type}
            convert(graph, node, **options, initialized_tables={}, dequantize=False)
            result: onnx.GraphProto = graph.make_graph("")
        except Exception:  # tf2onnx refuses with any kind of error
            return None
        return result

    def _adopt(self, graph: onnx.GraphProto, inputs: Sequence[TfValue]) -> list[str]:
        names = {"": ""} | {f"in{index}:0": value.name for index, value in enumerate(inputs)}
        for node in self._renamed(graph, names, keep_identities=False):
            if node.op_type == "ConvTranspose":
                _mend_negative_pads(node)
            self._builder.add_proto(node)
            if self._builder.op.type == "MaxPoolWithArgmax" and node.op_type != "MaxPool":  # it renumbers the positions
                self._builder.make_helper(node.output[0])
        return [names[output.name] for output in graph.output]

    def _renamed(self, graph: onnx.GraphProto, names: dict[str, str], keep_identities: bool) -> list[onnx.NodeProto]:
        builder = self._builder
        for tensor in graph.initializer:
            names[tensor.name] = builder.literal(numpy_helper.to_array(tensor))
        nodes = [node for node in graph.node if keep_identities or node.op_type != "Identity"]
        for node in graph.node:
            if node.op_type == "Identity" and not keep_identities:
                names[node.output[0]] = names[node.input[0]]
                continue
            node.input[:] = [names[name] for name in node.input]
            for body in subgraphs(node):
                self._rename_body(body, dict(names))
            wanted = builder.op.name if len(nodes) == 1 else f"{builder.op.name}/{node.op_type}"
            names.update({name: builder.names.unique(wanted) for name in node.output if name})
            node.output[:] = [names[name] for name in node.output]
        return nodes

    def _rename_body(self, body: onnx.GraphProto, names: dict[str, str]) -> None:
        builder = self._builder
        names.update({item.name: builder.names.unique(f"{builder.op.name}/argument") for item in body.input})
        for node in self._renamed(body, names, keep_identities=True):
            node.name = node.output[0]
            builder.ops[node.name] = builder.op
        for item in (*body.input, *body.output):
            item.name = names[item.name]
            for dim in item.type.tensor_type.shape.dim:
                dim.ClearField("dim_param")
        body.name, body.doc_string = builder.names.unique(f"{builder.op.name}/body"), ""
        del body.initializer[:]


def _mend_negative_pads(node: onnx.NodeProto) -> None:
    """Pixels that the forward convolution's stride left out lie at the end, where ONNX has `output_padding`."""
    pads = next((attribute.ints for attribute in node.attribute if attribute.name == "pads"), None)
    if not pads or min(pads) >= 0:
        return
    rank = len(pads) // 2
    left_out = [max(-pads[axis] - pads[axis + rank], 0) for axis in range(rank)]
    pads[:] = [max(pad, 0) for pad in pads]
    node.attribute.append(helper.make_attribute("output_padding", left_out))


def _casts_strings(graph: onnx.GraphProto, inputs: Sequence[TfValue]) -> bool:
    """Handlers cast a type that an older opset lacked to a number, which would parse the text."""
    strings = {f"in{index}:0" for index, value in enumerate(inputs) if value.dtype.name == "string"}
    return any(node.op_type == "Cast" and node.input[0] in strings for node in graph.node)


def _is_standard(graph: onnx.GraphProto) -> bool:
    """Some handlers leave their op as it is, for a later step of tf2onnx's own pipeline."""
    return all(
        not node.domain and onnx.defs.has(node.op_type, OPSET) and all(map(_is_standard, subgraphs(node)))
        for node in graph.node
    )
