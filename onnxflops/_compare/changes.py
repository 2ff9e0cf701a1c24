"""The layers in which two reports differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxflops._compare.alignment import aligned
from onnxflops._compare.layers import Layer, layers_of
from onnxflops._compare.reasons import reason
from onnxflops._compare.regrouping import Delta, deltas, regrouped, with_counterparts_together
from onnxflops._report.difference import Bound, Change
from onnxflops._report.results import Report


@dataclass(frozen=True)
class Changes:
    rows: tuple[Change, ...]  # largest first
    regrouped: bool  # some work was left out, which only stands in other layers
    related: bool  # the models share most of their layers


def changes_between(before: Report, after: Report) -> Changes:
    old, new = layers_of(before, after)
    rows = whole = deltas(aligned(old, new))
    if before.model.format != after.model.format or not _names_survive(old, new):
        rows = regrouped(with_counterparts_together(whole, before, after), _flops_per_mac(after))
    shown = [row for row in rows if row.macs or row.flops or row.params or _uncounted_differs(row)]
    shown.sort(key=lambda row: (-abs(row.flops), -abs(row.params)))
    return Changes(tuple(_change(row, before, after) for row in shown), rows != whole, _related(old, new, shown))


def bound_of(before_is_short: bool, after_is_short: bool) -> Bound:
    if before_is_short:
        return "unknown" if after_is_short else "at_most"
    return "at_least" if after_is_short else "exact"


def _change(row: Delta, before: Report, after: Report) -> Change:
    old, new = (layer.name if layer else None for layer in (row.before, row.after))
    bound = bound_of(*(bool(layer and layer.uncounted) for layer in (row.before, row.after)))
    return Change(old, new, row.macs, row.flops, row.params, reason(row, before, after), bound)


def _uncounted_differs(row: Delta) -> bool:
    old, new = (layer.uncounted_ops if layer else () for layer in (row.before, row.after))
    return old != new


def _names_survive(old: Sequence[Layer], new: Sequence[Layer]) -> bool:
    fewer, more = sorted((old, new), key=len)
    stems = {layer.stem for layer in more}
    return 2 * sum(layer.stem in stems for layer in fewer) >= len(fewer)


def _flops_per_mac(report: Report) -> int:
    """A convention may charge a MAC once."""
    node = next((node for node in report.nodes if node.macs), None)
    return (node.flops - node.arithmetic - node.comparisons - node.transcendentals) // node.macs if node else 2


def _related(old: Sequence[Layer], new: Sequence[Layer], rows: Sequence[Delta]) -> bool:
    """Of the layers with MACs, all keep their names, or half keep their MACs or, at another size, their weights."""
    ours, theirs = ({layer.name for layer in layers if layer.count.macs} for layers in (old, new))
    unlike = sum(bool(row.macs and (row.params or not (row.before and row.after))) for row in rows)
    return ours == theirs or 2 * unlike <= max(len(ours), len(theirs))
