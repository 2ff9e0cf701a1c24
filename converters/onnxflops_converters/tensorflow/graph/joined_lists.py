"""Find the lists that a loop appends to and that are then only concatenated. Their elements may differ in length.

ONNX's Loop carries tensors, so such a list is carried as its concatenation so far. That is the same tensor only if each
trip writes the next position and nothing else reads the list, which is what this module proves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import tensorflow as tf

from onnxflops_converters.tensorflow.graph.ops import IDENTITY_TYPES, FunctionBody, TfOp, before_identities, node_of

_MAKERS = ("TensorArrayV3", "TensorListReserve", "EmptyTensorList")
_LIST_OPERAND = {"TensorArrayWriteV3": 3, "TensorListSetItem": 0, "TensorListPushBack": 0}
CONCATENATIONS = ("TensorArrayConcatV3", "TensorListConcat", "TensorListConcatV2")


def makers(main: FunctionBody) -> set[str]:
    """The names of the ops that make such lists."""
    flow = _Flow(main)
    return {name for loop in flow.loops for port in range(len(loop.inputs)) if (name := flow.maker(loop, port))}


def _all_ops(body: FunctionBody) -> Iterator[TfOp]:
    for op in body.ops:
        yield op
        for inner in op.bodies:
            yield from _all_ops(inner)


class _Flow:
    def __init__(self, main: FunctionBody) -> None:
        self._ops = {op.name: op for op in _all_ops(main)}
        self._source = partial(before_identities, self._ops)
        self.loops = [op for op in self._ops.values() if op.bodies and op.type.endswith("While")]
        self._readers: dict[str, set[TfOp | None]] = defaultdict(set)
        for op in self._ops.values() if self.loops else ():
            for tensor in () if op.type in IDENTITY_TYPES else op.inputs:
                self._readers[self._source(tensor)].add(op)
        for tensor in main.results:
            self._readers[self._source(tensor)].add(None)

    def maker(self, loop: TfOp, port: int) -> str | None:
        body = loop.bodies[1]
        start, end = self._producer(loop.inputs[port]), self._producer(body.results[port])
        if start is None or end is None or start.type not in _MAKERS or end.type not in _LIST_OPERAND:
            return None
        parameter = body.parameters[port]
        is_appended = (
            self._source(end.inputs[_LIST_OPERAND[end.type]]) == parameter
            and self._readers[parameter] == {end}
            and not self._readers[f"{end.name}:0"]
            and self._readers[self._source(loop.inputs[port])] == {loop}
            and (end.type == "TensorListPushBack" or self._counts_trips(loop, self._source(end.inputs[1])))
        )
        readers = self._readers[f"{loop.name}:{port}"]
        is_joined = all(op and op.type in CONCATENATIONS and not self._readers[f"{op.name}:1"] for op in readers)
        return start.name if is_appended and readers and is_joined else None

    def _producer(self, tensor: str) -> TfOp | None:
        return self._ops.get(node_of(self._source(tensor)))

    def _counts_trips(self, loop: TfOp, tensor: str) -> bool:
        body = loop.bodies[1]
        if tensor not in body.parameters:
            return False
        port = body.parameters.index(tensor)
        step = self._producer(body.results[port])
        if step is None or step.type not in ("Add", "AddV2") or not self._equals(loop.inputs[port], 0):
            return False
        others = [operand for operand in map(self._source, step.inputs) if operand != tensor]
        return len(others) == 1 and self._equals(self._outside(loop, others[0]), 1)

    def _outside(self, loop: TfOp, tensor: str) -> str:
        """What the loop was given, if the tensor is a parameter that it only hands on, as any from outside is."""
        body = loop.bodies[1]
        handed_on = zip(body.parameters, body.results, loop.inputs, strict=False)
        return next((given for name, result, given in handed_on if name == tensor == self._source(result)), tensor)

    def _equals(self, tensor: str, number: int) -> bool:
        op = self._producer(tensor)
        return bool(op and op.type == "Const" and tf.make_ndarray(op.attr["value"].tensor).tolist() == number)
