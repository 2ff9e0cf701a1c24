"""Resource variables. One that an invocation writes is state; one that only CALL_ONCE writes is a weight."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tflite.emitter import Value
from onnxflops_converters.tflite.model import LiteTensor, Model, Operator, Subgraph
from onnxflops_converters.tflite.operators import call_subgraph, translates
from onnxflops_converters.tflite.scope import OpContext

Handles = dict[LiteTensor, str]


def _name(handle: Operator) -> str:
    parts = (handle.options.get(name) for name in ("container", "sharedName"))
    return "/".join(part.decode(errors="replace") for part in parts if part)


def _key(op: OpContext) -> str:
    if not op.stored(0).is_handle:
        raise UnsupportedError("it is not clear which variable is meant")
    return op.stored(0).name


def _written(model: Model, subgraph: Subgraph, passed_in: Handles) -> set[str]:
    """The variables that an invocation of `subgraph` assigns."""
    written: set[str] = set()
    handles = dict(passed_in)

    def received(operator: Operator, receivers: Sequence[LiteTensor]) -> Handles:
        pairs = zip(operator.operands[::-1], receivers[::-1], strict=False)  # from the end: IF has its condition first
        return {receiver: handles[given] for given, receiver in pairs if given in handles}

    for operator in subgraph.operators:
        if operator.type == "VAR_HANDLE":
            handles |= dict.fromkeys(operator.outputs, _name(operator))
        elif operator.type == "ASSIGN_VARIABLE":
            written.update(handles[tensor] for tensor in operator.operands if tensor in handles)
        elif operator.called_subgraphs and operator.type != "CALL_ONCE":
            for callee in (model.subgraphs[index] for index in operator.called_subgraphs):
                written |= _written(model, callee, received(operator, callee.inputs))
            handles |= received(operator, operator.outputs) if operator.type == "WHILE" else {}
    return written


@translates("VAR_HANDLE")
def handle(op: OpContext) -> Value:
    return Value(_name(op.operator), np.dtype(np.int64), (), is_handle=True)


@translates("CALL_ONCE")
def initialize(op: OpContext) -> list[Value]:
    """CALL_ONCE runs before the first invocation, so its work is not counted. Only the values that it assigns stay."""
    initial: dict[object, Value] = {}
    call_subgraph(op, op.option("initSubgraphIndex"), [], op.emit.for_subgraph(), initial)
    written = _written(op.translation.model, op.translation.main, {})
    for key, value in initial.items():
        if not isinstance(key, str):  # the effect of an opaque operator, such as filling a hash table
            continue
        if value.source and key not in written:
            op.scope.variables[key] = value
        elif value.compute:
            op.translation.state(key, key, np.asarray(value.array(), value.dtype))
    return []


@translates("READ_VARIABLE")
def read(op: OpContext) -> Value:
    key = _key(op)
    return op.scope.variables.get(key) or op.translation.zero_state(key, op.operator.outputs[0])


@translates("ASSIGN_VARIABLE")
def assign(op: OpContext) -> list[Value]:
    key, variables = _key(op), op.scope.variables
    if key in variables and not variables[key].compute:  # LiteRT computed the value that is lost, read or not
        variables[op.operator] = variables[key]
    variables[key] = op.stored(1)
    return []
