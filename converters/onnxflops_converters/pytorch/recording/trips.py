"""Whether two trips of a recorded loop differ only in sizes on which their cost depends linearly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter, sub
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import no_dispatch_modes
from onnxflops_converters.pytorch.recording.abstract import NoValueError
from onnxflops_converters.pytorch.recording.events import AS_DATA, VIEW, WRITE, Event, Layout, Symbol
from onnxflops_converters.pytorch.recording.tape import Tape

Growth = list[tuple[int, list[tuple[int, ...]]]]  # the place of each event that grows, and by how much each tensor does

# With PyTorch's pointwise ops, these cost what their shapes say, and are linear in any one axis of each tensor.
_LINEAR = {
    *(AS_DATA, VIEW, WRITE, "_to_copy", "cat", "copy", "embedding", "gather", "index", "index_select", "repeat"),
    *("stack", "tril", "triu", "arange", "fill", "full", "full_like", "new_full", "new_ones", "new_zeros", "ones"),
    *("ones_like", "scalar_tensor", "zeros", "zeros_like", "_softmax", "all", "any", "cumsum", "mean", "sum"),
    *("addmm", "baddbmm", "bmm", "linear", "matmul", "mm", "index_copy", "index_put", "scatter"),
}
_NEUTRAL = (0, 1)  # a shift or a factor that is free
_SETTINGS = (bool, str, torch.dtype, torch.device, torch.layout, torch.memory_format)
_kind = attrgetter("dtype", "varies", "learned", "blank", "grid")
_varies = attrgetter("varies")
_manner = attrgetter("flops", "source.variant", "source.recomputed")


class TripComparison:
    def __init__(self, tape: Tape, trips: Sequence[Sequence[Event]], reads: Counter[Symbol]) -> None:
        """The trips run the same ops in the same layers. `reads` says how often each symbol is read."""
        self._tape, self._reads = tape, reads
        results = [symbol for trip in trips for event in trip for symbol in event.results]
        self._successors = dict(zip(results, results[len(results) // len(trips) :], strict=False))

    def growth(self, before: Sequence[Event], after: Sequence[Event]) -> Growth | None:
        """None if the two differ in anything else."""
        growth: Growth = []
        own, successors, reads = set(before), self._successors, self._reads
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
                if made and again and _kind(made) == _kind(again) and reads.get(made) == reads.get(again):
                    grows |= made.shape != again.shape
                elif made or again:
                    return None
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
        except NoValueError:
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
    return one not in _NEUTRAL and other not in _NEUTRAL and "pow" not in event.name and _is_linear(event)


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
