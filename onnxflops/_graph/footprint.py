"""How much memory a graph's activations take while it runs."""

from __future__ import annotations

from onnxflops._graph import dtypes
from onnxflops._graph.ir import Graph, Tensor
from onnxflops._limits import MOST_LIVE_BYTES, MOST_TENSOR_ELEMENTS


def bytes_of(tensor: Tensor) -> int:
    return 0 if tensor.dims is None else dtypes.bytes_of(tensor.size, tensor.dtype)


def why_too_large(graph: Graph) -> str:
    """Why the graph should not be run, or "" if it may be."""
    last_read = {tensor: index for index, node in enumerate(graph.nodes) for tensor in node.inputs}
    live = peak = sum(map(bytes_of, graph.inputs))
    for index, node in enumerate(graph.nodes):
        live += sum(map(bytes_of, node.outputs))
        peak = max(peak, live)
        done = {t for t in node.inputs if last_read[t] == index and t.stored is None}
        live -= sum(map(bytes_of, done))
    tensors = [*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]
    largest = max((tensor.size for tensor in tensors if tensor.dims is not None), default=0)
    if peak > MOST_LIVE_BYTES or largest > MOST_TENSOR_ELEMENTS:
        return f"at this size a run would hold {peak / 2**30:,.1f} GiB of activations; use a smaller input for it"
    return ""
