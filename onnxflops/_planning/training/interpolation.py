"""The FLOPs of a call at new sizes, from the counts of calls at others."""

from __future__ import annotations

from itertools import combinations_with_replacement
from math import gcd, prod

import numpy as np

Sizes = tuple[float, ...]  # the sizes of tensors as integers, and the numbers that a call passes as floats
_DEGREE = 3  # attention costs the batch times the square of the length
_MOST_VARIABLES = 4
_EXACT, _CLOSE = 1e-9, 2e-3
_REACH = 2  # times beyond the counted sizes, for a polynomial that fits exactly


class FlopsBySize:
    def __init__(self) -> None:
        self._counted: dict[Sizes, int] = {}
        self._known: dict[Sizes, int] = {}
        self._polynomial: _Polynomial | None = None

    def __len__(self) -> int:
        return len(self._counted)

    def add(self, sizes: Sizes, flops: int) -> None:
        self._counted[sizes] = flops
        self._known = self._counted.copy()
        self._polynomial = _Polynomial(self._counted) if len(self._counted) > _DEGREE else None

    def at(self, sizes: Sizes) -> int | None:
        """None if it takes a count."""
        if sizes not in self._known and self._polynomial and (flops := self._polynomial.at(sizes)) is not None:
            self._known[sizes] = flops
        return self._known.get(sizes)


class _Polynomial:
    """It is trusted once it fits more counts than it takes to determine it. Only fitting it is slow."""

    def __init__(self, counted: dict[Sizes, int]) -> None:
        self._origin = next(iter(counted))
        columns = list(zip(*counted, strict=True))
        # Sizes that move together, such as the lengths of the tokens and of their mask, are one variable.
        moves = [tuple(size - column[0] for size in column) for column in columns]
        self._leaders = [moves.index(move) if any(move) else None for move in moves]
        self._ranges: dict[int, tuple[float, float]] = {
            at: (min(columns[at]), max(columns[at])) for at in self._leaders if at is not None
        }
        # Round sizes hide the stairs that strides and padding make, so they vouch only for sizes as round.
        self._spacings = {at: gcd(*map(int, moves[at])) for at in self._ranges if type(self._origin[at]) is int}
        self._is_trusted = False
        if len(self._ranges) > _MOST_VARIABLES:
            return
        terms, flops = np.array([self._terms(sizes) for sizes in counted]), np.array(list(counted.values()), float)
        self._weights, _, rank, _ = np.linalg.lstsq(terms, flops, rcond=1e-10)
        self._undetermined = np.linalg.svd(np.linalg.qr(terms, "r"))[2][rank:]
        error = np.max(np.abs(terms @ self._weights - flops) / np.maximum(flops, 1))
        # Work that does not change with a size is padded, and may jump just beyond.
        self._reach = _REACH if error < _EXACT and len(set(flops)) == len(flops) else 1
        self._is_trusted = len(flops) > rank and (error < _EXACT or (error < _CLOSE and len(flops) > 2 * rank))

    def at(self, sizes: Sizes) -> int | None:
        moves = [size - first for size, first in zip(sizes, self._origin, strict=True)]
        if not self._is_trusted or moves != [0 if at is None else moves[at] for at in self._leaders]:
            return None
        if not all(self._covers(at, sizes[at]) for at in self._ranges):
            return None
        terms = np.array(self._terms(sizes))
        return None if (abs(self._undetermined @ terms) > _EXACT).any() else round(terms @ self._weights)

    def _covers(self, at: int, size: float) -> bool:
        low, high = self._ranges[at]
        if at not in self._spacings:  # a number such as a temperature may move on in every step
            return 2 * low - high <= size <= 2 * high - low
        return low / self._reach <= size <= high * self._reach and not (size - low) % self._spacings[at]

    def _terms(self, sizes: Sizes) -> list[float]:
        factors = [1.0, *((sizes[at] - low) / (high - low) for at, (low, high) in self._ranges.items())]
        return [prod(chosen) for chosen in combinations_with_replacement(factors, _DEGREE)]
