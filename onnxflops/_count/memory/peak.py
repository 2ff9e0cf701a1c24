"""The activations that are alive at each step, and the step at which they take most."""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain
from math import prod

from onnxflops._count.memory.storage import Storage
from onnxflops._report.results import LiveTensor, Peak
from onnxflops._trace.footprint import lifetimes, totals_by_step
from onnxflops_ir import dtypes
from onnxflops_ir.graph import Graph, Shape, flatten
from onnxflops_ir.network import Buffer, Schedule


class Occupancy:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        spans = ((buffer.first, buffer.last, _bytes_of(buffer)) for buffer in schedule.buffers)
        self._held = totals_by_step(spans, len(schedule.layers))

    def by_layer(self) -> dict[str, int]:
        most: dict[str, int] = {}
        for layer, held in zip(self._schedule.layers, self._held, strict=True):
            if layer not in most or most[layer] < held:
                most[layer] = held
        return most

    def peak(self) -> Peak | None:
        """The first step that holds most, with its tensors from the largest down."""
        if not any(self._held):
            return None
        step = self._held.index(max(self._held))
        alive = (buffer for buffer in self._schedule.buffers if buffer.first <= step <= buffer.last)
        tensors = [LiveTensor(buffer.name, buffer.shape, buffer.dtype, _bytes_of(buffer)) for buffer in alive]
        tensors.sort(key=lambda tensor: -tensor.bytes)
        return Peak(self._schedule.layers[step], tuple(tensor for tensor in tensors if tensor.bytes))


def fused_peak(schedule: Schedule, scores: Collection[Shape]) -> int:
    """The peak without the buffers that have the form of attention's scores, which a fused kernel never holds."""
    forms = {(len(shape), shape[-2:]) for shape in scores}
    kept = (x for x in schedule.buffers if not x.shape or (len(x.shape), x.shape[-2:]) not in forms)
    return max(Occupancy(schedule._replace(buffers=tuple(kept))).by_layer().values(), default=0)


def graph_schedule(graph: Graph, storage: Storage, cache_tensors: Collection[str]) -> Schedule:
    """One step for each op of the source. What the nodes that compute it hand to each other has no buffer."""
    working = [node for node in graph.nodes if not node.outputs or not node.is_constant]
    if not working:
        return Schedule((), ())
    layers: list[str] = []
    steps, latest = [], None
    for node in working:
        origin = node.origin
        source_op = origin.node and (origin.layer, origin.node)
        if node.runs and (source_op != latest or not source_op):
            layers.append(origin.layer)
        steps.append(len(layers) - 1)
        latest = source_op
    # The trips round the gap in a folded loop are no steps. What they leave is there from the next step on.
    births = [step + (not node.runs) for step, node in zip(steps, working, strict=True)]
    ends = set(map(storage.buffer, [*graph.inputs, *graph.results(), *chain(*graph.carried)]))
    named = [*graph.outputs.items(), *((tensor.name, tensor) for tensor in graph.inputs)]
    cache = {storage.buffer(tensor) for name, tensor in named if name in cache_tensors}
    buffers = (
        Buffer(tensor.name, tensor.name, tensor.dims, storage.dtype(tensor), births[first], steps[last])
        for tensor, (first, last) in lifetimes(Graph(working, graph.inputs, graph.outputs), storage.buffer).items()
        if tensor not in cache and (tensor in ends or first == last or steps[first] != steps[last])
    )
    return Schedule(tuple(layers), tuple(x for x in buffers if x.first <= x.last))


def with_traced_shapes(schedule: Schedule, traced: Graph) -> Schedule:
    """Fill in the shapes that depend on the data, each from the largest tensor that was traced under its name."""
    sizes = {buffer.tensor: 0 for buffer in schedule.buffers if buffer.shape is None}
    found: dict[str, tuple[int, ...]] = {}
    for tensor in (tensor for node in traced.nodes for tensor in node.outputs if tensor.name in sizes):
        size = sum(item.size for item in flatten(tensor) if item.dims is not None)
        if size > sizes[tensor.name]:
            sizes[tensor.name], found[tensor.name] = size, tensor.shape if tensor.items is None else (size,)
    return Schedule(schedule.layers, tuple(b._replace(shape=found.get(b.tensor, b.shape)) for b in schedule.buffers))


def _bytes_of(buffer: Buffer) -> int:
    return 0 if buffer.shape is None else dtypes.bytes_of(prod(buffer.shape), buffer.dtype)
