"""The cost vector, and the few ways to build one together with its formula."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from math import prod


@dataclass(frozen=True, slots=True)
class Cost:
    """The work of one node, and the formula with the sizes filled in."""

    macs: int = 0
    arithmetic: int = 0
    comparisons: int = 0
    transcendentals: int = 0
    formula: str = ""
    flops: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "flops", 2 * self.macs + self.arithmetic + self.comparisons + self.transcendentals)

    def __add__(self, other: Cost) -> Cost:
        if not (self.flops and other.flops):
            return other if other.flops or not self.formula else self
        return Cost(
            self.macs + other.macs,
            self.arithmetic + other.arithmetic,
            self.comparisons + other.comparisons,
            self.transcendentals + other.transcendentals,
            f"{self.formula} + {other.formula}",
        )


FREE = Cost()


@lru_cache(256)
def free(reason: str) -> Cost:
    return Cost(formula=f"free: {reason}")


@lru_cache(4096)
def macs(**factors: int) -> Cost:
    """`macs(outputs=10, depth=4)` is 40 MACs, shown as "10 outputs × 4 depth MACs"."""
    return Cost(macs=_product(factors), formula=f"{_factors_text(factors)} MACs")


@lru_cache(4096)
def pointwise(*, arithmetic: int = 0, comparisons: int = 0, transcendentals: int = 0, **factors: int) -> Cost:
    """Work outside contractions: `pointwise(elements=10, arithmetic=2)` is 2 operations on each of 10 elements."""
    count = _product(factors)
    kinds = {"arithmetic": arithmetic, "comparison": comparisons, "transcendental": transcendentals}
    each = [f"{number:,} {kind}" for kind, number in kinds.items() if number]
    if not each:
        return FREE
    formula = f"{_factors_text(factors)} × " + (each[0] if len(each) == 1 else f"({' + '.join(each)})")
    return Cost(0, int(arithmetic) * count, int(comparisons) * count, int(transcendentals) * count, formula)


def repeated(cost: Cost, **factors: int) -> Cost:
    """`repeated(cost, trips=3)` is three times the cost."""
    count = _product(factors)
    if count == 1 or not cost.flops:
        return cost
    return Cost(
        cost.macs * count,
        cost.arithmetic * count,
        cost.comparisons * count,
        cost.transcendentals * count,
        f"{_factors_text(factors)} × ({cost.formula})",
    )


def _product(factors: dict[str, int]) -> int:
    return prod(map(int, factors.values()))  # Python integers: numpy's overflow


def _factors_text(factors: dict[str, int]) -> str:
    return " × ".join([f"{size:,} {name.replace('_', ' ')}" for name, size in factors.items()])
