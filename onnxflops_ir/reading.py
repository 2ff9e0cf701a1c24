"""Read ONNX's protobuf into steps, checked for cycles and dangling inputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import PureWindowsPath

import onnx

from onnxflops_ir.attributes import NO_ATTRIBUTES, Attributes
from onnxflops_ir.errors import ModelError
from onnxflops_ir.file_origins import origin_of
from onnxflops_ir.graph import INTERNAL
from onnxflops_ir.limits import MOST_NESTING
from onnxflops_ir.program import Body, Step, Stored, check_size, in_execution_order

_GRAPH = onnx.AttributeProto.GRAPH


def read_model(model: onnx.ModelProto, outputs: Sequence[str] = ()) -> Body:
    """`outputs` names tensors or nodes at which the graph ends, in place of its own outputs."""
    graph, opsets = model.graph, _opsets(model.opset_import) or {"": 1}
    main = Reader(model.functions).graph(graph, opsets, 0, [_tensor_named(graph, name) for name in outputs])
    if main.captures:
        raise _dangling(main.captures[0], main)
    if not main.outputs:
        raise ModelError("The graph has no outputs, so nothing in it would run. Export the model again.")
    return main


def name_nodes(graph: onnx.GraphProto) -> None:
    """Give nameless nodes the names that they have in a report."""
    for node in graph.node:
        node.name = _name_of(node)
        for graph_inside in subgraphs(node):
            name_nodes(graph_inside)


def first_output(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == _GRAPH]


def _name_of(node: onnx.NodeProto) -> str:
    return node.name or f"{node.op_type}_{first_output(node)}"


def _tensor_named(graph: onnx.GraphProto, name: str) -> str:
    for node in graph.node:
        if name in node.output or (name == node.name and node.output):
            return name if name in node.output else str(node.output[0])
    listed = ", ".join(item.name for item in graph.output)
    raise ModelError(f"The graph has no tensor or node '{name}'. Its outputs are: {listed}.")


class Reader:
    def __init__(self, functions: Iterable[onnx.FunctionProto] = ()) -> None:
        self._functions = {(function.domain, function.name, function.overload): function for function in functions}
        self._instances: dict[tuple[object, ...], Body] = {}
        self._attributes: dict[Hashable, Attributes] = {}

    def graph(self, graph: onnx.GraphProto, opsets: Mapping[str, int], depth: int, ends: Sequence[str] = ()) -> Body:
        constants: dict[str, Stored] = {tensor.name: _checked(tensor) for tensor in graph.initializer}
        constants |= {sparse.values.name: _checked(sparse) for sparse in graph.sparse_initializer}
        inputs = tuple(item.name for item in graph.input if item.name not in constants)
        declared = {item.name: item.type for item in (*graph.value_info, *graph.output, *graph.input)}
        outputs = tuple(ends or [item.name for item in graph.output])
        return Body(graph.name, inputs, outputs, constants, self._steps(graph.node, constants, opsets, depth), declared)

    def _steps(
        self, nodes: Sequence[onnx.NodeProto], constants: dict[str, Stored], opsets: Mapping[str, int], depth: int
    ) -> list[Step]:
        """A Constant node becomes one of the `constants`."""
        if depth > MOST_NESTING:
            raise ModelError(
                f"Subgraphs or functions are nested more than {MOST_NESTING} deep, or a function calls itself. "
                "Export the model with its functions inlined."
            )
        check_size(len(nodes))
        steps = [self.step(node, constants, opsets, depth) for node in nodes]
        return in_execution_order([step for step in steps if step])

    def step(
        self, node: onnx.NodeProto, constants: dict[str, Stored], opsets: Mapping[str, int], depth: int
    ) -> Step | None:
        op, domain, name, inputs, outputs = node.op_type, node.domain, node.name, node.input[:], node.output[:]
        try:
            "".join([op, domain, name, *inputs, *outputs])
        except TypeError:  # protobuf gives bytes for what is not UTF-8
            raise ModelError(
                "A name in the graph is not valid text, so the file is corrupt. Export the model again."
            ) from None
        domain, name = "" if domain == "ai.onnx" else domain, name or _name_of(node)
        attributes, bodies = NO_ATTRIBUTES, {}
        if protos := node.attribute:
            if op == "Constant" and not domain and outputs:
                constants[outputs[0]] = _checked(_constant_of(protos[0]))
                return None
            bodies = {item.name: self.graph(item.g, opsets, depth + 1) for item in protos if item.type == _GRAPH}
            plain = [item for item in protos if item.type != _GRAPH]
            if (key := tuple([item.SerializeToString() for item in plain])) not in self._attributes:
                self._attributes[key] = Attributes.read(plain, key)
            attributes = self._attributes[key]
        function = self._call(node, opsets, depth) if self._functions else None
        origin, why = origin_of(node, name, inputs, constants), str(node.doc_string) if domain else ""
        return Step(name, op, domain, inputs, outputs, attributes, origin, opsets.get(domain, 1), bodies, function, why)

    def _call(self, node: onnx.NodeProto, opsets: Mapping[str, int], depth: int) -> Body | None:
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function is None or node.domain == INTERNAL:  # ours have records
            return None
        key = (node.domain, node.op_type, node.overload, *(a.SerializeToString() for a in node.attribute))
        if key not in self._instances:
            given = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
            nodes = [_with_attributes(inner, given) for inner in function.node]
            constants: dict[str, Stored] = {}
            steps = self._steps(nodes, constants, {**opsets, **_opsets(function.opset_import)}, depth + 1)
            body = Body(function.name, tuple(function.input), tuple(function.output), constants, steps, {})
            if body.captures:
                raise _dangling(body.captures[0], body)
            self._instances[key] = body
        return self._instances[key]


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if item.domain == "ai.onnx" else item.domain: item.version for item in imports}


def _with_attributes(node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """A function's node, with references to the call's attributes filled in."""
    filled = onnx.NodeProto()
    filled.CopyFrom(node)
    del filled.attribute[:]
    for attribute in node.attribute:
        source = given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is None:
            continue
        copy = filled.attribute.add()
        copy.CopyFrom(source)
        copy.name = attribute.name
        if source is attribute and copy.type == copy.GRAPH:
            del copy.g.node[:]
            copy.g.node.extend(_with_attributes(inner, given) for inner in attribute.g.node)
    return filled


def _constant_of(attribute: onnx.AttributeProto) -> onnx.TensorProto | onnx.SparseTensorProto:
    if attribute.name == "value":
        return attribute.t
    if attribute.name == "sparse_value":
        return attribute.sparse_tensor
    kinds = {"float": onnx.TensorProto.FLOAT, "int": onnx.TensorProto.INT64, "string": onnx.TensorProto.STRING}
    try:
        value = onnx.helper.get_attribute_value(attribute)
        kind = kinds[attribute.name.removeprefix("value_").removesuffix("s")]
        values, dims = (value, [len(value)]) if isinstance(value, list) else ([value], [])
        return onnx.helper.make_tensor("", kind, dims, values)
    except (KeyError, TypeError, ValueError):
        raise ModelError(f"A Constant node has the invalid value '{attribute.name}'. Export the model again.") from None


def _checked(stored: onnx.TensorProto | onnx.SparseTensorProto) -> Stored:
    if min(stored.dims[:] or [0]) < 0:
        raise ModelError("A stored tensor has a negative size, so the file is corrupt. Export the model again.")
    for tensor in [stored] if isinstance(stored, onnx.TensorProto) else [stored.values, stored.indices]:
        for entry in tensor.external_data or ():
            if entry.key == "location":
                check_location(str(entry.value))
    return stored


def check_location(location: str) -> None:
    parts = PureWindowsPath(location)  # takes both kinds of slash
    if parts.anchor or ".." in parts.parts or "\0" in location:
        raise outside_error(location)


def outside_error(location: str) -> ModelError:
    return ModelError(
        f"The model's external data, '{location}', lies outside the model's folder. "
        "Save the model again with its data beside it."
    )


def _dangling(name: str, body: Body) -> ModelError:
    reader = next((f"Node '{step.name}' reads" for step in body.steps if name in step.needs), "The graph returns")
    return ModelError(f"{reader} '{name}', which nothing produces: a dangling input. Export the model again.")
