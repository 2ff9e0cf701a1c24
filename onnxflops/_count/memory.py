"""Bytes read and written, if each op reads its operands once and writes its results once."""

from __future__ import annotations

from dataclasses import dataclass

from onnxflops._count.storage import Storage, works_in_place
from onnxflops_ir.graph import Graph, Node, Tensor, data_inputs
from onnxflops_ir.record import SELECTS, has_trait


@dataclass(frozen=True, slots=True)
class Traffic:
    read: int = 0
    written: int = 0
    weights_read: int = 0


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
            read = _read(node, storage)
            weights = sum(size for tensor, size in read.items() if storage.is_stored(tensor))
            traffic[node] = Traffic(sum(read.values()) * node.runs, written * node.runs, weights * node.runs)
    return traffic


def _read(node: Node, storage: Storage) -> dict[Tensor, int]:
    weights = node.record.weights
    settings = {tensor for index, tensor in enumerate(node.inputs) if tensor.constant and index not in weights}
    tensors = [t for t in data_inputs(node) if t not in settings and not (t.constant and t.dims == ())]
    read = {tensor: storage.bytes_of(tensor) for tensor in tensors}
    if has_trait(node, SELECTS) and node.outputs[0].dims is not None:
        read[node.inputs[0]] = storage.bytes_of_part(node.inputs[0], node.outputs[0].size)
    elif (routed := node.record.routed) and all(tensor.dims is not None for tensor in node.inputs):
        stacks, visits, *_ = routed(node)
        experts = max(stacks[0].shape[0], 1)
        read |= {stack: read[stack] * min(visits, experts) // experts for stack in stacks if stack in read}
    return read
