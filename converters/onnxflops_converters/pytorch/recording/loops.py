"""Fold the loops of a recording, such as the steps of `generate()`, so that a few trips are translated for all.

Where each trip costs a fixed amount more than the last, or the same, the trips between the first and the last cost as
much as the two outermost of them, each taken half as often. So a folded loop keeps six trips, which count

    1, n / 2 - 1, 0, (a gap), 0, n / 2 - 1, 1

times. Those that count 0 times are there since a cost depends on the neighbours: a scale folds into a product.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby

import torch

from onnxflops_converters.pytorch.recording.events import AS_DATA, GAP, Event, SourceCall, Symbol
from onnxflops_converters.pytorch.recording.expert_choices import PRODUCTS
from onnxflops_converters.pytorch.recording.tape import Tape
from onnxflops_converters.pytorch.recording.trips import LastReads, TripComparison
from onnxflops_ir.limits import MOST_NODES

Trips = Sequence[Sequence[Event]]

_FOLDED = "The rows of a few trips of a loop stand for the others too, whose sizes are the same or grow evenly."
_LEAST_TRIPS = 10
_TRIPS_AT_ONCE = 300  # of a loop that goes on, since each fold leaves six
_LEAST_EVENTS = 50_000  # between two looks at a tape that is still growing


class Loops:
    def __init__(self, tape: Tape, start: int = 0, *, only_scans: bool = False) -> None:
        """The events before `start` stay as they are. With `only_scans`, a loop must pass `_is_scan`."""
        self.left_out = 0  # trips
        self._only_scans = only_scans
        self.next_look = start + _LEAST_EVENTS  # the length of the tape at which it is worth folding again
        self._tape, self._start = tape, start

    def fold(self, outputs: Iterable[Symbol] = (), *, held: Iterable[Symbol] = (), spared: int = 0) -> None:
        """Fold what was recorded since the last loop, but for the last `spared` events. Any op may yet read `held`."""
        events = self._tape.events
        offset, period = self._start, 0
        reads = cache(partial(LastReads, events[offset:], outputs, held))
        for first, trips in list(self._even_trips(events[offset : len(events) - spared], reads)):
            period, start = len(trips[0]), offset + first
            kept = _folded(trips)
            events[start : start + period * len(trips)] = kept
            offset -= period * len(trips) - len(kept)
            self._start = start + len(kept)
            self.left_out += len(trips) - 6
        window = min(_TRIPS_AT_ONCE * period, (MOST_NODES - len(events)) // 3)
        self.next_look = len(events) + max(_LEAST_EVENTS, len(events) - self._start, window)

    def close(self, outputs: Iterable[Symbol]) -> None:
        """Give each gap as its results what the rest of the tape reads from the trips that it stands for."""
        if not self.left_out:
            return
        for symbol in dict.fromkeys(chain(outputs, *[event.operands for event in self._tape.events])):
            if symbol.event and symbol.event.name == GAP and symbol not in symbol.event.results[:1]:
                symbol.event.results.append(symbol)

    @property
    def notes(self) -> list[str]:
        return [_FOLDED] if self.left_out else []

    def _even_trips(self, events: Sequence[Event], reads: Callable[[], LastReads]) -> Iterator[tuple[int, Trips]]:
        """Each run of an even number of trips whose sizes grow evenly, with the place of its first event."""
        for start, period, count in _repetitions(events):
            trips = [events[place : place + period] for place in range(start, start + count * period, period)]
            # A chain of scales without a product between them may fold from end to end.
            if not any(event.name in PRODUCTS for event in trips[0]) or (
                self._only_scans and not self._is_scan(trips[-1])
            ):
                continue
            comparison, first = TripComparison(self._tape, trips, reads()), 0
            ends = range(start + 2 * period, start + (count + 1) * period, period)
            for growth, pairs in groupby(map(comparison.growth, trips, trips[1:], ends)):
                steps = len(list(pairs))
                if growth is not None and steps >= _LEAST_TRIPS and not (growth and self._only_scans):
                    yield start + first * period, trips[first : first + steps // 2 * 2]
                first += steps

    def _is_scan(self, trip: Sequence[Event]) -> bool:
        """Whether the trip lies inside a named layer, calls no attention and makes only activations.

        Folding such trips, if their sizes stay the same, changes no layer's row, no mask and no bound on a device.
        """
        paths = self._tape.callers.paths()
        return all(
            paths.get(event.source.module)
            and not ("softmax" in event.name or "attention" in event.name)
            and all(x.sampled and x.dtype.is_floating_point for x in event.results if x)
            for event in trip
        )


def _repetitions(events: Sequence[Event]) -> Iterator[tuple[int, int, int]]:
    """The start, the period and the count of each stretch in which the same layers run the same ops again and again.

    A loop is found by an op that runs once in each trip.
    """
    numbers: dict[tuple[object, ...], int] = {}
    kinds = [
        numbers.setdefault(
            (x.name, id(x.func), len(x.operands), len(x.results), id(x.source.module), x.source.op, x.source.phase),
            len(numbers),
        )
        for x in events
    ]
    periods, later = [0] * len(kinds), dict[int, int]()
    for place in reversed(range(len(kinds))):
        periods[place], later[kinds[place]] = later.get(kinds[place], len(kinds)) - place, place
    start = 0
    while start < len(kinds):
        period, count = periods[start], 1
        if kinds[start : start + (_LEAST_TRIPS + 1) * period : period] == [kinds[start]] * (_LEAST_TRIPS + 1):
            trip = kinds[start : start + period]
            while kinds[start + count * period : start + (count + 1) * period] == trip:
                count += 1
        if count > _LEAST_TRIPS:
            yield start, period, count
        start += count * period if count > _LEAST_TRIPS else 1


def _folded(trips: Trips) -> list[Event]:
    for place, count in ((1, len(trips) // 2 - 1), (2, 0)):
        for event in (*trips[place], *trips[-1 - place]):
            event.trips = count
    return [*chain(*trips[:3]), *_gap([*chain(*trips[3:-3])]), *chain(*trips[-3:])]


def _gap(events: Sequence[Event]) -> list[Event]:
    """Events that take what the left-out ones read and give what they made, so that each tensor lives as long."""
    first = events[0].source
    source = SourceCall(GAP, "", f"gap_{first.name}", first.module, first.phase)
    made = {symbol for event in events for symbol in event.results}
    read = dict.fromkeys(x for event in events for x in event.operands if x not in made and (x.event or x.varies))

    def event(name: str, operands: list[Symbol]) -> Event:
        new = Event(name, None, operands if name == AS_DATA else [], {}, operands, source, trips=0)
        new.results = [Symbol((), torch.bool, new, varies=bool(operands))]
        return new

    takes = event(GAP, list(read))
    as_data = event(AS_DATA, [*filter(None, takes.results)])
    gives_data, gives_constants = event(GAP, [*filter(None, as_data.results)]), event(GAP, [])
    for symbol in filter(None, made):
        symbol.event = gives_data if symbol.varies else gives_constants
    return [takes, as_data, gives_data, gives_constants]
