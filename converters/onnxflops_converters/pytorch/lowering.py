"""Translate a traced graph to ONNX with PyTorch's own translations, node by node, so that one failure stays local."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
import onnxscript
import torch
from onnx_ir.passes import common as passes
from torch.onnx._internal.exporter import _constants, _core, _errors, _ir_passes

from onnxflops_converters.common.builder import IR_VERSION, OPSET, plain_attributes
from onnxflops_converters.common.conversion import PYTORCH_DOMAIN
from onnxflops_converters.common.errors import our_fault
from onnxflops_converters.common.origin import Origin
from onnxflops_converters.pytorch.faults import is_our_bug
from onnxflops_converters.pytorch.program import NodeSource, op_name, traced_source
from onnxflops_converters.pytorch.tracing import Traced
from onnxflops_converters.pytorch.translations import onnx_registry
from onnxflops_converters.pytorch.unknown_op import UNKNOWN_OP

_OPS = onnxscript.values.Opset("", OPSET)


@dataclass(frozen=True)
class Lowered:
    model: onnx.ModelProto
    outputs: dict[str, str]  # from ONNX names to the program's
    inner: dict[str, str]  # from ONNX names to fx nodes


def lower(traced: Traced, weightless: Collection[str]) -> Lowered:
    """`weightless` names the stored tensors that become inputs. Those that nothing reads are left out."""
    graph = ir.Graph([], [], nodes=[], name="main")
    model = ir.Model(graph, ir_version=IR_VERSION, producer_name="onnxflops")
    values = _translate(traced.module, graph, model, "", traced.program.layer_classes)
    stored = dict(zip(traced.program.stored, graph.inputs, strict=False))
    fed = dict(zip(traced.inputs, graph.inputs[len(stored) :], strict=True))
    graph.inputs.clear()
    for name, value in fed.items():
        value.name = name
        graph.inputs.append(value)
    for name, value in stored.items():
        value.name = stored_name(name, fed)
        if value.uses() and name in weightless:
            graph.inputs.append(value)
        elif value.uses():
            value.const_value = _constant(traced.program.stored[name])
            graph.register_initializer(value)
    outputs = {f"output.{name}" if name in fed or name in stored else name: name for name in traced.outputs}
    for name, value in zip(outputs, graph.outputs, strict=True):
        value.name = name
    inner = {
        values[node.name].name: node.name
        for node in traced.module.graph.nodes
        if _is_real_valued(node) and values[node.name].producer() is not None
    }
    _finish(model)
    made = {value.name for node in graph for value in node.outputs}
    return Lowered(ir.to_proto(model), outputs, {name: node for name, node in inner.items() if name in made})


def stored_name(name: str, inputs: Collection[str]) -> str:
    return f"self.{name}" if name in inputs else name


def source_of(node: Any) -> NodeSource:
    source = traced_source(node)
    return NodeSource(source.module, source.node or node.name, source.op or op_name(node.target))


def _is_real_valued(node: Any) -> bool:
    value = node.meta.get("val")
    return node.op == "call_function" and isinstance(value, torch.Tensor) and value.is_floating_point()


def _constant(tensor: Any) -> Any:
    tensor = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
    return _core.TorchTensor(torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor)


def _translate(module: Any, graph: Any, model: Any, scope: str, classes: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    functions: dict[str, Any] = {}
    for node in module.graph.nodes:
        if node.op == "placeholder":
            _core._handle_placeholder_node(node, values, graph_like=graph, lower="at_conversion", opset=_OPS)
        elif node.op == "call_function":
            _append(graph, _translate_call(node, values, functions, model), source_of(node).origin(classes))
        elif node.op == "output":
            for result in torch.utils._pytree.tree_leaves(node.args[0]):
                # Each output needs a name of its own, also one that is an input or is returned twice.
                value = values[result.name]
                copy = ir.Node("", "Identity", [value], outputs=[ir.Value(shape=value.shape, type=value.type)])
                source = source_of(result) if result.op == "call_function" else NodeSource("", "output", "output")
                _append(graph, [copy], source.origin(classes))
                graph.outputs.extend(copy.outputs)
        elif isinstance(found := operator.attrgetter(node.target)(module), torch.Tensor):
            constant = ir.node("Constant", [], {"value": _constant(found)}, outputs=[_result(node.name, found)])
            _append(graph, [constant], NodeSource(traced_source(node).module, node.name, "constant").origin(classes))
            values[node.name] = constant.outputs[0]
        else:
            body = ir.Graph((), (), nodes=())
            function = ir.Function(_constants.LOCAL_FUNCTION_DOMAIN, scope + node.name, graph=body, attributes=())
            _translate(found, function, model, f"{function.name}__", classes)
            functions[node.name] = model.functions[function.identifier()] = function
    return values


def _translate_call(node: Any, values: dict[str, Any], functions: dict[str, Any], model: Any) -> list[Any]:
    made: list[Any] = []
    node.meta.setdefault("val", None)
    given = [
        (values[x.name], values[x.name].name) for x in node.all_input_nodes if isinstance(values.get(x.name), ir.Value)
    ]
    try:
        _core._handle_call_function_node_with_lowering(
            model,
            node,
            values,
            graph_like=made,
            constant_farm={},
            registry=onnx_registry(),
            opset=_OPS,
            node_name_to_local_functions=functions,
        )
    except Exception as error:
        # These two say that there is no translation, or none for these arguments.
        is_refusal = isinstance(error, _errors.DispatchError | _errors.GraphConstructionError)
        made = [_opaque(node, values)]
        if not is_refusal or is_our_bug(error.__cause__):
            made[
                0
            ].doc_string = f"{source_of(node).op} in '{source_of(node).layer}' was not converted: {our_fault(error)}."
    if isinstance(result := values[node.name], ir.Value):
        # The colon keeps it apart from the names of inputs, outputs and weights.
        result.name = f"{source_of(node).layer}:{node.name}"
    for value, name in given:  # a translation that returns its argument renames it
        value.name = name
    return made


def _opaque(node: Any, values: dict[str, Any]) -> Any:
    operands = [
        values[x.name]
        for x in torch.utils._pytree.tree_leaves((node.args, node.kwargs))
        if isinstance(x, torch.fx.Node) and x.name in values
    ]
    result = node.meta["val"]
    several = isinstance(result, list | tuple)
    outputs = [_result(f"{node.name}__{index}", item) for index, item in enumerate(result if several else [result])]
    values[node.name] = outputs if several else outputs[0]
    if node.target is UNKNOWN_OP:
        return ir.Node(PYTORCH_DOMAIN, source_of(node).op, operands, outputs=outputs)
    names = (
        [argument.name for argument in node.target._schema.arguments]
        if isinstance(node.target, torch._ops.OpOverload)
        else []
    )
    arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
    plain = plain_attributes(arguments)
    return ir.Node(
        PYTORCH_DOMAIN, op_name(node.target), operands, ir.convenience.convert_attributes(plain), outputs=outputs
    )


def _result(name: str, described: Any) -> Any:
    value = _core._tensors.SymbolicTensor(_OPS, name=name)
    _core._set_shape_type(value, described, complex_to_float=True)
    return value


def _append(graph: Any, nodes: Sequence[Any], origin: Origin) -> None:
    for node in nodes:
        inside = [x for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH for x in a.value.all_nodes()]
        for part in (node, *inside):
            part.name = f"{origin.node}/{part.op_type}"
            part.metadata_props.clear()  # the exporter's own hold stack traces, with the user's paths
            part.metadata_props.update(origin.metadata())
    graph.extend(nodes)


def _finish(model: Any) -> None:
    """The translations are written for an older opset, and some of them are functions."""
    _ir_passes.add_opset_imports(model)
    passes.InlinePass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    passes.NameFixPass()(model)
    onnxscript.version_converter.convert_version(model, OPSET)
