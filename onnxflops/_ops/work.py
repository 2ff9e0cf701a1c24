"""The work on one element."""

from __future__ import annotations

from dataclasses import dataclass

from onnxflops_ir.cost import Cost, pointwise


@dataclass(frozen=True, slots=True)
class Work:
    arithmetic: int = 0
    comparisons: int = 0
    transcendentals: int = 0

    def __add__(self, other: Work) -> Work:
        return Work(
            self.arithmetic + other.arithmetic,
            self.comparisons + other.comparisons,
            self.transcendentals + other.transcendentals,
        )

    def __rmul__(self, times: int) -> Work:
        return Work(times * self.arithmetic, times * self.comparisons, times * self.transcendentals)

    def __str__(self) -> str:
        kinds = {"arithmetic": self.arithmetic, "comparison": self.comparisons, "transcendental": self.transcendentals}
        return " + ".join(f"{number} {kind}" for kind, number in kinds.items() if number)

    def on(self, **factors: int) -> Cost:
        """`ARITHMETIC.on(elements=10)` is ten additions or multiplications."""
        return pointwise(
            arithmetic=self.arithmetic, comparisons=self.comparisons, transcendentals=self.transcendentals, **factors
        )


NOTHING = Work()
ARITHMETIC = Work(arithmetic=1)
COMPARISON = Work(comparisons=1)
TRANSCENDENTAL = Work(transcendentals=1)


def power(exponent: float) -> Work:
    """A small whole exponent is the multiplications that it stands for, and a division if it is negative."""
    if exponent not in range(-4, 5):
        return TRANSCENDENTAL
    return (max(abs(int(exponent)) - 1, 0) + (exponent < 0)) * ARITHMETIC


def weighted_sum(taps: int) -> Work:
    return (2 * taps - 1) * ARITHMETIC
