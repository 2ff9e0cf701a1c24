"""If, Loop and Scan: the taken branch alone, and a body times its real number of trips.

A loop whose trips all have the same shapes is traced once, and only its condition is followed from trip to trip.
Any other loop is traced trip by trip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from onnxflops._onnx.inference import NOT_A_TENSOR, fixed_shape
from onnxflops._onnx.validity import invalid, misfit
from onnxflops._trace.structure_ops import join
from onnxflops._trace.tracer import Handler, Segment, Site, Tracer
from onnxflops_ir import dtypes
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import ABSENT, INTERNAL, Array, Node, Shape, Tensor, UncountableError
from onnxflops_ir.program import Body, Step, needed_steps
from onnxflops_ir.values import derive, known_value, literal, required_value

_NO_BOUND = 2**31 - 1  # exporters write the largest int32 or int64 for a loop that only its condition ends


def _if(tracer: Tracer, site: Site) -> Sequence[Tensor]:
    condition = site.inputs[0]
    branch = site.step.bodies["then_branch" if _truth(site, condition) else "else_branch"]
    return _after(tracer, site, [condition], tracer.run(branch, [], site.scope, site.caller))


def _truth(site: Site, condition: Tensor) -> bool:
    value = required_value(condition)
    if value.size != 1:
        raise misfit(site.node(), "its condition is not a single value")
    return bool(value.item())


def _after(tracer: Tracer, site: Site, conditions: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
    """Keep the work behind the conditions alive. The node has no outputs, so the results stay what they are."""
    tracer.emit(site.node(conditions, []))
    return results


@dataclass(eq=False, repr=False)
class _Loop:
    """Loop and Scan in one form. The body takes (trip, condition) if `conditional`, then states, then slices."""

    tracer: Tracer
    site: Site
    states: list[Tensor]
    bound: int | None
    conditional: bool = False
    condition: Tensor = ABSENT
    scanned: Sequence[tuple[Tensor, int, bool]] = ()  # each with its axis, and whether it is read backward
    stacking: Sequence[tuple[int, bool]] = ()  # the same, for the outputs
    varying: set[int] = field(default_factory=set)  # the states that come to depend on the data

    @property
    def body(self) -> Body:
        return self.site.step.bodies["body"]

    def trace(self) -> Sequence[Tensor]:
        takes, gives = (
            2 * self.conditional + len(self.states) + len(self.scanned),
            len(self.body.outputs) - self.conditional,
        )
        if len(self.body.inputs) != takes or gives < max(len(self.states), len(self.site.step.outputs)):
            raise invalid(self.site.node(), "its body has too few or too many inputs or outputs")
        if self.bound == 0 or not self._goes_on(self.condition):
            return _after(self.tracer, self.site, [self.condition], self._without_trips())
        segment, entries, condition, results = self._any_trip()
        if not self._is_steady(segment, entries, results):
            return self._trip_by_trip()
        trips = self._count_trips(condition)
        segment.carried += zip(entries, results, strict=False)
        self.tracer.adopt(segment, trips)
        return self._leave(condition, results, trips)

    def _goes_on(self, condition: Tensor) -> bool:
        # onnxruntime heeds the body's condition even in a Loop that has no condition input.
        return condition is ABSENT or _truth(self.site, condition)

    def _trip(
        self, trip: int | None, states: Sequence[Tensor], steps: Sequence[Step] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Trace the body for one trip, or for an unknown one. Returns its condition and its other outputs."""
        number = Tensor("trip", (), "int64", constant=True) if trip is None else literal("trip", np.array(trip))
        leading = [number, literal("condition", np.array(True))] if self.conditional else []
        slices = [self._slice(*scanned, trip) for scanned in self.scanned]
        results = self.tracer.run(self.body, [*leading, *states, *slices], self.site.scope, self.site.caller, steps)
        return (results[0], results[1:]) if self.conditional else (ABSENT, results)

    def _slice(self, source: Tensor, axis: int, backward: bool, trip: int | None) -> Tensor:
        shape = (*source.shape[:axis], *source.shape[axis + 1 :])
        if trip is None:
            return self.entry(source, shape, source.constant)
        index = -1 - trip if backward else trip
        return self.entry(source, shape, source.constant, lambda arrays: [np.asarray(arrays[0].take(index, axis))])

    def entry(
        self,
        source: Tensor,
        shape: Shape | None,
        constant: bool,
        compute: Callable[[list[Array]], list[Array]] | None = None,
    ) -> Tensor:
        """What a trip sees of a tensor from outside; it has no value unless `compute` gives one."""
        entry = Tensor(source.name, shape, source.dtype, why_unknown=source.why_unknown)
        if compute is not None:
            derive([entry], [source], compute)
        entry.constant = constant
        self.tracer.emit(Node(self.site.name, "LoopInput", INTERNAL, [source], [entry], origin=self.site.origin))
        return entry

    def _any_trip(self) -> tuple[Segment, list[Tensor], Tensor, list[Tensor]]:
        """Trace a trip of which only the shapes are known, until it is settled which states vary with the data."""
        self.varying = {index for index, state in enumerate(self.states) if not state.constant}
        while True:
            with self.tracer.aside() as segment:
                entries = [self.entry(s, s.dims, i not in self.varying) for i, s in enumerate(self.states)]
                condition, results = self._trip(None, entries)
            varying = {index for index in range(len(entries)) if not results[index].constant}
            if varying <= self.varying:
                return segment, entries, condition, results
            self.varying |= varying

    @staticmethod
    def _is_steady(segment: Segment, entries: Sequence[Tensor], results: Sequence[Tensor]) -> bool:
        resolved = all(
            not node.why_uncounted and all(tensor.dims is not None for tensor in node.outputs) for node in segment.nodes
        )
        same = all(entry.dims == result.dims for entry, result in zip(entries, results, strict=False))
        return resolved and same and all(result.dims is not None for result in results)

    def _count_trips(self, condition: Tensor) -> int:
        always = condition is ABSENT or ((value := known_value(condition)) is not None and value.all())
        if always and self.bound is not None:
            return self.bound
        if always:
            raise ModelError(
                f"The loop '{self.site.name}' never ends: it has no bound and its condition is always true. "
                "No --timeout is long enough; give the loop a trip count."
            )
        steps = self._steps_for_condition()
        states, trips = self.states, 0
        for _ in self._trips():
            with self.tracer.aside() as segment:
                condition, results = self._trip(trips, states, steps)
                goes_on = self._goes_on(condition)
                _after(self.tracer, self.site, [condition], [])
            trips += 1
            states = [old if new is ABSENT else new for old, new in zip(states, results, strict=False)]
            if not goes_on:
                break
            for node in segment.nodes:  # let go of earlier trips, so that memory stays flat
                for tensor in node.outputs:
                    tensor.producer = None
        return trips

    def _steps_for_condition(self) -> list[Step]:
        next_value = dict(zip(self.body.inputs[2:], self.body.outputs[1:], strict=False))
        wanted = {self.body.outputs[0]}
        while True:
            steps = needed_steps(self.body.steps, wanted)
            read = wanted.union(*(step.needs for step in steps))
            more = {next_value[name] for name in read if name in next_value}
            if more <= wanted:
                return steps
            wanted |= more

    def _trips(self) -> Iterator[int]:
        for trip in count() if self.bound is None else range(self.bound):
            self.tracer.deadline.check(f"in the loop '{self.site.name}', which had not ended after {trip:,} trips")
            yield trip

    def _trip_by_trip(self) -> Sequence[Tensor]:
        # A state that starts as zeros is not a constant on the first trip either: the body is the same code.
        states = [
            self.entry(state, state.dims, False, list) if i in self.varying and state.dtype != NOT_A_TENSOR else state
            for i, state in enumerate(self.states)
        ]
        conditions, pieces = [self.condition], []
        for trip in self._trips():
            condition, results = self._trip(trip, states)
            states = results[: len(states)]
            pieces.append(results[len(states) :])
            conditions.append(condition)
            if not self._goes_on(condition):
                break
        stacked = [
            join(self.tracer, self.site, name, [trip[i] for trip in pieces][:: -1 if backward else 1], axis, stack=True)
            for i, (name, axis, backward) in enumerate(self._stacked_outputs())
        ]
        return _after(self.tracer, self.site, conditions, [*states, *stacked])

    def _stacked_outputs(self) -> list[tuple[str, int, bool]]:
        names = self.site.step.outputs[len(self.states) :]
        return [(name, *(self.stacking[i] if self.stacking else (0, False))) for i, name in enumerate(names)]

    def _leave(self, condition: Tensor, results: Sequence[Tensor], trips: int) -> Sequence[Tensor]:
        shapes = [result.shape for result in results[: len(self.states)]]
        for (_, axis, _), result in zip(self._stacked_outputs(), results[len(self.states) :], strict=False):
            shapes.append(_with_axis(result.shape, axis, trips))
        names = self.site.step.outputs
        outputs = [Tensor(name, shape, t.dtype) for name, shape, t in zip(names, shapes, results, strict=False)]
        derive(outputs, [tensor for tensor in self._sources() if tensor.items is None], lambda _: self._replay())
        for output, result in zip(outputs, results, strict=False):
            output.constant = result.constant
            self.tracer.emit(Node(self.site.name, "LoopOutput", INTERNAL, [result], [output], origin=self.site.origin))
        return _after(self.tracer, self.site, [self.condition, condition], outputs)

    def _sources(self) -> list[Tensor]:
        return [self.site.scope[name] for name in self.site.step.needs]

    def _replay(self) -> list[Array]:
        with self.tracer.aside():
            return [required_value(tensor) for tensor in self._trip_by_trip()[: len(self.site.step.outputs)]]

    def _without_trips(self) -> list[Tensor]:
        outputs = list(self.states)
        first = len(self.states) + self.conditional
        for (name, axis, _), inner in zip(self._stacked_outputs(), self.body.outputs[first:], strict=False):
            declared = self.body.declared[inner]
            shape = _with_axis(fixed_shape(declared, {}) or (), axis, 0)
            dtype = dtypes.name_of(declared.tensor_type.elem_type or 1)
            outputs.append(literal(name, np.zeros(shape, dtypes.to_numpy(dtype))))
        return outputs


def _with_axis(shape: Shape, axis: int, size: int) -> Shape:
    axis %= len(shape) + 1
    return (*shape[:axis], size, *shape[axis:])


def _loop(tracer: Tracer, site: Site) -> Sequence[Tensor]:
    limit, condition, *states = site.inputs
    bound = None if limit is ABSENT else max(0, int(required_value(limit).item()))
    if bound in (_NO_BOUND, 2**63 - 1):
        bound = None
    return _Loop(tracer, site, states, bound, conditional=True, condition=condition).trace()


def _scan(tracer: Tracer, site: Site) -> Sequence[Tensor]:
    node = site.node()
    if node.opset < 9:
        return _batched_scan(tracer, site)
    first = len(node.inputs) - node.attribute("num_scan_inputs")

    if not 0 <= first < len(node.inputs) or not all(tensor.shape for tensor in node.inputs[first:]):
        raise invalid(node, "it has nothing to scan")

    def layout(side: str, tensors: int) -> list[tuple[int, bool]]:
        axes, directions = (node.attribute(f"scan_{side}_{key}") or [0] * tensors for key in ("axes", "directions"))
        return [(axis, bool(direction)) for axis, direction in zip(axes, directions, strict=True)]

    sources = node.inputs[first:]
    scanned = [
        (t, axis % len(t.shape), back) for t, (axis, back) in zip(sources, layout("input", len(sources)), strict=True)
    ]
    lengths = {tensor.shape[axis] for tensor, axis, _ in scanned}
    if len(lengths) != 1:
        raise misfit(node, "the scanned inputs differ in length")
    stacking = layout("output", len(node.outputs) - first)
    return _Loop(tracer, site, node.inputs[:first], lengths.pop(), scanned=scanned, stacking=stacking).trace()


def _batched_scan(tracer: Tracer, site: Site) -> Sequence[Tensor]:
    """Before opset 9, every tensor of a Scan has a batch axis in front, and the loop runs for each of its rows."""
    node = site.node()
    if node.has_input(0):
        raise UncountableError("its rows have lengths of their own; convert the model to a later opset")
    first = len(node.inputs) - 1 - node.attribute("num_scan_inputs")
    batch, length = node.inputs[-1].shape[:2]
    loop = _Loop(tracer, site, [], length)
    with tracer.aside() as segment:
        rows = [loop.entry(tensor, tensor.shape[1:], tensor.constant) for tensor in node.inputs[1:]]
        loop.states, loop.scanned = rows[:first], [(row, 0, False) for row in rows[first:]]
        results = loop.trace()
    tracer.adopt(segment, batch)
    return [loop.entry(result, (batch, *result.shape), result.constant) for result in results]


HANDLERS: dict[str, Handler] = {"If": _if, "Loop": _loop, "Scan": _scan}
