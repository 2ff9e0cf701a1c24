"""The first step of an unrolled recurrence counts like the others, as it does in a loop."""

from __future__ import annotations

from onnxflops._ir.graph import Graph, Node
from onnxflops._trace.dataflow import REARRANGES_WEIGHTS, downstream, origin

_PRODUCTS = ("Conv", "Gemm", "MatMul")


def count_first_steps(graph: Graph) -> None:
    """Its state is a constant, but the same weights meet varying states of the same shape in the later steps."""
    products = [node for node in graph.nodes if node.op in _PRODUCTS and node.has_input(1) and node.inputs[1].constant]
    first = [node for node in products if node.inputs[0].constant]
    if not first:
        return
    later = {_step(node) for node in products if not node.inputs[0].constant}
    starts = {node for node in first if _step(node) in later}
    for tensor in downstream(graph, starts.__contains__):
        tensor.constant = False


def _step(node: Node) -> tuple[object, ...]:
    return node.op, node.inputs[0].dims, node.inputs[1].dims, origin(node.inputs[1], REARRANGES_WEIGHTS)
