"""Add up a decoder's steps from a few of them.

Each figure of a step is linear in the context, until something changes, as when a window fills. So it is enough to
count the steps at which the slope changes, and to check every figure of the stretches between them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import pairwise

Figures = Mapping[Hashable, int]
FiguresAt = Callable[[int], Figures]  # of the step from a context; asked more than once, so it should remember
_JUMP_STEPS = 3


def knots(figures_at: FiguresAt, first: int, last: int, most_guesses: float = math.inf) -> list[int]:
    """Contexts from `first` to `last`, between each two of which all figures are linear, unless the guesses ran out."""
    found, ends = [first], [last] if last > first else []
    while ends:
        start, end = found[-1], ends[-1]
        if end == start + 1 or len(found) + len(ends) - 2 >= most_guesses or _is_linear(figures_at, start, end):
            found.append(ends.pop())
        else:
            ends.append(_likely_knee(figures_at, start, end, most_guesses < math.inf))
    return found


def knots_around(figures_at: FiguresAt, first: int, last: int, odd: Sequence[int]) -> list[int]:
    """A single step that is unlike its neighbours would not show at the ends of a range, so it is made a knot."""
    starts = sorted({first, *(at for context in odd for at in (context, context + 1) if first < at <= last)})
    return [knot for start, end in pairwise([*starts, last + 1]) for knot in knots(figures_at, start, end - 1)]


def _is_linear(figures_at: FiguresAt, start: int, end: int) -> bool:
    here, slope = figures_at(start), _slope(figures_at, start)
    if _slope(figures_at, end - 1) != slope:
        return False
    there = figures_at(end)
    return all(there.get(key, 0) == here.get(key, 0) + (end - start) * slope[key] for key in {*here, *there})


def _slope(figures_at: FiguresAt, context: int) -> Counter[Hashable]:
    here, slope = figures_at(context), Counter(figures_at(context + 1))
    slope.subtract(here)
    return slope


def _likely_knee(figures_at: FiguresAt, start: int, end: int, is_rough: bool) -> int:
    """Where the lines from the two ends meet. A wrong guess costs only time.

    Lines that meet between two contexts are no single knee, but serve a rough search, which has few guesses.
    """
    early, late = _slope(figures_at, start), _slope(figures_at, end - 1)
    here, there = figures_at(start), figures_at(end)
    ways = (
        divmod(there.get(key, 0) - here.get(key, 0) - late[key] * (end - start), early[key] - late[key])
        for key in early
        if early[key] != late[key]
    )
    meetings = Counter(start + way for way, rest in ways if is_rough or not rest)
    likeliest = (context for context, _ in meetings.most_common() if start <= context <= end)
    otherwise = (start + end) // 2 if is_rough else _at_a_jump(start, end)
    return min(max(next(likeliest, otherwise), start + 1), end - 1)


def _at_a_jump(start: int, end: int) -> int:
    """A sort's price and a number of blocks jump in the last steps before a round number."""
    roundest = end & -(1 << (start ^ end).bit_length() - 1)
    return next((at for at in (roundest - _JUMP_STEPS, roundest) if start < at < end), (start + end) // 2)


def summed(figures_at: FiguresAt, contexts: Sequence[int]) -> Counter[Hashable]:
    """Of every step from the first of these knots to the last."""
    twice: Counter[Hashable] = Counter()
    for context, weight in _doubled_weights(contexts):
        for key, figure in figures_at(context).items():
            twice[key] += weight * figure
    return Counter({key: figure // 2 for key, figure in twice.items()})


def _doubled_weights(contexts: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The trapezoid rule, which is exact for a line, and the other half of each end."""
    yield from ((contexts[0], 1), (contexts[-1], 1))
    for start, end in pairwise(contexts):
        yield from ((start, end - start), (end, end - start))
