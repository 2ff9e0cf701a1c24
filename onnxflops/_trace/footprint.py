"""How much memory a graph's activations take while it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import accumulate

from onnxflops_ir import dtypes
from onnxflops_ir.graph import Graph, Tensor, data_inputs
from onnxflops_ir.limits import MOST_LIVE_BYTES, MOST_TENSOR_ELEMENTS


def lifetimes(graph: Graph, buffer_of: Callable[[Tensor], Tensor]) -> dict[Tensor, tuple[int, int]]:
    """For each buffer, the index of the node that writes it and of the last that needs it."""
    last = len(graph.nodes) - 1
    born = dict.fromkeys(graph.inputs, 0)
    dies: dict[Tensor, int] = {}
    loop_ends = _loop_ends(graph)
    for index, node in enumerate(graph.nodes):
        for tensor in data_inputs(node) if node.record.shape_only_inputs else node.inputs:
            if tensor.constant:
                continue
            buffer = buffer_of(tensor)
            # Every trip reads again what was made outside its loop.
            is_outside = node.runs > (buffer.producer.runs if buffer.producer else 1) and node.origin.trips == 1
            end = loop_ends[index] if is_outside else index
            if buffer not in dies or dies[buffer] < end:
                dies[buffer] = end
        for tensor in node.outputs:
            if not tensor.constant and (buffer := buffer_of(tensor)) not in born:
                born[buffer] = index
    dies.update(dict.fromkeys(map(buffer_of, graph.results()), last))
    return {buffer: (start, max(start, dies.get(buffer, start))) for buffer, start in born.items()}


def totals_by_step(spans: Iterable[tuple[int, int, int]], steps: int) -> list[int]:
    """The bytes held at each step, given each buffer's first step, last step and bytes."""
    changes = [0] * (steps + 2)
    for first, last, size in spans:
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes))[:steps]


def _loop_ends(graph: Graph) -> list[int]:
    ends = list(range(len(graph.nodes)))
    for index in reversed(ends[:-1]):
        if graph.nodes[index + 1].runs > 1:
            ends[index] = ends[index + 1]
    return ends


def why_too_large(graph: Graph) -> str:
    """Why the graph should not be run, or "" if it may be."""
    spans = ((*span, _plain_bytes(tensor)) for tensor, span in lifetimes(graph, lambda tensor: tensor).items())
    peak = max(totals_by_step(spans, len(graph.nodes)), default=0)
    tensors = [*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]
    largest = max((tensor for tensor in tensors if tensor.dims is not None), key=lambda t: t.size, default=None)
    if largest is not None and (peak > MOST_LIVE_BYTES or largest.size > MOST_TENSOR_ELEMENTS):
        held = max(peak, _plain_bytes(largest)) / 2**30
        return f"the input is too large to run, which would hold {held:,.1f} GiB at once; use a smaller one"
    return ""


def _plain_bytes(tensor: Tensor) -> int:
    return 0 if tensor.dims is None else dtypes.bytes_of(tensor.size, tensor.dtype)
