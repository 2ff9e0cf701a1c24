"""Build an fx graph from the JSON of a .pt2 file, out of ops that can only compute."""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import (
    OpOverload,
    has_any_kernel,
    higher_order_op,
    native_schema,
    register_quantized_decomposed,
    serialized_enum,
    tree_flatten,
    tree_leaves,
)
from onnxflops_converters.pytorch.size_expressions import from_sympy
from onnxflops_converters.pytorch.tensors import dtype_name
from onnxflops_converters.pytorch.unknown_op import UNKNOWN_OP

register_quantized_decomposed()
_NAMESPACES = ("aten", "prims", "quantized_decomposed")
# An op that takes any other string, such as a file's name, may do more than compute.
_TEXT_ARGUMENTS = {
    *("UPLO", "activation", "approximate", "assert_msg", "driver", "equation", "indexing", "interpolation", "mode"),
    *("norm", "ord", "p", "pad_mode", "padding", "padding_side", "reduce", "rounding_mode", "side"),
}
_SIZE_OPERATORS = "add and_ eq floordiv ge gt le lshift lt mod mul ne neg or_ pos pow rshift sub truediv"
_CONTROL_FLOW = "cond map_impl scan while_loop wrap_with_autocast wrap_with_set_grad_enabled"
_FUNCTIONS = {
    **{f"_operator.{name}": getattr(operator, name) for name in _SIZE_OPERATORS.split()},
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "trunc")},
    **{f"torch.sym_{name}": getattr(torch, f"sym_{name}") for name in ("float", "int", "ite", "max", "min", "not")},
    "torch._sym_sqrt": torch.sym_sqrt,
    **{f"torch.ops.higher_order.{name}": higher_order_op(name) for name in _CONTROL_FLOW.split()},
}
_LITERALS: dict[str, Callable[[Any], Any]] = {
    "as_int": int,
    "as_float": float,
    "as_bool": bool,
    "as_string": str,
    "as_none": lambda _: None,
    "as_complex": lambda parts: complex(float(parts["real"]), float(parts["imag"])),
    "as_device": lambda _: torch.device("cpu"),
    "as_scalar_type": serialized_enum("DTYPE").__getitem__,
    "as_layout": serialized_enum("LAYOUT").__getitem__,
    "as_memory_format": serialized_enum("MEMORY_FORMAT").__getitem__,
}
_LISTS = {f"as_{kind}s": f"as_{kind}" for kind in ("int", "float", "bool", "string", "tensor")}
_LISTS |= {"as_int_lists": "as_ints", "as_float_lists": "as_floats", "as_nested_tensors": "as_tensors"}
_UNIONS = ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor")


class NotPlainError(Exception):
    """The file holds more than tensors and ops on them. The message says what."""


def only_entry(union: Mapping[str, Any]) -> tuple[str, Any]:
    (entry,) = union.items()
    return entry


def dtype_of(meta: Mapping[str, Any]) -> Any:
    return serialized_enum("DTYPE")[meta["dtype"]]


def shape_of(meta: Mapping[str, Any]) -> tuple[int | str, ...]:
    return tuple(int(size["as_int"]) if "as_int" in size else _symbol(size["as_expr"]) for size in meta["sizes"])


def _symbol(expression: Mapping[str, Any]) -> int | str:
    text = from_sympy(expression["expr_str"])
    if text is None:
        raise NotPlainError("a size that is not plain arithmetic")
    return int(text) if text.isdigit() else text


def literal(argument: Mapping[str, Any]) -> Any:
    kind, value = only_entry(argument)
    if kind not in _LITERALS:
        raise NotPlainError(f"an argument of the kind '{kind}'")
    return _LITERALS[kind](value)


def build_graph(stored: Mapping[str, Any]) -> Any:
    """A module with the `graph`, and its subgraphs as submodules. It is no GraphModule, which would be compiled."""
    return _GraphReader(stored).holder


class _GraphReader:
    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.holder = torch.nn.Module()
        self._graph = self.holder.graph = torch.fx.Graph()
        self._described = stored["tensor_values"]
        self._values: dict[str, Any] = {}
        for index, argument in enumerate(stored["inputs"]):
            self._bind(argument, self._graph.placeholder(f"operand_{index}"))
        for node in stored["nodes"]:
            self._add(node)
        results = [self._argument(result) for result in stored["outputs"]]
        self._graph.output(results[0] if stored.get("is_single_tensor_return") else tuple(results))

    def _add(self, stored: Mapping[str, Any]) -> None:
        args, kwargs = [], {}
        for item in stored["inputs"]:
            if item.get("kind") == 1 or not item["name"] or stored["target"] in _FUNCTIONS:
                args.append(self._argument(item["arg"]))
            else:
                kwargs[item["name"]] = self._argument(item["arg"])
        outputs = stored["outputs"]
        is_single = len(outputs) == 1 and stored.get("is_hop_single_tensor_return") is not False
        target = _allowed(stored["target"]) or self._stand_in(stored)
        node = self._graph.create_node("call_function", target, tuple(args), kwargs, stored.get("name"))
        node.meta["nn_module_stack"] = {"": _innermost_module(stored["metadata"].get("nn_module_stack", ""))}
        if is_single:
            self._bind(outputs[0], node)
        else:
            self._bind_each(outputs, node)

    def _stand_in(self, stored: Mapping[str, Any]) -> Callable[..., Any]:
        outputs = [only_entry(output) for output in stored["outputs"]]
        if not outputs or any(kind not in ("as_tensor", "as_tensors") for kind, _ in outputs):
            raise NotPlainError(f"the custom op {stored['target']}, which works by side effects")
        names = [value["name"] if kind == "as_tensor" else [x["name"] for x in value] for kind, value in outputs]
        flat, layout = tree_flatten(names[0] if len(names) == 1 else names)
        described = [self._described[name] for name in flat]
        results = json.dumps([(shape_of(meta), dtype_name(dtype_of(meta))) for meta in described])

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            operands = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
            return layout.unflatten(UNKNOWN_OP(operands, stand_in.__name__, results))

        stand_in.__name__ = stored["target"].removeprefix("torch.ops.")
        return stand_in

    def _bind(self, result: Mapping[str, Any], node: Any) -> None:
        kind, value = only_entry(result)
        if kind in ("as_tensor", "as_name"):
            self._values[value["name"] if kind == "as_tensor" else value] = node
        elif kind in _UNIONS:
            self._bind(value, node)
        elif isinstance(value, list):
            self._bind_each(_items(kind, value), node)

    def _bind_each(self, results: Sequence[Mapping[str, Any]], node: Any) -> None:
        for index, result in enumerate(results):
            if "as_none" not in result:
                self._bind(result, self._graph.call_function(operator.getitem, (node, index)))

    def _argument(self, argument: Mapping[str, Any]) -> Any:
        kind, value = only_entry(argument)
        if kind in ("as_tensor", "as_name"):
            return self._values[value["name"] if kind == "as_tensor" else value]
        if kind in _UNIONS:
            return self._argument(value)
        if isinstance(value, list):
            return [self._argument(item) for item in _items(kind, value)]
        if kind == "as_graph":
            name = f"subgraph_{len(self._graph.nodes)}"
            self.holder.add_module(name, build_graph(value["graph"]))
            return self._graph.create_node("get_attr", name)
        return literal(argument)


def _items(kind: str, values: list[Any]) -> list[Any]:
    return [{_LISTS[kind]: value} for value in values] if kind in _LISTS else values


def _allowed(target: str) -> Any:
    """The function that `target` names, or None for a custom op."""
    if target in _FUNCTIONS:
        return _FUNCTIONS[target]
    if match := re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", target, re.ASCII):
        namespace, name, overload = match.groups()
        if namespace not in _NAMESPACES:
            return None
        op = getattr(getattr(getattr(torch.ops, namespace), name, None), overload, None)
        if isinstance(op, OpOverload) and _only_computes(op):
            return op
    raise NotPlainError(f"a call to {target}")


def _only_computes(op: Any) -> bool:
    """The `aten` namespace also has TorchScript's built-ins, which have no kernel in the dispatcher."""
    texts = {argument.name for argument in native_schema(op).arguments if "str" in str(argument.type)}
    return texts <= _TEXT_ARGUMENTS and (has_any_kernel(op.name()) or op.name().startswith("aten::sym_"))


def _innermost_module(stack: str) -> tuple[str, str]:
    """Its path and class, from `key,path,class;key,path,class`, where a path may hold commas inside brackets."""
    fields = re.split(r",(?![^(\[]*[)\]])", stack.rpartition(";")[2])
    return (fields[1], fields[2]) if len(fields) == 3 else ("", "")
