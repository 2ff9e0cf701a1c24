"""Reads and writes of variables. Each variable is followed through the graph, so nothing needs freezing."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.builder import Item, TfBuilder, TfValue, Variable, expect
from onnxflops_ir.builder import Translators

# Each takes the builder and the op's inputs, and returns the op's output, or a list of its outputs.
HANDLERS = Translators()


@HANDLERS.register("ReadVariableOp")
def read(g: TfBuilder, handle: Item) -> TfValue:
    return expect(Variable, handle).current


@HANDLERS.register("VariableShape")
def shape_of(g: TfBuilder, handle: Item) -> TfValue:
    wide = "out_type" in g.op.attr and g.op.attr["out_type"].type == tf.int64.as_datatype_enum
    return g.constant(np.array(expect(Variable, handle).initial.dims, np.int64 if wide else np.int32))


@HANDLERS.register("ResourceGather")
def gather(g: TfBuilder, handle: Item, index: Item) -> TfValue:
    table, indices = read(g, handle), expect(TfValue, index)
    if "batch_dims" in g.op.attr and g.op.attr["batch_dims"].i:
        raise UnsupportedError
    shape = None if indices.shape is None else (*indices.shape, *table.dims[1:])
    return g.value(g("Gather", table, indices), table.dtype, shape)


@HANDLERS.register("AssignVariableOp AssignAddVariableOp AssignSubVariableOp")
def assign(g: TfBuilder, handle: Item, operand: Item) -> list[Item]:
    variable, value = expect(Variable, handle), expect(TfValue, operand)
    if g.steps is not g.main_steps:
        raise UnsupportedError("A variable written inside a loop or a branch has no one value outside it.")
    if update := g.op.type.removeprefix("Assign").removesuffix("VariableOp"):
        value = g.value(g(update, variable.current, value), value.dtype, variable.initial.shape)
    variable.current = value
    return []
