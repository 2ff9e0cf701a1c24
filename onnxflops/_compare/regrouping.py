"""Each pair's part of the difference, without the work that two formats merely divide differently among their layers.

Keras keeps an activation in its convolution and has three projections in attention; PyTorch has a ReLU of its own and
one packed projection. Such differences add up to zero over a few neighbouring layers, and are struck out together.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from onnxflops._compare.alignment import Pair
from onnxflops._compare.layers import Layer

_MACS, _POINTWISE, _PARAMS = "macs", "pointwise", "params"
Part = tuple[str, str]  # a measure and an op family


@dataclass(frozen=True, slots=True)
class Delta:
    before: Layer | None
    after: Layer | None
    macs: int
    flops: int
    params: int


def deltas(pairs: Sequence[Pair]) -> list[Delta]:
    found = []
    for before, after in pairs:
        old, new = (
            (layer.count.macs, layer.count.flops, layer.count.params) if layer else (0, 0, 0)
            for layer in (before, after)
        )
        found.append(Delta(before, after, new[0] - old[0], new[1] - old[1], new[2] - old[2]))
    return found


def regrouped(rows: Sequence[Delta], flops_per_mac: int) -> list[Delta]:
    """The same rows with the same sums. Work is matched within its op family first, and then across families."""
    by_part: dict[Part, dict[int, int]] = {}
    for place, row in enumerate(rows):
        if row.macs or row.flops or row.params:
            for part, amount in _parts(row, flops_per_mac).items():
                if amount:
                    by_part.setdefault(part, {})[place] = amount
    unpaired = {place for place, row in enumerate(rows) if not (row.before and row.after)}
    left: dict[str, Counter[int]] = {_MACS: Counter(), _POINTWISE: Counter(), _PARAMS: Counter()}
    for (measure, _), amounts in by_part.items():
        left[measure].update(_without_zero_sums(amounts, None if measure == _POINTWISE else unpaired))
    macs, pointwise, params = (
        Counter(_without_zero_sums(amounts, None if measure == _POINTWISE else unpaired))
        for measure, amounts in left.items()
    )
    return [
        Delta(row.before, row.after, macs[place], flops_per_mac * macs[place] + pointwise[place], params[place])
        for place, row in enumerate(rows)
    ]


def _parts(row: Delta, flops_per_mac: int) -> Counter[Part]:
    parts = Counter({(_PARAMS, ""): row.params, (_MACS, ""): row.macs})
    parts[_POINTWISE, ""] = row.flops - flops_per_mac * row.macs
    for sign, layer in ((-1, row.before), (1, row.after)):
        for node in layer.nodes if layer else ():
            for measure, amount in ((_MACS, node.macs), (_POINTWISE, node.flops - flops_per_mac * node.macs)):
                parts[measure, node.family] += sign * amount
                parts[measure, ""] -= sign * amount
    return parts


def _without_zero_sums(amounts: dict[int, int], needed: set[int] | None) -> dict[int, int]:
    """Strike out each run of places that adds up to zero, if one of them is among `needed`.

    That keeps one layer that grew and another that shrank by as much, since there no layer was split or joined.
    """
    kept: list[tuple[int, int]] = []  # a place, and the sum up to it
    first_at = {0: 0}  # how many are kept when a sum is first reached
    needed_at = [0]  # the same, for each of `needed`
    total = 0
    for place in sorted(place for place in amounts if amounts[place]):
        total += amounts[place]
        kept.append((place, total))
        if needed is None or place in needed:
            needed_at.append(len(kept))
        start = first_at.setdefault(total, len(kept))
        if needed_at[-1] > start:
            while len(kept) > start:
                _, reached = kept.pop()
                if first_at.get(reached, 0) > start:
                    del first_at[reached]
            while needed_at[-1] > start:
                needed_at.pop()
    return {place: amounts[place] for place, _ in kept}
