"""The translations of PyTorch's own ONNX exporter, for the ops that have none here. Importing them takes seconds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir
import onnxscript
import torch
from onnx_ir.passes import common as passes
from onnxscript import version_converter

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.internals import exporter_module, tree_map_only
from onnxflops_ir.writing import IR_VERSION

_core, _errors, _ir_passes, _registration = map(exporter_module, ("core", "errors", "ir_passes", "registration"))
_OPS = onnxscript.values.Opset("", 18)  # as the translations are written


@cache
def _registry() -> Any:
    return _registration.ONNXRegistry.from_torchlib()


def exported(
    func: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: Sequence[Any], results: Any
) -> onnx.GraphProto:
    """The graph of one call on meta tensors. `inputs` are the tensors among its arguments."""
    if not _registry().is_registered(func):
        raise UnsupportedError
    traced, graph = torch.fx.Graph(), ir.Graph([], [], nodes=[], name="op", opset_imports={"": 18})
    model, values = ir.Model(graph, ir_version=IR_VERSION), dict[str, Any]()
    placeholders = {}
    for index, tensor in enumerate(inputs):
        placeholders[id(tensor)] = node = traced.placeholder(f"operand_{index}")
        node.meta["val"] = tensor
        _core._handle_placeholder_node(node, values, graph_like=graph, lower="at_conversion", opset=_OPS)
    arguments, keywords = tree_map_only(torch.Tensor, lambda x: placeholders[id(x)], (tuple(args), kwargs))
    node = traced.call_function(func, arguments, keywords)
    node.meta["val"] = results
    try:
        _core._handle_call_function_node_with_lowering(
            model,
            node,
            values,
            graph_like=graph,
            constant_farm={},
            registry=_registry(),
            opset=_OPS,
            node_name_to_local_functions={},
        )
    except (_errors.DispatchError, _errors.GraphConstructionError):  # it has none for these arguments
        raise UnsupportedError from None
    made = values[node.name]
    for value in made if isinstance(made, list | tuple) else [made]:
        graph.append(copy := ir.node("Identity", [value]))
        graph.outputs.extend(copy.outputs)
    _ir_passes.add_opset_imports(model)
    for step in (passes.InlinePass(), passes.RemoveUnusedOpsetsPass(), passes.NameFixPass()):
        step(model)
    version_converter.convert_version(model, 21)
    proto: onnx.GraphProto = ir.to_proto(model).graph
    return proto
