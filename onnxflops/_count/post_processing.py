"""Say how to cut off uncounted nodes at the end of a model, which would otherwise block every gate."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping

from onnxflops._report.results import Uncounted
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.graph import ABSENT, Graph, Tensor
from onnxflops_ir.names import STATE_PREFIX
from onnxflops_ir.record import VIEWS, has_trait


def cut_notes(prepared: PreparedModel, graph: Graph, uncounted: Collection[Uncounted]) -> list[str]:
    """A note if no contraction follows any uncounted node, and the format can be cut before them all."""
    if not uncounted:
        return []
    names = {item.node for item in uncounted}
    beyond: set[Tensor] = set()
    read: list[Tensor] = []
    for node in graph.nodes:
        if node.name in names or not beyond.isdisjoint(node.inputs):
            if node.record.contracts:
                return []
            beyond.update(tensor for tensor in node.outputs if tensor is not ABSENT)
            read += node.inputs
    read += [tensor for name, tensor in graph.outputs.items() if not name.startswith(STATE_PREFIX)]
    known = _cut_names(prepared)
    ends = dict.fromkeys(_name_of(t, known) for t in read if t.producer and not t.constant and t not in beyond)
    if not beyond or not ends or "" in ends or not any(node.record.contracts for node in graph.nodes):
        return []
    options = " ".join(f"--output-node {shlex.quote(name)}" for name in ends)
    return [f"No MACs follow what is uncounted. If it is post-processing, count the model without it: {options}"]


def _cut_names(prepared: PreparedModel) -> Mapping[str, str]:
    if prepared.info.format == "onnx":
        return {name: name for step in prepared.main.steps for name in step.outputs}
    return prepared.cut_names


def _name_of(tensor: Tensor, known: Mapping[str, str]) -> str:
    """A converter may have put casts and transposes of its own after the source's tensor."""
    while tensor.name not in known and tensor.producer is not None and has_trait(tensor.producer, VIEWS):
        tensor = tensor.producer.inputs[0]
    return known.get(tensor.name, "")
