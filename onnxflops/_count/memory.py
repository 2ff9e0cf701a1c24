"""Bytes read and written, if each op reads its operands once and writes its results once."""

from __future__ import annotations

from dataclasses import dataclass

from onnxflops._count.storage import Storage, works_in_place
from onnxflops._ir import dtypes
from onnxflops._ir.graph import Graph, Node
from onnxflops._ops.record import SELECTS, data_inputs, has_trait, op_of


@dataclass(frozen=True, slots=True)
class Traffic:
    read: int = 0
    written: int = 0


def traffic_of(graph: Graph, storage: Storage) -> dict[Node, Traffic]:
    """For each node that works on the data; `read` and `written` cover all its runs."""
    traffic = {}
    for node in graph.nodes:
        if all(tensor.constant for tensor in node.outputs):
            continue
        if works_in_place(node) or node.outputs[0] in storage.picked:
            traffic[node] = Traffic()
        else:
            written = sum(map(storage.bytes_of, node.outputs))
            traffic[node] = Traffic(_read(node, storage) * node.runs, written * node.runs)
    return traffic


def _read(node: Node, storage: Storage) -> int:
    weights = op_of(node).weights
    settings = {tensor for index, tensor in enumerate(node.inputs) if tensor.constant and index not in weights}
    tensors = [t for t in dict.fromkeys(data_inputs(node)) if t not in settings and not (t.constant and t.dims == ())]
    if has_trait(node, SELECTS) and node.outputs[0].dims is not None:
        selected = dtypes.bytes_of(node.outputs[0].size, storage.dtype(node.inputs[0]))
        return selected + sum(storage.bytes_of(tensor) for tensor in tensors if tensor is not node.inputs[0])
    if (routed := op_of(node).routed) and all(tensor.dims is not None for tensor in node.inputs):
        stacks, visits, *_ = routed(node)
        experts = max(stacks[0].shape[0], 1)
        untouched = sum(storage.bytes_of(t) for t in tensors if t in stacks) * max(experts - visits, 0) // experts
        return sum(map(storage.bytes_of, tensors)) - untouched
    return sum(map(storage.bytes_of, tensors))
