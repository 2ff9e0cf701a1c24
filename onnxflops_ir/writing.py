"""Write a graph as ONNX's protobuf, which only validation, `convert` and `profile` need."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxflops_ir.file_origins import metadata_of
from onnxflops_ir.graph import INTERNAL
from onnxflops_ir.origin import Origin
from onnxflops_ir.program import Body, Step, all_steps
from onnxflops_ir.record import OPS

OPSET = 22  # has 4-bit and blockwise quantization, and bfloat16 for every op
IR_VERSION = 10  # the first with metadata on nodes, and one that every supported onnxruntime reads
# onnxruntime has these only up to opset 21, in which every op is written as in 22.
_NO_KERNEL_IN_OPSET = ("Random", "Multinomial", "RoiAlign", "MaxRoiPool")


def write_model(main: Body) -> onnx.ModelProto:
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="onnxflops")
    _write_graph(main, model.graph)  # in place, so that the weights are copied only once
    kinds = {(step.domain, step.op) for step in all_steps(main.steps)}
    opset = 21 if any(op.startswith(_NO_KERNEL_IN_OPSET) for _, op in kinds) else OPSET
    for domain in sorted({"", *(domain for domain, _ in kinds)}):
        model.opset_import.add(domain=domain, version=1 if domain else opset)
    model.functions.extend(expansion_of(op, opset) for domain, op in sorted(kinds) if domain == INTERNAL)
    return model


@cache
def expansion_of(op: str, opset: int) -> onnx.FunctionProto:
    """One of our own ops as a function of standard ones, which runtimes run in its place."""
    from onnx import parser

    text = OPS[INTERNAL, op].expansion
    opsets = f'"" : {opset}' + (', "com.microsoft" : 1' if "com.microsoft" in text else "")
    return parser.parse_function(f'<domain: "{INTERNAL}", opset_import: [{opsets}]> {op} {text}')


def write_node(step: Step) -> onnx.NodeProto:
    """Without its origin."""
    node = onnx.NodeProto(name=step.name, op_type=step.op, input=step.inputs, output=step.outputs)
    node.attribute.extend(step.attributes.protos())
    for name, body in step.bodies.items():
        _write_graph(body, node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g)
    if step.domain:
        node.domain = step.domain
    if step.why_opaque:
        node.doc_string = step.why_opaque
    return node


def _write_graph(body: Body, graph: onnx.GraphProto) -> None:
    def described(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_value_info(name, body.declared[name]) for name in names]

    graph.name = body.name
    graph.input.extend(described(body.inputs))
    graph.output.extend(described(body.outputs))
    made = (name for step in body.steps for name in step.outputs)
    graph.value_info.extend(described(name for name in made if name in body.declared and name not in body.outputs))
    for step in body.steps:
        graph.node.append(write_node(step))
        graph.node[-1].MergeFrom(_tags(step.origin))
    for name, stored in body.constants.items():
        if isinstance(stored, np.ndarray):
            graph.initializer.append(numpy_helper.from_array(stored, name))
        elif isinstance(stored, onnx.TensorProto):  # of a Constant node that another exporter wrote
            graph.initializer.append(stored)
            graph.initializer[-1].name = name


@lru_cache(maxsize=16)  # the nodes of one source op come in a run
def _tags(origin: Origin) -> onnx.NodeProto:
    node = onnx.NodeProto()
    helper.set_metadata_props(node, metadata_of(origin))
    return node
