"""The cheapest way to turn one sequence into another, by Needleman and Wunsch's recurrence, one row at a time.

difflib knows only equal and unequal items, and takes quadratic time on a graph of repeated blocks.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Item = Sequence[Hashable]  # its features
Step = tuple[int | None, int | None]  # the places of a pair, or of one item that has no partner

_MOST_CELLS = 30_000_000  # beyond that, only a band around the diagonal is searched
_PAIR, _DROP, _ADD = range(3)


def cheapest_path(old: Sequence[Item], new: Sequence[Item], weights: Sequence[int], gap: int) -> list[Step]:
    """A pair costs the weights of the features in which it differs, and an item without a partner costs `gap`.

    The last feature only breaks ties, and has no weight of its own.
    """
    if not (old and new):
        return [*((place, None) for place in range(len(old))), *((None, place) for place in range(len(new)))]
    codes: dict[Hashable, int] = {}
    ours, theirs = (
        np.array([[codes.setdefault(feature, len(codes)) for feature in item] for item in items], np.int32)
        for items in (old, new)
    )
    head, tail = _equal_ends(ours, theirs)
    if (len(old) - head - tail) * (len(new) - head - tail) > _MOST_CELLS:
        head, tail = _equal_ends(ours[:, :-1], theirs[:, :-1])
    scale = len(old) + 1  # more than all ties together
    costs = np.array([*(weight * scale for weight in weights), 1], np.float64)
    middle = _search(ours[head : len(old) - tail], theirs[head : len(new) - tail], costs, gap * scale, head)
    return [
        *((place, place) for place in range(head)),
        *reversed(list(middle)),
        *((len(old) - left, len(new) - left) for left in range(tail, 0, -1)),
    ]


def _equal_ends(old: NDArray[np.int32], new: NDArray[np.int32]) -> tuple[int, int]:
    def equal_start(one: NDArray[np.int32], other: NDArray[np.int32]) -> int:
        length = min(len(one), len(other))
        return int(np.append((one[:length] != other[:length]).any(axis=1), True).argmax())

    head = equal_start(old, new)
    return head, equal_start(old[head:][::-1], new[head:][::-1])


def _search(
    old: NDArray[np.int32], new: NDArray[np.int32], costs: NDArray[np.float64], gap: int, offset: int
) -> Iterator[Step]:
    """The steps, from the last to the first."""
    rows, columns = len(old), len(new)
    reach = columns if rows * columns <= _MOST_CELLS else _MOST_CELLS // (2 * rows) + columns // rows + 1
    features = np.ascontiguousarray(np.vstack([np.full((1, new.shape[1]), -1, np.int32), new]).T)
    # Each cell holds its cost less that of leaving all its items without partners, so that only a pair changes it.
    # Column c is kept at c + 1, after one that no path reaches.
    best = np.zeros(columns + 2)
    best[0] = np.inf
    moves = []
    for row in range(1, rows + 1):
        centre = row * columns // rows
        low, high = max(centre - reach, 0), min(centre + reach, columns) + 1
        paired = costs @ (features[:, low:high] != old[row - 1][:, None]) + (best[low:high] - 2 * gap)
        dropped = best[low + 1 : high + 1]
        cheapest = np.minimum.accumulate(np.minimum(paired, dropped))
        not_paired = cheapest != paired
        moves.append((low, not_paired.view(np.uint8) + (not_paired & (cheapest != dropped))))
        best[low + 1 : high + 1] = cheapest
    row, column = rows, columns
    while row or column:
        low, choices = moves[row - 1] if row else (0, None)
        if choices is None or column >= low + len(choices):
            move = _ADD
        else:
            move = _DROP if column < low else int(choices[column - low])
        row, column = row - (move != _ADD), column - (move != _DROP)
        yield None if move == _ADD else offset + row, None if move == _DROP else offset + column
