"""Keep an op that has no ONNX form as a node of its own type, with the shapes that TensorFlow knows."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from onnx import helper
from tensorflow.python.framework import op_def_registry

from onnxflops_converters.common.conversion import KERAS_DOMAIN, TENSORFLOW_DOMAIN
from onnxflops_converters.tensorflow.graph.builder import Builder, Item, TensorList, Value, Variable
from onnxflops_converters.tensorflow.graph.ops import (
    MISSING_CLASS_ATTRIBUTE,
    MISSING_CONFIG_ATTRIBUTE,
    Op,
    recorded_shape,
)

# Each returns the TF1 variable that it wrote to.
_REF_UPDATES = frozenset({"Assign", "AssignAdd", "AssignSub", "ScatterAdd", "ScatterSub", "ScatterUpdate"})


def emit(builder: Builder, op: Op, inputs: Sequence[Item], ports: Sequence[int], double: Any = None) -> dict[int, Item]:
    """`double` is the op in the scratch graph, if TensorFlow could build it."""
    operands = [_as_tensor(item) for item in inputs]
    if double is None:
        tensors = [_recorded_output(builder, op, operands, port) for port in range(max(ports, default=0) + 1)]
    else:
        tensors = double.outputs
    outputs = [Value(builder.unique(op.name), tensor) for tensor in tensors]
    if MISSING_CLASS_ATTRIBUTE in op.attr:
        op_type, domain = op.attr[MISSING_CLASS_ATTRIBUTE].s.decode(), KERAS_DOMAIN
        attributes = json.loads(op.attr[MISSING_CONFIG_ATTRIBUTE].s)
    else:
        op_type, domain = op.type, TENSORFLOW_DOMAIN
        attributes = _plain_attributes(op.attr if double is None else double.node_def.attr)
    node = helper.make_node(op_type, [item.name for item in operands], [item.name for item in outputs], domain=domain)
    node.attribute.extend(helper.make_attribute(name, value) for name, value in sorted(attributes.items()))
    builder.add(node)
    builder.opaque_outputs.update({value.name: value for value in outputs})
    return dict(enumerate(outputs))


def _as_tensor(item: Item) -> Value:
    if isinstance(item, Variable):
        return item.current
    return item.items or item.size if isinstance(item, TensorList) else item


def _recorded_output(builder: Builder, op: Op, inputs: Sequence[Value], port: int) -> Any:
    shape = recorded_shape(op, port)
    if op.type in _REF_UPDATES:
        return inputs[op.type == "Assign"].tensor
    types = output_types(op)
    if port < len(types):
        return builder.double(tf.as_dtype(types[port]).base_dtype, shape)
    return builder.double(inputs[port].dtype if op.type == "While" else tf.float32, shape)


def output_types(op: Op) -> list[int]:
    signature = op_def_registry.get(op.type)
    if signature is None:
        return [op.attr[key].type for key in ("dtype", "out_type", "T") if key in op.attr and op.attr[key].type][:1]
    attr = {item.name: item.default_value for item in signature.attr} | dict(op.attr)
    types: list[int] = []
    for output in signature.output_arg:
        if output.type_list_attr:
            types += attr[output.type_list_attr].list.type
        else:
            count = attr[output.number_attr].i if output.number_attr else 1
            types += [output.type or attr[output.type_attr].type or tf.float32.as_datatype_enum] * count
    return types


def _plain_attributes(attr: Any) -> dict[str, Any]:
    plain = {}
    for name, value in attr.items():
        kind = value.WhichOneof("value")
        if name.startswith("_"):
            continue
        if kind in ("s", "i", "f", "b"):
            plain[name] = getattr(value, kind)
        elif kind == "list" and (items := value.list.i or value.list.f or value.list.s):
            plain[name] = list(items)
    return plain
