"""Whether two trips of a recorded loop differ only in sizes on which their cost depends linearly."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf
from operator import attrgetter, sub
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import no_dispatch_modes
from onnxflops_converters.pytorch.recording.abstract import NoValueError
from onnxflops_converters.pytorch.recording.events import (
    AS_DATA,
    REINTERPRET,
    STOP_GRADIENT,
    VIEW,
    WRITE,
    Event,
    Layout,
    Symbol,
)
from onnxflops_converters.pytorch.recording.tape import Tape

Growth = list[tuple[int, list[tuple[int, ...]]]]  # the place of each event that grows, and by how much each tensor does

# With PyTorch's pointwise ops, these cost what their shapes say, and are linear in any one axis of each tensor.
_LINEAR = {
    *(AS_DATA, VIEW, WRITE, "_to_copy", "cat", "copy", "embedding", "gather", "index", "index_select", "repeat"),
    *("stack", "tril", "triu", "arange", "fill", "full", "full_like", "new_full", "new_ones", "new_zeros", "ones"),
    *("ones_like", "scalar_tensor", "zeros", "zeros_like", "_softmax", "all", "any", "cumsum", "mean", "sum"),
    *("addmm", "baddbmm", "bmm", "linear", "matmul", "mm", "index_copy", "index_put", "scatter"),
    "constant_pad_nd",
    *("clone", "masked_fill", "where"),  # which older releases do not tag as pointwise
}
# The backend takes the result of these for the same memory as their operand.
_ALIASES = {AS_DATA, REINTERPRET, STOP_GRADIENT, VIEW, "_to_copy", "clone", "copy"}
_SETTINGS = (bool, str, torch.dtype, torch.device, torch.layout, torch.memory_format)
_kind = attrgetter("dtype", "varies", "learned", "blank", "grid")
_varies = attrgetter("varies")
_manner = attrgetter("flops", "source.variant", "source.recomputed")


class LastReads:
    """The place of the last event that reads each symbol. A join, also of a view, is told from other work on it."""

    def __init__(self, events: Sequence[Event], outputs: Iterable[Symbol], held: Iterable[Symbol]) -> None:
        self.joined: dict[Symbol, float] = dict.fromkeys(outputs, inf)
        self.worked_on: dict[Symbol, float] = dict.fromkeys(held, inf)
        for place in reversed(range(len(events))):
            event = events[place]
            # A join of one tensor is only a view, through which a scale folds.
            joins = event.name in ("cat", "stack") and sum(bool(x.size) for x in event.operands) > 1
            joins |= event.name == VIEW and event.results[0] not in self.worked_on
            for symbol in event.operands:
                (self.joined if joins else self.worked_on).setdefault(symbol, place)


class TripComparison:
    def __init__(self, tape: Tape, trips: Sequence[Sequence[Event]], reads: LastReads) -> None:
        """The trips run the same ops in the same layers."""
        self._tape, self._reads = tape, reads
        results = [symbol for trip in trips for event in trip for symbol in event.results]
        self._successors = dict(zip(results, results[len(results) // len(trips) :], strict=False))

    def growth(self, before: Sequence[Event], after: Sequence[Event], end: int) -> Growth | None:
        """None if the two differ in anything else. `end` is the place of the event that follows them.

        What a trip makes loses its maker behind a gap. So after the next trip it may only be joined with others, and
        only if it has memory of its own.
        """
        growth: Growth = []
        own, successors = set(before), self._successors
        joined, worked_on, next_end = self._reads.joined, self._reads.worked_on, end + len(after)
        for place, (one, other) in enumerate(zip(before, after, strict=True)):
            grows = False
            for x, y in zip(one.operands, other.operands, strict=True):
                if x is not y:
                    if successors.get(x) is not y and not self._are_new_inputs(x, y):
                        return None
                    if not x.varies and not self._are_alike_constants(x, y, one, is_carried=x.event not in own):
                        return None
                    grows |= x.shape != y.shape
            for made, again in zip(one.results, other.results, strict=True):
                if made is None or again is None:
                    if made is not again:
                        return None
                    continue
                is_kept = joined.get(made, 0) >= end
                if _kind(made) != _kind(again) or is_kept != (joined.get(again, 0) >= next_end):
                    return None
                if worked_on.get(made, 0) >= end or (is_kept and (one.name in _ALIASES or not made.varies)):
                    return None
                grows |= made.shape != again.shape
            if not _has_alike_arguments(one, other):
                return None
            if grows:
                if (steps := _linear_steps(one, other)) is None:
                    return None
                growth.append((place, steps))
        return growth

    def _are_new_inputs(self, x: Symbol, y: Symbol) -> bool:
        """Such as a batch, or a tensor from Python's numbers. Another weight would be another layer."""
        leaves = self._tape.leaves
        return x in leaves and y in leaves and _kind(x) == _kind(y) and bool(x.varies or leaves[x].made_by)

    def _are_alike_constants(self, x: Symbol, y: Symbol, reader: Event, *, is_carried: bool) -> bool:
        """After a gap, neither the value of a carried constant is known, nor whether a product went into it."""
        is_carried &= x.event is not None and x.dtype.is_floating_point
        if x.size != 1 or y.size != 1:
            return not is_carried
        if not is_carried and not any(map(_varies, reader.operands)):
            return True
        try:
            with no_dispatch_modes():
                one, other = (self._tape.evaluator.value(symbol).item() for symbol in (x, y))
        except (NoValueError, IndexError, RuntimeError):  # such as from a tensor that was overwritten since
            return False
        return bool((one == other and not is_carried) or _may_differ(one, other, reader))


def _has_alike_arguments(one: Event, other: Event) -> bool:
    if one.dynamic or _manner(one) != _manner(other):
        return False
    if (one.kwargs or other.kwargs) and not (
        one.kwargs.keys() == other.kwargs.keys() and _are_alike([*one.kwargs.values()], [*other.kwargs.values()], one)
    ):
        return False
    return _are_alike(one.args, other.args, one)


def _are_alike(ones: Sequence[Any], others: Sequence[Any], event: Event) -> bool:
    if len(ones) != len(others):
        return False
    for x, y in zip(ones, others, strict=True):
        if (kind := type(x)) is not type(y):
            return False
        if kind is Symbol or x is y or kind is Layout or kind is torch.Generator:
            continue
        if kind is list:
            is_alike = _are_alike(x, y, event)
        elif kind is int or kind is float:
            is_alike = x == y or _may_differ(x, y, event)
        else:
            is_alike = kind in _SETTINGS and x == y
        if not is_alike:
            return False
    return True


def _may_differ(one: float, other: float, event: Event) -> bool:
    """Whether the event costs the same with either number."""
    dtypes = [x.dtype for x in (*event.operands, *event.results) if x]
    is_special = any(_is_special(number, dtype) for number in (one, other) for dtype in dtypes)
    return not is_special and "pow" not in event.name and _is_linear(event)


def _is_special(number: float, dtype: Any) -> bool:
    """Whether it may round to a shift, a factor or a bound that is free."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return number in (0, 1)
    limits = torch.finfo(dtype)
    return not limits.tiny <= abs(number) < limits.max or abs(number - 1) <= limits.eps


def _is_linear(event: Event) -> bool:
    is_pointwise = event.func is not None and torch.Tag.pointwise in event.func.tags
    return is_pointwise or event.name in _LINEAR or event.name.startswith("_foreach")


def _linear_steps(one: Event, other: Event) -> list[tuple[int, ...]] | None:
    """How each tensor's shape grows, or None unless the cost and the bytes are linear in that."""
    is_attention = "scaled_dot_product" in one.name and "backward" not in one.name
    if not (one.operands[0].shape == other.operands[0].shape if is_attention else _is_linear(one)):
        return None
    steps = []
    for x, y in zip((*one.operands, *one.results), (*other.operands, *other.results), strict=True):
        if x and y and x.shape != y.shape:
            step = tuple(map(sub, y.shape, x.shape))
            # An axis of one element is a special case of many rules, so it may be only in the first trip.
            if x.ndim != y.ndim or step.count(0) != x.ndim - 1 or min(step) < 0 or not x.size:
                return None
            steps.append(step)
        else:
            steps.append(())
    return steps
