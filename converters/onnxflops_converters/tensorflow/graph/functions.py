"""Read a GraphDef's nodes as ops, with calls inlined and the functions of loops and branches attached."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

from tensorflow.core.framework.attr_value_pb2 import AttrValue

from onnxflops_converters.common.limits import check_weight
from onnxflops_converters.tensorflow.graph import layers
from onnxflops_converters.tensorflow.graph.ops import (
    LAYER_ATTRIBUTE,
    LAYER_CLASS_ATTRIBUTE,
    FunctionBody,
    TfOp,
    ancestors,
    argument_types,
    in_running_order,
    node_of,
    tensor_name,
)
from onnxflops_converters.tensorflow.internals import op_def_registry
from onnxflops_ir.errors import ModelError
from onnxflops_ir.program import check_size

_CALL_TYPES = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_BODY_ATTRIBUTES = {
    "While": ("cond", "body"),
    "If": ("else_branch", "then_branch"),
    "Case": ("branches",),
}
_DEEPEST_NESTING = 64
_NO_CALLER = TfOp("", "NoOp", [])


def read_ops(graph_def: Any) -> dict[str, TfOp]:
    ops = {node.name: _read_op(node, "", tensor_name, _NO_CALLER) for node in graph_def.node}
    if len(ops) < len(graph_def.node):
        raise ModelError("The graph has two nodes of the same name. Export the model again.")
    _check_size(graph_def)
    return ops


def _check_size(graph_def: Any) -> None:
    """Before anything is inlined or allocated: a small file can describe a huge graph, or a huge constant."""
    functions = {function.signature.name: function.node_def for function in graph_def.library.function}
    sizes: dict[str, int] = {}

    def size_of(nodes: Any, depth: int) -> int:
        if depth > _DEEPEST_NESTING:
            raise ModelError(
                f"The graph's functions are recursive, or nest deeper than {_DEEPEST_NESTING}. Export it with loops."
            )
        size = len(nodes)
        for node in nodes:
            if node.op == "Const" and not (tensor := node.attr["value"].tensor).tensor_content:
                check_weight(node.name, (dim.size for dim in tensor.tensor_shape.dim))
            for name in functions.keys() & _names_called(node.op, node.attr) if functions else ():
                if name not in sizes:
                    sizes[name] = size_of(functions[name], depth + 1)
                size += sizes[name]
        return size

    check_size(size_of(graph_def.node, 0))


def _names_called(op_type: str, attr: Any) -> list[str]:
    return [op_type, *(name for value in attr.values() for name in _functions_in(value))]


def _read_op(node: Any, prefix: str, resolve: Callable[[str], str], caller: TfOp) -> TfOp:
    attr = dict(node.attr)
    return TfOp(
        name=prefix + node.name,
        type=node.op,
        inputs=[prefix + resolve(name) for name in node.input if not name.startswith("^")],
        after=[prefix + name[1:] for name in node.input if name.startswith("^")],
        attr=attr,
        scope=layers.scope_of(node.name, caller.scope),
        layer=attr[LAYER_ATTRIBUTE].s.decode() if LAYER_ATTRIBUTE in attr else caller.layer,
        layer_class=attr[LAYER_CLASS_ATTRIBUTE].s.decode() if LAYER_CLASS_ATTRIBUTE in attr else caller.layer_class,
        phase=caller.phase,
        is_compiled=caller.is_compiled,
    )


class Library:
    def __init__(self, library: Any) -> None:
        self._functions = {function.signature.name: function for function in library.function}

    def expand(self, ops: Iterable[TfOp]) -> Iterator[TfOp]:
        """Inline calls. A call's own name goes to an IdentityN of its results."""
        for op in ops:
            if op.type in _CALL_TYPES or op.type in self._functions:
                yield from self._inlined(op)
            elif keys := _BODY_ATTRIBUTES.get(op.type.removeprefix("Stateless")):
                names = [name for key in keys for name in _functions_in(op.attr[key])]
                bodies = [self._instantiate(name, op, f"{op.name}/_{i}/")[0] for i, name in enumerate(names)]
                yield replace(op, bodies=tuple(bodies))
            else:
                yield op

    def needed_by(self, ops: Iterable[TfOp]) -> list[Any]:
        """The FunctionDefs that these ops can reach."""
        found: dict[str, Any] = {}
        pending = [name for op in ops for name in _names_called(op.type, op.attr)]
        while pending:
            if (name := pending.pop()) in self._functions and name not in found:
                found[name] = self._functions[name]
                pending += (inner for node in found[name].node_def for inner in _names_called(node.op, node.attr))
        return list(found.values())

    def _inlined(self, call: TfOp) -> Iterator[TfOp]:
        function = call.attr["f"].func.name if call.type in _CALL_TYPES else call.type
        body, effects = self._instantiate(function, call, f"{call.name}/_call/")
        signature = self._functions[function].signature
        takes, gives = (argument_types(signature, x, call.attr) for x in (signature.input_arg, signature.output_arg))
        if not len(call.inputs) == len(body.parameters) == len(takes):
            raise ModelError(f"Node '{call.name}' does not fit the function that it calls. Export it again.")
        for parameter, tensor, dtype in zip(body.parameters, call.inputs, takes, strict=True):
            yield TfOp(node_of(parameter), "Identity", [tensor], call.after, {"T": AttrValue(type=dtype)})
        yield from body.ops
        types = {"T": AttrValue(list=AttrValue.ListValue(type=gives))} if body.results else {}
        yield TfOp(call.name, "IdentityN" if body.results else "NoOp", body.results, [*effects, *call.after], types)

    def _instantiate(self, name: str, caller: TfOp, prefix: str) -> tuple[FunctionBody, list[str]]:
        """A function's body, and its nodes that run for their effect."""
        if name not in self._functions:
            raise ModelError(f"Node '{caller.name}' calls '{name}', which the graph lacks. Export it again.")
        function = self._functions[name]
        nodes = {node.name: node for node in function.node_def}
        if any("_XlaMustCompile" in attr and attr["_XlaMustCompile"].b for attr in (caller.attr, function.attr)):
            caller = replace(caller, is_compiled=True)

        def resolve(reference: str) -> str:
            if ":" not in reference:
                return f"{reference}:0"
            node, output, index = reference.split(":")
            return f"{node}:{self._first_port(nodes.get(node), output) + int(index)}"

        parameters = [f"{prefix}{argument.name}:0" for argument in function.signature.input_arg]
        results = [prefix + resolve(function.ret[argument.name]) for argument in function.signature.output_arg]
        effects = [prefix + node for node in sorted(function.control_ret.values())]
        ops = {prefix + name: _read_op(node, prefix, resolve, caller) for name, node in nodes.items()}
        stubs = {node_of(parameter): TfOp(node_of(parameter), "Placeholder", []) for parameter in parameters}
        needed = ancestors(stubs | ops, [*map(node_of, results), *effects])
        expanded = self.expand(op for op in needed.values() if op.name not in stubs)
        return FunctionBody(in_running_order(expanded), parameters, results), effects

    def _first_port(self, node: Any, output: str) -> int:
        """Functions name a node's outputs, where graphs number them."""
        if node is None:
            return 0
        signature = self._functions[node.op].signature if node.op in self._functions else op_def_registry.get(node.op)
        earlier = list(takewhile(lambda argument: argument.name != output, signature.output_arg)) if signature else []
        return len(argument_types(signature, earlier, node.attr)) if earlier else 0


def _functions_in(value: Any) -> list[str]:
    return [value.func.name] if value.HasField("func") else [function.name for function in value.list.func]
