"""A light form of TensorFlow's graphs, and walks over it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from onnxflops_ir.errors import ModelError
from onnxflops_ir.origin import Phase

LAYER_ATTRIBUTE = "_onnxflops_layer"  # set while tracing a Keras model, where the layer is known for certain
LAYER_CLASS_ATTRIBUTE = "_onnxflops_layer_class"
MISSING_CLASS_ATTRIBUTE = "_onnxflops_class"  # marks the op that stands for a Keras layer whose class is missing
MISSING_CONFIG_ATTRIBUTE = "_onnxflops_config"
VARIABLE_TYPES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
BACK_EDGE_TYPES = frozenset({"NextIteration", "RefNextIteration"})
IDENTITY_TYPES = frozenset({"Identity", "IdentityN"})


@dataclass(eq=False)
class TfOp:
    name: str
    type: str
    inputs: list[str]  # tensors, always as "node:port"
    after: list[str] = field(default_factory=list)  # nodes that must run first
    attr: Mapping[str, Any] = field(default_factory=dict)
    scope: tuple[str, ...] = ()
    layer: str | None = None
    layer_class: str = ""
    phase: Phase = "forward"
    is_compiled: bool = False  # it comes from inside a function that XLA compiles
    is_helper: bool = False  # its nodes are free: they only express a function that is priced without them
    bodies: tuple[FunctionBody, ...] = ()  # a loop's condition and body, or the branches of a choice

    @property
    def sources(self) -> list[str]:
        return [*map(node_of, self.inputs), *self.after]


@dataclass(eq=False)
class FunctionBody:
    """Ops in running order. They may also read tensors of the bodies around them."""

    ops: list[TfOp]
    parameters: list[str]
    results: list[str]

    def tensors_read(self) -> set[str]:
        read = {*self.results, *(tensor for op in self.ops for tensor in op.inputs)}
        return read.union(*(body.tensors_read() for op in self.ops for body in op.bodies))


def placeholder(name: str, dtype: Any, shape: Sequence[int | None] | None) -> TfOp:
    attr = {
        "dtype": tf.compat.v1.AttrValue(type=dtype.as_datatype_enum),
        "shape": tf.compat.v1.AttrValue(shape=tf.TensorShape(shape).as_proto()),
    }
    return TfOp(name, "Placeholder", [], attr=attr)


def constant_op(name: str, array: Any) -> TfOp:
    tensor, value = tf.make_tensor_proto(array), tf.compat.v1.AttrValue
    return TfOp(name, "Const", [], attr={"dtype": value(type=tensor.dtype), "value": value(tensor=tensor)})


def tensor_name(reference: str) -> str:
    return reference if reference.rpartition(":")[2].isdigit() and ":" in reference else f"{reference}:0"


def node_of(tensor: str) -> str:
    return tensor.rpartition(":")[0]


def port_of(tensor: str) -> int:
    return int(tensor.rpartition(":")[2])


def short_name(tensor: str) -> str:
    return tensor.removesuffix(":0")


def declared_shape(shape: Any) -> tuple[int | None, ...] | None:
    """A TensorShapeProto as a tuple."""
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def recorded_shape(op: TfOp, port: int) -> tuple[int | None, ...] | None:
    """The shape that the file notes for an output, if any."""
    for key in ("output_shapes", "_output_shapes"):
        if key in op.attr and port < len(op.attr[key].list.shape):
            return declared_shape(op.attr[key].list.shape[port])
    return None


def argument_types(signature: Any, arguments: Iterable[Any], attr: Mapping[str, Any]) -> list[int]:
    """The type of each tensor in some of an OpDef's arguments. One argument may stand for a list of tensors."""
    attr = {item.name: item.default_value for item in signature.attr} | dict(attr)
    types: list[int] = []
    for argument in arguments:
        if argument.type_list_attr:
            types += attr[argument.type_list_attr].list.type
        else:
            count = attr[argument.number_attr].i if argument.number_attr else 1
            types += [argument.type or attr[argument.type_attr].type or tf.float32.as_datatype_enum] * count
    return types


def before_identities(ops: Mapping[str, TfOp], tensor: str) -> str:
    while (op := ops.get(node_of(tensor))) and op.type in IDENTITY_TYPES and port_of(tensor) < len(op.inputs):
        tensor = op.inputs[port_of(tensor)]
    return tensor


def ancestors(
    ops: Mapping[str, TfOp], names: Iterable[str], sources: Callable[[TfOp], Iterable[str]] = lambda op: op.sources
) -> dict[str, TfOp]:
    """The named ops and all that they need, in the order of `ops`."""
    found = set(names)
    pending = list(found)
    while pending:
        op = ops[pending.pop()]
        for source in sources(op):
            if source not in ops:
                raise ModelError(
                    f"The graph has a dangling input: node '{op.name}' reads '{source}', which does not exist. "
                    "Export the model again."
                )
            if source not in found:
                found.add(source)
                pending.append(source)
    return {name: op for name, op in ops.items() if name in found}


def in_running_order(ops: Iterable[TfOp]) -> list[TfOp]:
    """Sort ops after their sources, and otherwise keep their order. Sources that are not among them are outside."""
    by_name = {op.name: op for op in ops}
    done: dict[str, TfOp] = {}
    for root in by_name.values():
        stack = [(root, iter(root.sources))]
        open_names = {root.name}
        while stack:
            op, sources = stack[-1]
            source = next((by_name[name] for name in sources if name in by_name and name not in done), None)
            if source is None:
                done[op.name] = op
                open_names.remove(op.name)
                stack.pop()
            elif source.type in BACK_EDGE_TYPES:
                continue
            elif source.name in open_names:
                raise ModelError(f"The graph has a cycle through node '{source.name}'. Export the model again.")
            else:
                open_names.add(source.name)
                stack.append((source, iter(source.sources)))
    return list(done.values())
