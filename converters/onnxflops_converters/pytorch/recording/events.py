"""What a recording is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from operator import mul
from typing import Any, NamedTuple

from onnxflops_ir.origin import Phase

# Events of our own, beside PyTorch's ops.
VIEW = "view"  # (base, its layout, the view's layout)
WRITE = "write"  # (flat memory, its layout, values, their layout)
REINTERPRET = (
    "reinterpret"  # (flat memory, whether it is conjugated, whether the result is): the same bytes as another type
)
STOP_GRADIENT = "stop_gradient"
COLLECTIVE = "collective"  # what other processes sent
AS_DATA = "as_data"  # a constant to the graph, which came from the data all the same, or stands for a state
DEQUANTIZE = "dequantize_weight"  # (integers, their grid), or (float16 values, None)
LITERAL = "literal"  # a tensor from Python's numbers; only a run in float32 is told of it
UNSEEN = "unseen_kernel"  # (memory that work outside this thread's dispatcher read or wrote, the cause)
GAP = "gap"  # stands for the trips that are left out of a folded loop
PARAMETRIZATION = "parametrization"  # the variant of a call that only prepares a weight


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    conjugated: bool = False  # or, for a real type, negated, as the imaginary part of a conjugate is

    @property
    def span(self) -> int:
        return 0 if 0 in self.shape else 1 + int(sum(map(mul, self.shape, self.strides))) - sum(self.strides)

    @property
    def is_dense(self) -> bool:
        """Whether it has each element of its span exactly once."""
        expected = 1
        for step, size in sorted(
            (step, size) for size, step in zip(self.shape, self.strides, strict=True) if size != 1
        ):
            if step != expected:
                return False
            expected *= size
        return True


class Grid(NamedTuple):
    """The values that a quantized tensor can take. With an axis, there is a scale and a zero point for each slice."""

    scale: float | tuple[float, ...]
    zero_point: float | tuple[float, ...]
    axis: int | None
    dtype: Any  # of its integers


@dataclass(eq=False, slots=True)
class Symbol:
    """The content of a tensor at one time. It keeps no activation alive."""

    shape: tuple[int, ...]
    dtype: Any
    # None for a tensor from before the recording, or for one that is read only for its shape.
    event: Event | None = field(default=None, repr=False)
    varies: bool = False  # it depends on an input
    sampled: bool = False  # and on one whose value the user did not fix, or on chance
    learned: bool = False  # it depends on a tensor that requires a gradient
    abstract: bool = False  # it was not really computed, as on the meta device
    blank: bool = False  # allocated, and never written
    grid: Grid | None = None  # to which an op rounds it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def is_made_by(self, name: str) -> bool:
        return self.event is not None and self.event.name == name


@dataclass(eq=False, slots=True)
class SourceCall:
    """One call that the author wrote. It may run several ops."""

    op: str  # "aten.linear"
    variant: str
    name: str  # "linear_3"
    module: Any = None
    phase: Phase = "forward"
    recomputed: bool = False  # a checkpoint runs it again in the backward pass
    row: str = ""  # in place of its name, as its layer where the module has none


@dataclass(eq=False, slots=True)
class Event:
    """One op, with symbols in place of its tensors. One that works in place has its new content as its result."""

    name: str  # without a trailing underscore, and for ATen without the namespace
    func: Any  # the OpOverload; none for an event of our own
    args: Sequence[Any]
    kwargs: dict[str, Any]
    operands: list[Symbol]  # those of its arguments whose elements it reads
    source: SourceCall
    results: list[Symbol | None] = field(default_factory=list)
    dynamic: bool = False  # the shape of a result depends on values
    flops: int | None = None  # by the formula that a custom op has registered with PyTorch
    trips: int = 1  # of a folded loop, that it is counted for


def mapped(function: Callable[[Symbol], Any], value: Any) -> Any:
    """An event's argument with each symbol replaced."""
    if isinstance(value, Symbol):
        return function(value)
    return [mapped(function, item) for item in value] if type(value) in (list, tuple) else value


def behind(symbols: Sequence[Symbol], known: Callable[[Symbol], bool]) -> Iterator[Event]:
    """The events that lead to the symbols, in an order in which they can run, back to those that are known."""
    done: set[Event] = set()
    pending = [symbol.event for symbol in symbols if symbol.event and not known(symbol)]
    while pending:
        event = pending[-1]
        earlier = [x.event for x in event.operands if x.event and x.event not in done and not known(x)]
        if earlier and event not in done:
            pending += earlier
        elif pending.pop() not in done:
            done.add(event)
            yield event


def unread_results(events: Sequence[Event]) -> list[Symbol]:
    """All the work that ran leads to these. Of a forward op only the first matters; the others serve its gradient."""
    read = {operand for event in events for operand in event.operands}
    ends: list[Symbol | None] = []
    for event in events:
        source = event.source
        if source.phase != "forward" and not source.recomputed:
            ends += [x for x in event.results if x not in read]
        elif source.variant != PARAMETRIZATION and read.isdisjoint(event.results):
            ends += [x for x in event.results[:1] if x and (x.varies or event.operands)]
    return [symbol for symbol in ends if symbol]
