"""Find the shapes behind an opaque op by running it in TensorFlow, where inference leaves them open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from tensorflow.python.framework import op_def_registry

from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.tensorflow.graph.ops import VARIABLE_TYPES, TfOp, in_running_order, node_of
from onnxflops_converters.tensorflow.graph.quiet import quiet
from onnxflops_converters.tensorflow.graph.session import RefusedError, SessionCallable
from onnxflops_converters.tensorflow.graph.source import SourceGraph

_HARMLESS_STATE = frozenset({"Assert", "ReadVariableOp", "ResourceGather"})


def steady_shapes(source: SourceGraph, tensors: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """The shapes that are the same for a blank input and a full one, and so do not follow the data."""
    ops = {part.name: part for op in source.inlined.values() for part in _without_table(op)}
    known = {*source.variables, *(feed.node for feed in source.feeds)}
    blocked: set[str] = set()
    for op in in_running_order(ops.values()):
        if op.name not in known and not (_may_run(op) and blocked.isdisjoint(op.sources)):
            blocked.add(op.name)
    wanted = [tensor for tensor in tensors if node_of(tensor) not in blocked]
    # A loop's back edge may lead to a blocked op that the running order does not show.
    if not wanted or any("NextIteration" in ops[name].type for name in blocked):
        return {}
    try:
        with quiet():
            run = SessionCallable(source, ops, wanted)
            blank, full = (
                [
                    np.shape(x)
                    for x in run({feed.input.name: sample_input(feed.input, blank=is_blank) for feed in source.feeds})
                ]
                for is_blank in (True, False)
            )
    except RefusedError:  # the shapes stay open, and the report names what that costs
        return {}
    return {tensor: shape for tensor, shape, other in zip(wanted, blank, full, strict=True) if shape == other}


def _may_run(op: TfOp) -> bool:
    """Not an op that touches files or runs Python, nor one whose state the model's file lacks."""
    if op.bodies:
        return all(_may_run(inner) for body in op.bodies for inner in body.ops)
    signature = op_def_registry.get(op.type)
    if signature is None or "PyFunc" in op.type or op.type in ("Placeholder", *VARIABLE_TYPES):
        return False
    if any(attribute.type in ("func", "list(func)") for attribute in signature.attr):
        return False
    touches_files = "File" in op.type or op.type == "ImmutableConst"
    return not touches_files and (not signature.is_stateful or op.type in _HARMLESS_STATE)


def _without_table(op: TfOp) -> Iterator[TfOp]:
    """A lookup gives one value for each key, whatever its table holds."""
    if op.type not in ("LookupTableFind", "LookupTableFindV2"):
        yield op
        return
    found = op.attr["Tout"]
    yield TfOp(f"{op.name}/_size", "Shape", [op.inputs[1]], attr={"T": op.attr["Tin"]})
    yield TfOp(f"{op.name}/_zero", "ZerosLike", [op.inputs[2]], attr={"T": found})
    inputs = [f"{op.name}/_size:0", f"{op.name}/_zero:0"]
    yield replace(op, type="Fill", inputs=inputs, after=[], attr={"T": found})
