"""Reads and writes of variables. Each variable is followed through the graph, so nothing needs freezing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.builder import Item, TfBuilder, TfValue, Variable, expect
from onnxflops_converters.tensorflow.graph.ops import TfOp, before_identities, node_of
from onnxflops_converters.tensorflow.internals import op_def_registry
from onnxflops_ir.builder import Translators
from onnxflops_ir.program import all_steps, needed_steps

# Each takes the builder and the op's inputs, and returns the op's output, or a list of its outputs.
HANDLERS = Translators()
_WRITES = re.compile(r"Assign(Add|Sub)?(VariableOp)?|(Resource)?((Sparse)?Apply|Scatter|StridedSliceAssign)\w*")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradient_tape|gradients)(_\d+)?/")


def written_by(g: TfBuilder, op: TfOp, items: Mapping[str, Item]) -> list[Variable]:
    """The variables that the op may write to, itself or in its loop body or branches."""
    handles = (items.get(tensor) for tensor in written_tensors(op))
    found = (g.references.get(item.name) if isinstance(item, TfValue) else item for item in handles)
    return [item for item in dict.fromkeys(found) if isinstance(item, Variable)]


def written_tensors(op: TfOp) -> Iterator[str]:
    """The handles of the variables that the op may write to, by their names in the op's own graph."""
    if _WRITES.fullmatch(op.type) and (signature := op_def_registry.get(op.type)):
        arguments = zip(op.inputs, signature.input_arg, strict=False)
        yield from (name for name, kind in arguments if kind.is_ref or kind.type == tf.resource.as_datatype_enum)
    for body in op.bodies:
        ops = {inner.name: inner for inner in body.ops}
        given = dict(zip(reversed(body.parameters), reversed(op.inputs), strict=False))
        for handle in (before_identities(ops, name) for inner in body.ops for name in written_tensors(inner)):
            # A handle that the body works out may be any of them. TF1's bodies read theirs from outside.
            yield from given.values() if node_of(handle) in ops and handle not in given else [given.get(handle, handle)]


def recurrent_states(g: TfBuilder, written: Sequence[Variable]) -> list[Variable]:
    """Those that are overwritten, except weights: gradients follow from them, and their new values from gradients."""
    gradients, later = list[str](), set[str]()
    for step in g.steps if written else ():
        if any(_GRADIENT_SCOPE.search(g.ops[inner.name].name) for inner in all_steps([step])):
            gradients += step.outputs
        elif later.isdisjoint(step.needs):
            continue
        later.update(step.outputs)
    earlier = {name for step in needed_steps(g.steps, gradients) for name in step.needs}
    return [x for x in written if x.is_overwritten and not (x.initial.name in earlier and x.current.name in later)]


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
    if update := g.op.type.removeprefix("Assign").removesuffix("VariableOp"):
        value = g.value(g(update, variable.current, value), value.dtype, variable.initial.shape)
    variable.current = value
    variable.is_overwritten |= not update
    return []
