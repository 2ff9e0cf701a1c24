"""Resource variables. One that an invocation writes is state; one that only CALL_ONCE writes is a weight."""

from __future__ import annotations

import numpy as np

from onnxflops_converters.tflite.builder import UnsupportedError, Value
from onnxflops_converters.tflite.model import Operator
from onnxflops_converters.tflite.scope import Op, translates
from onnxflops_converters.tflite.translation import Translation


def _name(handle: Operator) -> str:
    parts = (handle.options.get(name) for name in ("container", "sharedName"))
    return "/".join(part.decode(errors="replace") for part in parts if part)


def _key(op: Op) -> str:
    if not op.stored(0).is_handle:
        raise UnsupportedError("it is not clear which variable is meant")
    return op.stored(0).name


def _written_by_invocation(translation: Translation) -> set[str]:
    written: set[str] = set()
    pending = [(translation.main, {})]
    handles: dict[object, str]
    while pending:
        subgraph, handles = pending.pop()
        for operator in subgraph.operators:
            if operator.type == "VAR_HANDLE":
                handles[operator.outputs[0]] = _name(operator)
            elif operator.type == "ASSIGN_VARIABLE" and operator.inputs[0] in handles:
                written.add(handles[operator.inputs[0]])
            elif operator.type != "CALL_ONCE":
                for callee in (translation.model.subgraphs[index] for index in operator.called_subgraphs):
                    # From the end, because IF has its condition first. A loop hands handles on in their places.
                    for receivers, own in ((callee.inputs, passed := {}), (operator.outputs, handles)):
                        pairs = zip(operator.inputs[::-1], receivers[::-1], strict=False)
                        own.update({b: handles[a] for a, b in pairs if a in handles and b.dtype == "resource"})
                    pending.append((callee, passed))
    return written


@translates("VAR_HANDLE")
def handle(op: Op) -> Value:
    return Value(_name(op.operator), np.dtype(np.int64), (), is_handle=True)


@translates("CALL_ONCE")
def initialize(op: Op) -> list[Value]:
    """It runs before the first invocation only, so only the values that it leaves matter."""
    initial: dict[object, Value] = {}
    op.call(op.option("initSubgraphIndex"), [], op.emit.nested(), initial)
    written = _written_by_invocation(op.translation)
    for key, value in initial.items():
        if not isinstance(key, str):  # the effect of an opaque operator, such as filling a hash table
            continue
        if value.source and key not in written:
            op.scope.variables[key] = value
        elif value.compute:
            op.translation.state(key, key, np.asarray(value.array(), value.dtype))
    return []


@translates("READ_VARIABLE")
def read(op: Op) -> Value:
    key = _key(op)
    return op.scope.variables.get(key) or op.translation.zero_state(key, op.operator.outputs[0])


@translates("ASSIGN_VARIABLE")
def assign(op: Op) -> list[Value]:
    op.scope.variables[_key(op)] = op.stored(1)
    return []
