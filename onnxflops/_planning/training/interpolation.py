"""The FLOPs of a call at new sizes, from the counts of calls at others."""

from __future__ import annotations

from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

Sizes = tuple[int, ...]
_DEGREE = 3  # attention costs the batch times the square of the length
_MOST_VARIABLES = 4
_EXACT, _CLOSE = 1e-9, 2e-3
_REACH = 2  # times beyond the counted sizes, for a polynomial that fits exactly


class FlopsBySize:
    """A polynomial is trusted once it fits more counts than it takes to determine it."""

    def __init__(self) -> None:
        self._counted: dict[Sizes, int] = {}
        self._known: dict[Sizes, int] = {}

    def add(self, sizes: Sizes, flops: int) -> None:
        self._counted[sizes] = flops
        self._known = self._counted.copy()

    def at(self, sizes: Sizes) -> int | None:
        """None if it takes a count."""
        if sizes not in self._known and len(self._counted) > _DEGREE and (flops := self._predicted(sizes)) is not None:
            self._known[sizes] = flops
        return self._known.get(sizes)

    def _predicted(self, sizes: Sizes) -> int | None:
        points = np.array([*self._counted, sizes], float)
        # Sizes that move together, such as the lengths of the tokens and of their mask, are one variable.
        offsets = points - points[0]
        _, first = np.unique(offsets, axis=1, return_index=True)
        points = points[:, [index for index in first if offsets[:, index].any()]]
        low, high = points[:-1].min(0), points[:-1].max(0)
        if points.shape[1] > _MOST_VARIABLES or (low == high).any():
            return None
        terms, flops = _monomials((points - low) / (high - low)), np.array(list(self._counted.values()), float)
        weights, _, rank, _ = np.linalg.lstsq(terms[:-1], flops, rcond=1e-10)
        is_determined = np.linalg.matrix_rank(terms, 1e-10 * np.linalg.norm(terms[:-1], 2)) == rank
        error = np.max(np.abs(terms[:-1] @ weights - flops) / np.maximum(flops, 1))
        # Work that does not change with a size is padded, and may jump just beyond.
        reach = _REACH if error < _EXACT and len(set(flops)) == len(flops) else 1
        is_near = ((low / reach <= points[-1]) & (points[-1] <= high * reach)).all()
        is_trusted = len(flops) > rank and (error < _EXACT or (error < _CLOSE and len(flops) > 2 * rank))
        return round(terms[-1] @ weights) if is_determined and is_trusted and is_near else None


def _monomials(points: NDArray[np.float64]) -> NDArray[np.float64]:
    factors = [np.ones(len(points)), *points.T]
    return np.stack([np.prod(chosen, 0) for chosen in combinations_with_replacement(factors, _DEGREE)], 1)
