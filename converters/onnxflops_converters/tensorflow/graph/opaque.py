"""Keep an op that has no ONNX form as a node of its own type, with the shapes that TensorFlow knows."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from onnxflops_converters.tensorflow.graph import harmless
from onnxflops_converters.tensorflow.graph.builder import Item, TensorList, TfBuilder, TfValue, Variable, value_info
from onnxflops_converters.tensorflow.graph.ops import (
    MISSING_CLASS_ATTRIBUTE,
    MISSING_CONFIG_ATTRIBUTE,
    TfOp,
    argument_types,
    recorded_shape,
)
from onnxflops_converters.tensorflow.internals import op_def_registry
from onnxflops_ir.graph import KERAS, TENSORFLOW

# Each returns the TF1 variable that it wrote to.
_REF_UPDATES = frozenset({"Assign", "AssignAdd", "AssignSub", "ScatterAdd", "ScatterSub", "ScatterUpdate"})


def emit(
    builder: TfBuilder,
    op: TfOp,
    inputs: Sequence[Item],
    ports: Sequence[int],
    scratch_op: Any = None,
    reason: str = "",
    written: Sequence[Variable] = (),
) -> dict[int, Item]:
    """`scratch_op` is the op in the scratch graph, if TensorFlow could build it."""
    operands = [_as_tensor(item) for item in inputs]
    if scratch_op is None:
        count = max(ports, default=-1 if written else 0) + 1
        tensors = [_recorded_output(builder, op, operands, port) for port in range(count)]
    elif harmless.is_harmless(op.type, op.attr):
        tensors = scratch_op.outputs
    else:  # TensorFlow would run it, to infer a shape that depends on its result
        tensors = [builder.scratch_tensor(tensor.dtype.base_dtype, tensor.shape) for tensor in scratch_op.outputs]
    outputs = [TfValue(builder.names.unique(op.name), tensor) for tensor in tensors]
    for variable in written:  # their new values are further outputs
        variable.current = builder.value(builder.names.unique(op.name), variable.initial.dtype, variable.initial.shape)
        outputs.append(variable.current)
    if MISSING_CLASS_ATTRIBUTE in op.attr:
        op_type, domain = op.attr[MISSING_CLASS_ATTRIBUTE].s.decode(), KERAS
        attributes = json.loads(op.attr[MISSING_CONFIG_ATTRIBUTE].s)
    else:
        op_type, domain = op.type, TENSORFLOW
        attributes = _options(op.attr if scratch_op is None else scratch_op.node_def.attr)
    names, infos = [item.name for item in operands], [*map(value_info, outputs)]
    builder.add_opaque(domain, op_type, names, infos, dict(sorted(attributes.items())), reason)
    return dict(enumerate(outputs))


def _as_tensor(item: Item) -> TfValue:
    if isinstance(item, Variable):
        return item.current
    return item.items or item.size if isinstance(item, TensorList) else item


def _recorded_output(builder: TfBuilder, op: TfOp, inputs: Sequence[TfValue], port: int) -> Any:
    shape = recorded_shape(op, port)
    if op.type in _REF_UPDATES:
        return inputs[op.type == "Assign"].tensor
    types = output_types(op)
    if port < len(types):
        return builder.scratch_tensor(tf.as_dtype(types[port]).base_dtype, shape)
    return builder.scratch_tensor(inputs[port].dtype if op.type == "While" else tf.float32, shape)


def output_types(op: TfOp) -> list[int]:
    signature = op_def_registry.get(op.type)
    if signature is None:
        return [op.attr[key].type for key in ("dtype", "out_type", "T") if key in op.attr and op.attr[key].type][:1]
    return argument_types(signature, signature.output_arg, op.attr)


def _options(attr: Any) -> dict[str, Any]:
    """The public attributes as Python values."""
    options = {}
    for name, value in attr.items():
        kind = value.WhichOneof("value")
        if kind and kind != "type" and not name.startswith("_"):
            options[name] = [*value.list.i, *value.list.f, *value.list.s] if kind == "list" else getattr(value, kind)
    return options
