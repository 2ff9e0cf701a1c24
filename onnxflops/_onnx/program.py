"""A model's graphs and functions as plain, ordered Python objects, checked for cycles and dangling inputs."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import INTERNAL, Origin
from onnxflops._ir.limits import MOST_NESTING, MOST_NODES
from onnxflops._onnx.load import OnnxModel, check_location
from onnxflops._onnx.origins import origin_of

Stored = onnx.TensorProto | onnx.SparseTensorProto


@dataclass(eq=False, slots=True)
class Step:
    """One node of a graph, before its shapes are known."""

    proto: onnx.NodeProto
    name: str
    op: str
    domain: str
    opset: int
    origin: Origin
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    bodies: dict[str, Body]  # subgraphs, by attribute
    function: Body | None  # of a call to one of the model's functions
    needs: tuple[str, ...]  # the inputs, and what the subgraphs capture


@dataclass(eq=False)
class Body:
    """A graph, a subgraph or a function. `steps` holds only what the outputs need, in execution order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Stored]
    steps: list[Step]
    captures: tuple[str, ...]
    declared: dict[str, onnx.TypeProto]
    size: int  # in nodes, with subgraphs and functions spelled out

    def steps_for(self, outputs: Iterable[str]) -> list[Step]:
        return _needed(self.steps, outputs)

    def walk(self) -> Iterator[Body]:
        """This body and all those inside it, a function once for each set of attributes that it is called with."""
        pending, seen = [self], {self}
        while pending:
            yield (body := pending.pop())
            for step in body.steps:
                inner = [b for b in (*step.bodies.values(), step.function) if b is not None and b not in seen]
                seen.update(inner)
                pending.extend(inner)


def compile_model(model: OnnxModel, outputs: Sequence[str] = ()) -> Body:
    """`outputs` names tensors or nodes at which the graph ends, in place of its own outputs."""
    graph, opsets = model.proto.graph, _opsets(model.proto.opset_import) or {"": 1}
    main = _Compiler(model.proto.functions).graph(graph, opsets, 0, [_tensor_named(graph, name) for name in outputs])
    if main.captures:
        raise _dangling(main.captures[0], main)
    if not main.outputs:
        raise ModelError("The graph has no outputs, so nothing in it would run. Export the model again.")
    return main


def name_nodes(graph: onnx.GraphProto) -> None:
    """Give nameless nodes the names that they have in a report."""
    for node in graph.node:
        node.name = _name_of(node)
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                name_nodes(attribute.g)


def first_output(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")


def _name_of(node: onnx.NodeProto) -> str:
    return node.name or f"{node.op_type}_{first_output(node)}"


def _tensor_named(graph: onnx.GraphProto, name: str) -> str:
    for node in graph.node:
        if name in node.output or (name == node.name and node.output):
            return name if name in node.output else str(node.output[0])
    listed = ", ".join(item.name for item in graph.output)
    raise ModelError(f"The graph has no tensor or node '{name}'. Its outputs are: {listed}.")


class _Compiler:
    def __init__(self, functions: Iterable[onnx.FunctionProto]) -> None:
        self._functions = {(function.domain, function.name, function.overload): function for function in functions}
        self._instances: dict[tuple[object, ...], Body] = {}
        self._outer = ""

    def graph(self, graph: onnx.GraphProto, opsets: Mapping[str, int], depth: int, ends: Sequence[str] = ()) -> Body:
        constants: dict[str, Stored] = {tensor.name: tensor for tensor in graph.initializer}
        constants |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}
        inputs = [item.name for item in graph.input if item.name not in constants]
        declared = {item.name: item.type for item in (*graph.value_info, *graph.output, *graph.input)}
        outputs = ends or [item.name for item in graph.output]
        return self._body(graph.node, inputs, outputs, constants, declared, opsets, depth)

    def _body(
        self,
        nodes: Sequence[onnx.NodeProto],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: dict[str, Stored],
        declared: dict[str, onnx.TypeProto],
        opsets: Mapping[str, int],
        depth: int,
    ) -> Body:
        if depth > MOST_NESTING:
            raise ModelError(
                f"Subgraphs or functions are nested more than {MOST_NESTING} deep, or a function calls itself. "
                "Export the model with its functions inlined."
            )
        _check_size(len(nodes))
        steps = []
        for node in nodes:
            if node.op_type == "Constant" and node.domain in ("", "ai.onnx") and node.attribute and node.output:
                constants[node.output[0]] = _constant_of(node.attribute[0])
            else:
                steps.append(self._step(node, constants, opsets, depth))
        for stored in constants.values():
            _check_stored(stored)
        steps = _needed(_in_order(steps), outputs)
        size = sum(1 + sum(body.size for body in (*s.bodies.values(), s.function) if body) for s in steps)
        _check_size(size)
        defined = {"", *inputs, *constants, *(name for step in steps for name in step.outputs)}
        used = dict.fromkeys([*(name for step in steps for name in step.needs), *outputs])
        captures = tuple(name for name in used if name not in defined)
        return Body(tuple(inputs), tuple(outputs), constants, steps, captures, declared, size)

    def _step(
        self, node: onnx.NodeProto, constants: Mapping[str, Stored], opsets: Mapping[str, int], depth: int
    ) -> Step:
        domain = "" if node.domain == "ai.onnx" else node.domain
        op, inputs, outputs = node.op_type, tuple(node.input), tuple(node.output)
        if not all(isinstance(text, str) for text in (node.name, domain, op, *inputs, *outputs)):
            raise ModelError("A name in the graph is not valid text, so the file is corrupt. Export the model again.")
        name = _name_of(node)
        if depth == 0:
            self._outer = first_output(node)
        bodies = {a.name: self.graph(a.g, opsets, depth + 1) for a in node.attribute if a.type == a.GRAPH}
        needs = inputs + tuple(captured for body in bodies.values() for captured in body.captures)
        function = self._call(node, opsets, depth) if self._functions else None
        origin = origin_of(node, name, constants, self._outer)
        return Step(node, name, op, domain, opsets.get(domain, 1), origin, inputs, outputs, bodies, function, needs)

    def _call(self, node: onnx.NodeProto, opsets: Mapping[str, int], depth: int) -> Body | None:
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function is None or node.domain == INTERNAL:  # ours have records
            return None
        key = (node.domain, node.op_type, node.overload, *(a.SerializeToString() for a in node.attribute))
        if key not in self._instances:
            given = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
            nodes = [_with_attributes(inner, given) for inner in function.node]
            inner_opsets = {**opsets, **_opsets(function.opset_import)}
            body = self._body(nodes, function.input, function.output, {}, {}, inner_opsets, depth + 1)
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


def _constant_of(attribute: onnx.AttributeProto) -> Stored:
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


def _check_stored(stored: Stored) -> None:
    if min(stored.dims, default=0) < 0:
        raise ModelError("A stored tensor has a negative size, so the file is corrupt. Export the model again.")
    for tensor in [stored] if isinstance(stored, onnx.TensorProto) else [stored.values, stored.indices]:
        for entry in tensor.external_data:
            if entry.key == "location":
                check_location(str(entry.value))


def _check_size(nodes: int) -> None:
    if nodes > MOST_NODES:
        raise ModelError(f"The graph has more than {MOST_NODES:,} nodes, the limit. Count its parts separately.")


def _in_order(steps: list[Step]) -> list[Step]:
    """Sorted topologically, keeping the file's order wherever that is valid."""
    producers = {name: index for index, step in enumerate(steps) for name in step.outputs if name}
    waits_for = [{producers[name] for name in step.needs if name in producers} for step in steps]
    if all(max(earlier, default=-1) < index for index, earlier in enumerate(waits_for)):
        return steps
    readers = defaultdict(list)
    for index, earlier in enumerate(waits_for):
        for producer in earlier:
            readers[producer].append(index)
    ready = [index for index, earlier in enumerate(waits_for) if not earlier]
    ordered = []
    while ready:
        ordered.append(steps[done := heapq.heappop(ready)])
        for reader in readers[done]:
            waits_for[reader].discard(done)
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(steps):
        stuck = next(step for step, earlier in zip(steps, waits_for, strict=True) if earlier)
        raise ModelError(f"The graph has a cycle at or before node '{stuck.name}'. Export the model again.")
    return ordered


def _needed(steps: Sequence[Step], outputs: Iterable[str]) -> list[Step]:
    wanted = set(outputs)
    kept = []
    for step in reversed(steps):
        if any(name and name in wanted for name in step.outputs):
            wanted.update(step.needs)
            kept.append(step)
    return kept[::-1]


def _dangling(name: str, body: Body) -> ModelError:
    reader = next((f"Node '{step.name}' reads" for step in body.steps if name in step.needs), "The graph returns")
    return ModelError(f"{reader} '{name}', which nothing produces: a dangling input. Export the model again.")
