"""Frozen graphs, binary or text."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tensorflow.core.framework import graph_pb2

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.tensorflow.graph import endpoints, meta_graph, weights
from onnxflops_converters.tensorflow.graph.convert import convert
from onnxflops_converters.tensorflow.graph.functions import read_ops
from onnxflops_converters.tensorflow.graph.protos import read_message


def convert_file(path: Path, request: Request) -> Conversion:
    request.report_stage("loading")
    graph_def = read_message(path, graph_pb2.GraphDef(), "TensorFlow graph")
    if not graph_def.node:
        raise ConversionError(f"{path} holds no TensorFlow nodes. Export the model again.")
    source = endpoints.prepare(graph_def, read_ops(graph_def), request)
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
