"""Frozen graphs, binary or text."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework import graph_pb2

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.tensorflow.graph import endpoints, meta_graph, weights
from onnxflops_converters.tensorflow.graph.convert import convert
from onnxflops_converters.tensorflow.graph.functions import read_ops
from onnxflops_converters.tensorflow.graph.ops import VARIABLE_TYPES, TfOp, ancestors
from onnxflops_converters.tensorflow.graph.protos import read_message
from onnxflops_ir.errors import ModelError

_WEIGHT_TYPES = {
    kind.as_datatype_enum for kind in (tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.quint8, tf.qint8)
}


def convert_file(path: Path, request: Request) -> Conversion:
    request.report_stage("loading")
    graph_def = read_message(path, graph_pb2.GraphDef(), "TensorFlow graph")
    if not graph_def.node:
        raise ModelError(f"{path} holds no TensorFlow nodes. Export the model again.")
    ops = read_ops(graph_def)
    source = endpoints.prepare(graph_def, ops, request)
    if not request.output_nodes:  # a node that is named is there with all that it needs
        source = replace(source, notes=(*source.notes, *_signs_of_a_cut(path, graph_def, ops)))
    request.report_stage("converting")
    # `tf.io.write_graph` of a graph that was never frozen: the shapes are enough to count.
    nodes = meta_graph.variable_nodes(source.inlined)
    if not nodes:
        return convert(replace(source, traced=_is_traced(source.ops)), "graphdef")
    source = meta_graph.with_stand_ins(source, nodes)
    parameters = [weights.describe(node, array, node, None) for node, array in source.variables.items()]
    return convert(source, "graphdef", parameters)


def _signs_of_a_cut(path: Path, graph_def: graph_pb2.GraphDef, ops: Mapping[str, TfOp]) -> list[str]:
    """A file that ends between two nodes still parses. It lacks the fields that are written after the nodes.

    So do the graphs that TensorFlow 1's tools rewrote, and it takes a second sign to refuse a file.
    """
    handing_on = ("Const", "Identity", "Cast", "Dequantize", "ReadVariableOp", *VARIABLE_TYPES)
    used = ancestors(ops, [name for name, op in ops.items() if op.type not in handing_on])
    unread = next((name for name, op in ops.items() if name not in used and _is_weight(op)), None)
    sign = f"nothing reads the weight '{unread}'" if unread else ""
    if _is_traced(ops) and not any(re.fullmatch(r"Identity(_\d+)?", name) for name in ops):
        sign = "it lacks the Identity nodes in which a traced function ends"
    advice = "Check its size, or name its last node with --output-node."
    if graph_def.HasField("versions") or graph_def.HasField("library"):
        return (
            [f"Nothing reads the weight '{unread}', so a part of the model may be missing. {advice}"] if unread else []
        )
    if sign:
        raise ModelError(f"{path} seems to be cut off: it has no `versions` field, and {sign}. {advice}")
    return [f"The file has no `versions` field: a tool rewrote it, or it is cut off and the count too low. {advice}"]


def _is_traced(ops: Mapping[str, TfOp]) -> bool:
    return any(name.endswith("/resource") for name in ops)


def _is_weight(op: TfOp) -> bool:
    """Not a scalar or an integer, as are the settings that exporters leave in a graph."""
    if op.type != "Const" or "value" not in op.attr:
        return op.type in VARIABLE_TYPES and "shape" in op.attr and bool(op.attr["shape"].shape.dim)
    tensor = op.attr["value"].tensor
    return tensor.dtype in _WEIGHT_TYPES and math.prod(dim.size for dim in tensor.tensor_shape.dim) > 1
