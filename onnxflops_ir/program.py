"""A model as it is written: graphs of named steps, with their loops and branches, before any shape is fixed.

A front end builds this form with builder.py, and reading.py gives it for an ONNX file. Tracing turns it into a `Graph`.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import onnx

from onnxflops_ir.attributes import NO_ATTRIBUTES, Attributes
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import Array
from onnxflops_ir.limits import MOST_NODES
from onnxflops_ir.origin import NO_ORIGIN, Origin
from onnxflops_ir.record import OutputTypes

Stored = onnx.TensorProto | onnx.SparseTensorProto | Array
_NO_BODIES: dict[str, Body] = {}


class Port(NamedTuple):
    """A tensor's name with its declared type."""

    name: str
    type: onnx.TypeProto


@lru_cache(4096)
def tensor_type(element: int, shape: tuple[int | None, ...] | None) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(element, shape)


@dataclass(eq=False, slots=True)
class Step:
    """One node of a graph, before its shapes are known."""

    name: str
    op: str
    domain: str  # "" for ai.onnx
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Attributes = field(default_factory=lambda: NO_ATTRIBUTES)
    origin: Origin = NO_ORIGIN
    opset: int = 1
    bodies: Mapping[str, Body] = field(default_factory=lambda: _NO_BODIES)  # subgraphs, by attribute
    function: Body | None = None  # of a call to one of the model's functions
    why_opaque: str = ""  # of a source op that has an ONNX form for other arguments
    types: OutputTypes = ()  # of its results, where the front end knows them, so that they need not be inferred
    needs: Sequence[str] = ()  # the inputs, and what the subgraphs capture

    def __post_init__(self) -> None:
        self.needs = self.inputs
        if self.bodies:
            self.needs = [*self.inputs, *(name for body in self.bodies.values() for name in body.captures)]


@dataclass(eq=False, repr=False)
class Body:
    """A graph, a subgraph or a function. `steps` holds only what the outputs need, in execution order."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Stored]
    steps: list[Step]
    declared: Mapping[str, onnx.TypeProto]
    captures: tuple[str, ...] = ()  # the tensors that it reads from the graphs around it
    size: int = 0  # in nodes, with subgraphs and functions inlined

    def __post_init__(self) -> None:
        self.steps = needed_steps(self.steps, self.outputs)
        self.size = len(self.steps) + sum(body.size for body in self._inner())
        check_size(self.size)
        defined = {"", *self.inputs, *self.constants, *[name for step in self.steps for name in step.outputs]}
        used = [name for step in self.steps for name in step.needs if name not in defined]
        self.captures = tuple(dict.fromkeys([*used, *(name for name in self.outputs if name not in defined)]))

    def _inner(self) -> list[Body]:
        nesting = [step for step in self.steps if step.bodies or step.function]
        return [body for step in nesting for body in (*step.bodies.values(), step.function) if body]

    def walk(self) -> Iterator[Body]:
        """This body and all those inside it, a function once for each set of attributes that it is called with."""
        pending, seen = [self], {self}
        while pending:
            yield (body := pending.pop())
            inner = [other for other in dict.fromkeys(body._inner()) if other not in seen]
            seen.update(inner)
            pending += inner


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Each step, and after it those of its subgraphs."""
    for step in steps:
        yield step
        for body in step.bodies.values():
            yield from all_steps(body.steps)


def needed_steps(steps: Sequence[Step], outputs: Iterable[str]) -> list[Step]:
    """Those that the outputs come from. The steps are in execution order."""
    wanted = set(outputs)
    kept = []
    for step in reversed(steps):
        wanted.discard("")
        if not wanted.isdisjoint(step.outputs):
            wanted.update(step.needs)
            kept.append(step)
    return kept[::-1]


def check_size(nodes: int) -> None:
    if nodes > MOST_NODES:
        raise ModelError(f"The graph has more than {MOST_NODES:,} nodes, the limit. Count its parts separately.")


def in_execution_order(steps: list[Step]) -> list[Step]:
    """Sorted topologically, keeping the given order wherever that is valid."""
    producers = {name: index for index, step in enumerate(steps) for name in step.outputs if name}
    late = [
        name
        for index, step in enumerate(steps)
        for name in step.needs
        if name in producers and producers[name] >= index
    ]
    if not late:
        return steps
    waits_for = [{producers[name] for name in step.needs if name in producers} for step in steps]
    readers = defaultdict(list)
    for index, earlier in enumerate(waits_for):
        for producer in earlier:
            readers[producer].append(index)
    ready = [index for index, earlier in enumerate(waits_for) if not earlier]
    ordered = []
    while ready:
        ordered.append(steps[done := heapq.heappop(ready)])
        for reader in readers[done]:
            waits_for[reader].discard(done)
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(steps):
        stuck = next(step for step, earlier in zip(steps, waits_for, strict=True) if earlier)
        raise ModelError(f"The graph has a cycle at or before node '{stuck.name}'. Export the model again.")
    return ordered
