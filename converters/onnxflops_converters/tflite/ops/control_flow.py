"""Loops, branches and calls. Variables that a subgraph writes travel through it as extra values."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tflite.emitter import Value, names_of
from onnxflops_converters.tflite.operators import call_subgraph, translates
from onnxflops_converters.tflite.scope import OpContext, Variables, require


def _arguments(op: OpContext, first: int = 0) -> list[Value]:
    return [op.stored(index) for index in range(first, len(op.operator.inputs))]


def _with_common_shape(first: Value, second: Value) -> Value:
    """`first`, with only the dimensions that `second` shares."""
    if first.dims is None or second.dims is None or first.rank != second.rank:
        return replace(first, dims=None)
    return replace(first, dims=tuple(a if a == b else None for a, b in zip(first.dims, second.dims, strict=True)))


def _variable(op: OpContext, variables: Variables, key: Hashable, like: Value) -> Value:
    """A variable's value in `variables`, or else its value before the graph runs."""
    if key in variables:
        return variables[key]
    if key in op.translation.states:
        return op.translation.states[key][0]
    return op.emit.constant(np.zeros([size or 0 for size in like.dims or ()]), like.dtype)


def _written(before: Variables, after: Variables) -> list[Hashable]:
    return [key for key, value in after.items() if value is not before.get(key)]


@translates("STABLEHLO_COMPOSITE", "CALL")
def call(op: OpContext) -> list[Value]:
    return call_subgraph(op, op.operator.called_subgraphs[0], _arguments(op))


@translates("IF")
def branch(op: OpContext) -> list[Value]:
    emit, outer = op.emit, op.scope.variables
    graphs, variables = [emit.for_subgraph(), emit.for_subgraph()], [dict(outer), dict(outer)]
    results = [
        call_subgraph(op, op.option(f"{side}SubgraphIndex"), _arguments(op, 1), graph, own)
        for side, graph, own in zip(("then", "else"), graphs, variables, strict=True)
    ]
    require(len(results[0]) == len(results[1]), "its branches differ in their number of results")
    written = {key: own[key] for own in variables for key in _written(outer, own)}
    for values, own in zip(results, variables, strict=True):
        values += [_variable(op, own, key, like) for key, like in written.items()]
    if any(value.is_handle for value in results[0]):
        raise UnsupportedError("it chooses between resource variables")
    outputs = [emit.fresh_like("If", _with_common_shape(*pair)) for pair in zip(*results, strict=True)]
    if outputs:
        then_branch, else_branch = (
            graph.as_subgraph([], values) for graph, values in zip(graphs, results, strict=True)
        )
        branches = {"then_branch": then_branch, "else_branch": else_branch}
        emit.add_step("If", [emit.scalar(op[0]).name], names_of(outputs), branches)
    count = len(op.operator.outputs)
    outer.update(zip(written, outputs[count:], strict=True))
    return outputs[:count]


@translates("WHILE", "STABLEHLO_WHILE")
def loop(op: OpContext) -> list[Value]:
    emit, outer, arguments = op.emit, op.scope.variables, _arguments(op)
    body_index, condition_index = op.option("bodySubgraphIndex"), op.option("condSubgraphIndex")
    body = op.translation.model.subgraphs[body_index]
    condition = op.translation.model.subgraphs[condition_index]
    require(len(body.inputs) == len(body.outputs) == len(arguments), "its body does not return what it takes")
    require(condition.outputs, "its condition has no result")
    enters = emit.scalar(call_subgraph(op, condition_index, arguments)[0])
    # What the body hands on unchanged, weights above all, it reads from outside, where it is known to be constant.
    positions = [
        position
        for position, value in enumerate(arguments)
        if body.inputs[position] is not body.outputs[position] and not value.is_handle
    ]
    keys: list[Hashable] = []
    initial = [arguments[position] for position in positions]
    carried = [emit.fresh_like("carried", value) for value in initial]

    def in_place(values: Sequence[Value]) -> list[Value]:
        changing = dict(zip(positions, values, strict=False))
        return [changing.get(position, value) for position, value in enumerate(arguments)]

    while True:  # until the shapes and the set of written variables hold for every trip
        graph, before = emit.for_subgraph(), outer | dict(zip(keys, carried[len(positions) :], strict=True))
        variables = dict(before)
        results = call_subgraph(op, body_index, in_place(carried), graph, variables)
        continues = graph.scalar(call_subgraph(op, condition_index, results, graph, variables)[0])
        updated = [*(results[position] for position in positions), *(variables[key] for key in keys)]
        widened = [_with_common_shape(*pair) for pair in zip(carried, updated, strict=True)]
        new_keys = [key for key in _written(before, variables) if key not in keys]
        if not new_keys and all(old.dims == new.dims for old, new in zip(carried, widened, strict=True)):
            break
        first_values = [_variable(op, outer, key, variables[key]) for key in new_keys]
        keys, initial = keys + new_keys, initial + first_values
        carried = widened + [emit.fresh_like("carried", value) for value in first_values]

    trip, going = (Value(emit.fresh_name(stem), np.dtype(kind), ()) for stem, kind in (("trip", "i8"), ("going", "?")))
    outputs = [emit.fresh_like("Loop", value) for value in carried]
    attributes = {"body": graph.as_subgraph([trip, going, *carried], [continues, *updated])}
    emit.add_step("Loop", names_of([None, enters, *initial]), names_of(outputs), attributes)
    outer.update(zip(keys, outputs[len(positions) :], strict=True))
    return in_place(outputs)
