"""The blocks of a diff: the totals, the layers that changed, and what makes the figures unsafe to read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxflops._render import words
from onnxflops._render.blocks import Block, Fact, Facts, Row, Table
from onnxflops._report.difference import Bound, Change, Diff
from onnxflops._report.results import Report
from onnxflops._report.summaries import listed, sizes_text

_MEASURES = ["MACs", "FLOPs", "Parameters"]
_SIGNS: dict[Bound, str] = {"exact": "", "at_least": "≥ ", "at_most": "≤ ", "unknown": "? "}
_MOST_UNCOUNTED = 3


def diff_blocks(diff: Diff, most_rows: int | None = None) -> list[Block]:
    rows = [Row([_name(change), *_cells([change])], words.printable(change.reason)) for change in diff.changes]
    if most_rows is not None and len(rows) > most_rows:
        rest = diff.changes[most_rows - 1 :]
        rows[most_rows - 1 :] = [Row([f"({len(rest):,} more layers)", *_cells(rest)], tone="quiet")]
    blocks: list[Block] = [_totals(diff), *([Table(["Layer", *_MEASURES], rows)] if rows else [])]
    return [*blocks, Facts(list(_facts(diff)))]


def _totals(diff: Diff) -> Table:
    def side(label: str, report: Report) -> Row:
        totals, bound = report.totals, words.at_least(report)
        figures = [f"{bound}{totals.macs:,}", f"{bound}{totals.flops:,}", f"{totals.params:,}"]
        return Row([f"{label}: {report.model.name}", *figures], f"{report.model.format}, {sizes_text(report)}")

    base, sign = diff.before.totals, _SIGNS[diff.bound]
    figures = ((diff.macs, base.macs, sign), (diff.flops, base.flops, sign), (diff.params, base.params, ""))
    cells = [
        f"{mark}{_signed(figure)}" + (f"\n{mark}{_percentage(figure / whole)}" if figure and whole else "")
        for figure, whole, mark in figures
    ]
    rows = [side("Before", diff.before), side("After", diff.after), Row(["Difference", *cells], tone="strong")]
    return Table(["Model", *_MEASURES], rows)


def _signed(figure: int) -> str:
    return f"{figure:+,}" if figure else "0"


def _percentage(share: float) -> str:
    return f"{share:+,.2%}" if abs(share) >= 0.0001 else f"{share * 100:+.1g}%"


def _name(change: Change) -> str:
    names = dict.fromkeys(name or "(no layer)" for name in (change.before, change.after) if name is not None)
    return " → ".join(names)


def _cells(changes: Sequence[Change]) -> list[str]:
    bounds = {change.bound for change in changes} - {"exact"}
    sign = _SIGNS["unknown" if len(bounds) > 1 else next(iter(bounds), "exact")]
    macs, flops, params = (sum(getattr(change, key) for change in changes) for key in ("macs", "flops", "params"))
    return [
        f"{mark}{_signed(figure)}" if figure or mark else ""
        for figure, mark in ((macs, sign), (flops, sign), (params, ""))
    ]


def _facts(diff: Diff) -> Iterator[Fact]:
    if not diff.changes:
        yield Fact("Layers", [f"No {'' if diff.bound == 'exact' else 'counted '}layer's cost changed."])
    yield Fact("Rule", list(dict.fromkeys(map(words.rule_line, (diff.before, diff.after)))))
    yield from (Fact("Warning", [warning], "warning") for warning in diff.warnings)
    if diff.bound == "unknown":
        yield Fact("Warning", ["? marks a difference of two lower bounds: the true one may be any."], "warning")
    for report in (diff.before, diff.after):
        if nodes := [f"{item.node} ({item.op})" for item in report.uncounted]:
            yield Fact("Uncounted", [f"{report.model.name}: {listed(nodes, _MOST_UNCOUNTED)}"], "warning")
    yield from (Fact("Note", [note]) for note in diff.notes)
