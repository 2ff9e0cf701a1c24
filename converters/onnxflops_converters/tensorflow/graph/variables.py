"""Reads and writes of variables. Each variable is followed through the graph, so nothing needs freezing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.builder import Item, TfBuilder, TfValue, Variable
from onnxflops_converters.tensorflow.graph.ops import TfOp


def _variable(item: Item) -> Variable:
    if not isinstance(item, Variable):
        raise UnsupportedError
    return item


def tensor_of(item: Item) -> TfValue:
    if not isinstance(item, TfValue):
        raise UnsupportedError
    return item


def _read(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    return [_variable(inputs[0]).current]


def _shape(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    wide = "out_type" in op.attr and op.attr["out_type"].type == tf.int64.as_datatype_enum
    return [builder.constant(np.array(_variable(inputs[0]).initial.dims, np.int64 if wide else np.int32))]


def _gather(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    table, indices = _variable(inputs[0]).current, tensor_of(inputs[1])
    if "batch_dims" in op.attr and op.attr["batch_dims"].i:
        raise UnsupportedError
    shape = None if indices.shape is None else (*indices.shape, *table.dims[1:])
    return [builder.value(builder.emit("Gather", table, indices), table.dtype, shape)]


def _assign(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    variable, value = _variable(inputs[0]), tensor_of(inputs[1])
    if builder.depth:
        raise UnsupportedError("A variable written inside a loop or a branch has no one value outside it.")
    if update := op.type.removeprefix("Assign").removesuffix("VariableOp"):
        value = builder.value(builder.emit(update, variable.current, value), value.dtype, variable.initial.shape)
    variable.current = value
    return []


Handler = Callable[[TfBuilder, TfOp, Sequence[Item]], list[Item]]
HANDLERS: dict[str, Handler] = {
    "ReadVariableOp": _read,
    "VariableShape": _shape,
    "ResourceGather": _gather,
    "AssignVariableOp": _assign,
    "AssignAddVariableOp": _assign,
    "AssignSubVariableOp": _assign,
}
