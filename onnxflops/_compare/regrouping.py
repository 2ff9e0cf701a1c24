"""Each pair's part of the difference, without the work that two formats merely divide differently among their layers.

Keras keeps an activation in its convolution and has three projections in attention; PyTorch has a ReLU of its own and
one packed projection. Such differences add up to zero over a few neighbouring layers, and are struck out together.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnxflops._compare.alignment import Pair
from onnxflops._compare.layers import Layer
from onnxflops._report.results import NodeCount, Report

_MACS, _POINTWISE, _PARAMS = "macs", "pointwise", "params"
Part = tuple[str, str]  # a measure and an op family
Placed = tuple[NodeCount, int]  # with its row


@dataclass(frozen=True, slots=True)
class Delta:
    before: Layer | None
    after: Layer | None
    macs: int
    flops: int
    params: int
    old_nodes: tuple[NodeCount, ...]  # whose difference this is
    new_nodes: tuple[NodeCount, ...]


def deltas(pairs: Sequence[Pair]) -> list[Delta]:
    found = []
    for before, after in pairs:
        old, new = (
            (layer.count.macs, layer.count.flops, layer.count.params) if layer else (0, 0, 0)
            for layer in (before, after)
        )
        nodes = (layer.nodes if layer else () for layer in (before, after))
        found.append(Delta(before, after, new[0] - old[0], new[1] - old[1], new[2] - old[2], *nodes))
    return found


def with_counterparts_together(rows: Sequence[Delta], before: Report, after: Report) -> list[Delta]:
    """A node without MACs joins its counterpart's row, so that a ReLU that grew is not one removed and one added."""
    ours = _after_each_product(before, {id(node): at for at, row in enumerate(rows) for node in row.old_nodes})
    theirs = _after_each_product(after, {id(node): at for at, row in enumerate(rows) for node in row.new_nodes})
    gone: set[int] = set()
    joined: dict[int, list[tuple[NodeCount, NodeCount]]] = {}
    for key, old in ours.items():
        new = theirs.get(key, [])
        if not any(rows[place].flops for _, place in (*old, *new)):
            continue
        for (one, source), (other, target) in _counterparts(old, new):
            if source != target:
                gone |= {id(one), id(other)}
                if one.flops != other.flops:
                    place = max(target, source, key=lambda at: _is_in_both(rows[at]) * (1 + bool(rows[at].macs)))
                    joined.setdefault(place, []).append((one, other))
    return [_without_emptied_layer(_with_nodes(row, gone, joined.get(at, []))) for at, row in enumerate(rows)]


def _with_nodes(row: Delta, gone: set[int], joined: Sequence[tuple[NodeCount, NodeCount]]) -> Delta:
    flops, sides = row.flops, []
    for side, (sign, nodes) in enumerate(((-1, row.old_nodes), (1, row.new_nodes))):
        sides.append((*(node for node in nodes if id(node) not in gone), *(pair[side] for pair in joined)))
        flops += sign * (sum(node.flops for node in sides[-1]) - sum(node.flops for node in nodes))
    return replace(row, flops=flops, old_nodes=sides[0], new_nodes=sides[1])


def _is_in_both(row: Delta) -> bool:
    return bool(row.before and row.after)


def _without_emptied_layer(row: Delta) -> Delta:
    """A layer whose work all went to other rows was not the counterpart that it seemed."""
    if not (row.before and row.after) or bool(row.old_nodes) == bool(row.new_nodes):
        return row
    emptied = row.after if row.old_nodes else row.before
    if not emptied.nodes or emptied.count.params or emptied.uncounted:
        return row
    return replace(row, after=None) if row.old_nodes else replace(row, before=None)


def _after_each_product(report: Report, row_of: dict[int, int]) -> dict[tuple[int, str], list[Placed]]:
    """The nodes without MACs, by the row of the last product before them and by their op."""
    groups: dict[tuple[int, str], list[Placed]] = {}
    last = -1
    for node in report.nodes:
        if node.macs:
            last = row_of.get(id(node), last)
        elif id(node) in row_of:
            groups.setdefault((last, node.op), []).append((node, row_of[id(node)]))
    return groups


def _counterparts(old: Sequence[Placed], new: Sequence[Placed]) -> Iterator[tuple[Placed, Placed]]:
    """Those of equal cost, and then the rest in order."""
    waiting: dict[int, deque[Placed]] = {}
    for item in new:
        waiting.setdefault(item[0].flops, deque()).append(item)
    rest = []
    for item in old:
        if alike := waiting.get(item[0].flops):
            yield item, alike.popleft()
        else:
            rest.append(item)
    left = {id(node) for items in waiting.values() for node, _ in items}
    yield from zip(rest, (item for item in new if id(item[0]) in left), strict=False)


def regrouped(rows: Sequence[Delta], flops_per_mac: int) -> list[Delta]:
    """The same rows with the same sums. Work is matched within its op family first, and then across families."""
    by_part: dict[Part, dict[int, int]] = {}
    for place, row in enumerate(rows):
        if row.macs or row.flops or row.params:
            for part, amount in _parts(row, flops_per_mac).items():
                if amount:
                    by_part.setdefault(part, {})[place] = amount
    unpaired = {place for place, row in enumerate(rows) if not _is_in_both(row)}
    left: dict[str, Counter[int]] = {_MACS: Counter(), _POINTWISE: Counter(), _PARAMS: Counter()}
    for (measure, _), amounts in by_part.items():
        left[measure].update(_without_zero_sums(amounts, None if measure == _POINTWISE else unpaired))
    macs, pointwise, params = (
        Counter(_without_zero_sums(amounts, None if measure == _POINTWISE else unpaired))
        for measure, amounts in left.items()
    )
    return [
        replace(row, macs=macs[place], flops=flops_per_mac * macs[place] + pointwise[place], params=params[place])
        for place, row in enumerate(rows)
    ]


def _parts(row: Delta, flops_per_mac: int) -> Counter[Part]:
    parts = Counter({(_PARAMS, ""): row.params, (_MACS, ""): row.macs})
    parts[_POINTWISE, ""] = row.flops - flops_per_mac * row.macs
    for sign, nodes in ((-1, row.old_nodes), (1, row.new_nodes)):
        for node in nodes:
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
