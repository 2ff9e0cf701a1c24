"""Find the shapes behind an opaque op by running it in TensorFlow, where inference leaves them open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.tensorflow.graph import harmless
from onnxflops_converters.tensorflow.graph.ops import VARIABLE_TYPES, TfOp, in_running_order, node_of
from onnxflops_converters.tensorflow.graph.session import RefusedError, SessionCallable
from onnxflops_converters.tensorflow.graph.source import SourceGraph
from onnxflops_converters.tensorflow.internals import op_def_registry

_STORED_STATE = frozenset({"Assert", "ReadVariableOp", "ResourceGather", "SummaryWriter"})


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
        run = SessionCallable(replace(source, trusted=False), ops, wanted)
        blank, full = (
            [
                np.shape(x)
                for x in run({feed.input.name: sample_input(feed.input, blank=is_blank) for feed in source.feeds})
            ]
            for is_blank in (True, False)
        )
    except (RefusedError, harmless.WithheldError):  # the shapes stay open, and the report names what that costs
        return {}
    return {tensor: shape for tensor, shape, other in zip(wanted, blank, full, strict=True) if shape == other}


def _may_run(op: TfOp) -> bool:
    """Whether the session can give the op's results: not if it is withheld, or if the model's file lacks its state."""
    if op.bodies:
        return all(_may_run(inner) for body in op.bodies for inner in body.ops)
    signature = op_def_registry.get(op.type)
    if signature is None or op.type in ("Placeholder", *VARIABLE_TYPES):
        return False
    if not harmless.is_harmless(op.type, op.attr):
        return not signature.output_arg or op.type in harmless.LOGGING_TYPES  # the session does without it
    return not signature.is_stateful or op.type in _STORED_STATE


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
