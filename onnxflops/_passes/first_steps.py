"""The first step of an unrolled recurrence counts like the others, as it does in a loop."""

from __future__ import annotations

from onnxflops._ir.graph import INTERNAL, Graph, Node, Tensor
from onnxflops._ops.record import REARRANGES, op_of
from onnxflops._trace.dataflow import downstream, made_from


def with_initial_states(graph: Graph) -> Graph:
    """The constant from which a recurrence starts becomes a state, as the tracer makes it one on entering a loop."""
    if not _first_steps(graph):
        return graph
    graph = graph.copy()
    first, nodes = _first_steps(graph), []
    for node in graph.nodes:
        if node in first:
            start = node.inputs[0]
            node.inputs[0] = state = Tensor(start.name, start.dims, start.dtype, value=start.value)
            state.producer = Node(node.name, "AsData", INTERNAL, [start], [state], origin=node.origin)
            nodes.append(state.producer)
        nodes.append(node)
    graph.nodes = nodes
    for tensor in downstream(graph, first.__contains__):
        tensor.constant = False
    return graph


def _first_steps(graph: Graph) -> set[Node]:
    """Products of a constant with weights that meet varying states of the same shape in later steps."""
    products = [node for node in graph.nodes if _is_plain_product(node) and node.inputs[1].constant]
    first = [node for node in products if node.inputs[0].constant]
    later = {_step(node) for node in products if not node.inputs[0].constant} if first else set()
    return {node for node in first if _step(node) in later}


def _is_plain_product(node: Node) -> bool:
    record = op_of(node)
    return record.family in ("convolution", "matmul") and record.operands == (0, 1) and node.has_input(1)


def _step(node: Node) -> tuple[object, ...]:
    return node.op, node.inputs[0].dims, node.inputs[1].dims, made_from(node.inputs[1], REARRANGES)
