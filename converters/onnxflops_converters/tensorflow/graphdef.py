"""Frozen graphs, binary or text."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework import graph_pb2

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.tensorflow.graph import endpoints, meta_graph, weights
from onnxflops_converters.tensorflow.graph.convert import convert
from onnxflops_converters.tensorflow.graph.functions import read_ops
from onnxflops_converters.tensorflow.graph.ops import VARIABLE_TYPES, TfOp, ancestors
from onnxflops_converters.tensorflow.graph.protos import read_message

_WEIGHT_TYPES = {
    kind.as_datatype_enum for kind in (tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.quint8, tf.qint8)
}


def convert_file(path: Path, request: Request) -> Conversion:
    request.report_stage("loading")
    graph_def = read_message(path, graph_pb2.GraphDef(), "TensorFlow graph")
    if not graph_def.node:
        raise ConversionError(f"{path} holds no TensorFlow nodes. Export the model again.")
    ops = read_ops(graph_def)
    source = endpoints.prepare(graph_def, ops, request)
    if not request.output_nodes:  # a node that is named is there with all that it needs
        source = replace(source, notes=(*source.notes, *_signs_of_a_cut(ops)))
    request.report_stage("converting")
    # `tf.io.write_graph` of a graph that was never frozen: the shapes are enough to count.
    nodes = meta_graph.variable_nodes(source.inlined)
    if not nodes:
        is_traced = any(name.endswith("/resource") for name in source.ops)
        return convert(replace(source, traced=is_traced), "graphdef")
    source = meta_graph.with_stand_ins(source, nodes)
    parameters = [weights.describe(node, array, node, None) for node, array in source.variables.items()]
    conversion = convert(source, "graphdef", parameters)
    return replace(conversion, validation_caveat=meta_graph.STAND_IN_CAVEAT)


def _signs_of_a_cut(ops: Mapping[str, TfOp]) -> tuple[str, ...]:
    """A file that ends between two nodes still parses. Weights are written before the nodes that use them."""
    handing_on = ("Const", "Identity", "Cast", "Dequantize", "ReadVariableOp", *VARIABLE_TYPES)
    used = ancestors(ops, [name for name, op in ops.items() if op.type not in handing_on])
    unread = [name for name, op in ops.items() if name not in used and _is_weight(op)]
    if not unread:
        return ()
    others = f" and {len(unread) - 1} more" if unread[1:] else ""
    return (
        f"Nothing reads the weight '{unread[0]}'{others}, so the file may be cut off and the count too low. "
        "Check its size, or name its last node with --output-node.",
    )


def _is_weight(op: TfOp) -> bool:
    """Not a scalar or an integer, as are the settings that exporters leave in a graph."""
    if op.type != "Const" or "value" not in op.attr:
        return op.type in VARIABLE_TYPES and "shape" in op.attr and bool(op.attr["shape"].shape.dim)
    tensor = op.attr["value"].tensor
    return tensor.dtype in _WEIGHT_TYPES and math.prod(dim.size for dim in tensor.tensor_shape.dim) > 1
