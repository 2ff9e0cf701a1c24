"""The work on one element."""

from __future__ import annotations

from dataclasses import dataclass

from onnxflops_ir.cost import Cost, pointwise


@dataclass(frozen=True, slots=True)
class UnitCost:
    arithmetic: int = 0
    comparisons: int = 0
    transcendentals: int = 0

    def __add__(self, other: UnitCost) -> UnitCost:
        return UnitCost(
            self.arithmetic + other.arithmetic,
            self.comparisons + other.comparisons,
            self.transcendentals + other.transcendentals,
        )

    def __rmul__(self, times: int) -> UnitCost:
        return UnitCost(times * self.arithmetic, times * self.comparisons, times * self.transcendentals)

    def __str__(self) -> str:
        kinds = {"arithmetic": self.arithmetic, "comparison": self.comparisons, "transcendental": self.transcendentals}
        return " + ".join(f"{number} {kind}" for kind, number in kinds.items() if number)

    def on(self, **factors: int) -> Cost:
        """`ARITHMETIC.on(elements=10)` is ten additions or multiplications."""
        return pointwise(
            arithmetic=self.arithmetic, comparisons=self.comparisons, transcendentals=self.transcendentals, **factors
        )


NOTHING = UnitCost()
ARITHMETIC = UnitCost(arithmetic=1)
COMPARISON = UnitCost(comparisons=1)
TRANSCENDENTAL = UnitCost(transcendentals=1)


def power(exponent: float) -> UnitCost:
    """A small whole exponent is the multiplications that it stands for, and a division if it is negative."""
    if exponent not in range(-4, 5):
        return TRANSCENDENTAL
    return (max(abs(int(exponent)) - 1, 0) + (exponent < 0)) * ARITHMETIC


def weighted_sum(taps: int) -> UnitCost:
    return (2 * taps - 1) * ARITHMETIC
