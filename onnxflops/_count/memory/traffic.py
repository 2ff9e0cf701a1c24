"""Bytes read and written, if each op reads its operands once and writes its results once."""

from __future__ import annotations

from typing import NamedTuple

from onnxflops._count.memory.storage import Storage, works_in_place
from onnxflops_ir.graph import Graph, Node, Tensor
from onnxflops_ir.record import SELECTS


class Traffic(NamedTuple):
    read: int = 0
    written: int = 0
    weights_read: int = 0


_NO_TRAFFIC = Traffic()


def traffic_of(graph: Graph, storage: Storage) -> dict[Node, Traffic]:
    """For each node that works on the data; `read` and `written` cover all its runs."""
    traffic = {}
    for node in graph.nodes:
        if node.is_constant or not node.runs:
            continue
        if works_in_place(node) or node.outputs[0] in storage.picked:
            traffic[node] = _NO_TRAFFIC
            continue
        read, runs, weights = _read(node, storage), node.runs, 0
        for tensor, size in read.items():
            if (tensor.constant or storage.picked) and storage.is_weight(tensor):
                weights += size
        traffic[node] = Traffic(
            sum(read.values()) * runs, sum(map(storage.bytes_of, node.outputs)) * runs, weights * runs
        )
    return traffic


def _read(node: Node, storage: Storage) -> dict[Tensor, int]:
    """A constant that is a scalar, or only a setting such as an axis, is not read."""
    record, read = node.record, {}
    for index, tensor in enumerate(node.inputs):
        if index not in record.shape_only_inputs and not (
            tensor.constant and (not tensor.dims or index not in record.weights)
        ):
            read[tensor] = storage.bytes_of(tensor)
    if record.traits & SELECTS and node.outputs[0].dims is not None:
        read[node.inputs[0]] = storage.bytes_of_part(node.inputs[0], node.outputs[0].size)
    elif record.routed and all(tensor.dims is not None for tensor in node.inputs):
        stacks, visits, *_ = record.routed(node)
        experts = max(stacks[0].shape[0], 1)
        read |= {stack: read[stack] * min(visits, experts) // experts for stack in stacks if stack in read}
    return read
