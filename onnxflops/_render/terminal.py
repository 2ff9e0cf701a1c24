"""The terminal report. Every string reaches Rich as Text, so that no name is read as markup."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from onnxflops._render import words
from onnxflops._render.rows import View, rows_of
from onnxflops._report import Report

_MOST_LISTED = 6
_STYLES = {"passed": "green", "exact": "green", "failed": "bold red", "lower_bound": "bold yellow"}


def report_text(report: Report, view: View) -> str:
    heading = [
        ("Model", plain(f"{report.model.name} ({report.model.format})", "bold")),
        ("Inputs", _listed(map(words.tensor_text, report.inputs))),
        ("Outputs", _listed(map(words.tensor_text, report.outputs))),
    ]
    return to_text([facts(heading), _rows_table(report, view), _totals(report), facts(_verdicts(report))], view)


def to_text(blocks: Iterable[RenderableType], view: View) -> str:
    """The blocks with a blank line between them."""
    buffer = io.StringIO()
    console = Console(file=buffer, width=view.width, force_terminal=view.color, no_color=not view.color)
    for block in blocks:
        console.print(block, highlight=False)
        console.print()
    return "\n".join(line.rstrip() for line in buffer.getvalue().rstrip().splitlines()) + "\n"


def plain(text: str, style: str = "") -> Text:
    return Text(words.printable(text), style=style)


def facts(items: Iterable[tuple[str, Text]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", min_width=10)
    grid.add_column(overflow="fold")
    for label, text in items:
        grid.add_row(label, text)
    return grid


def number_table(first: str, columns: Sequence[str]) -> Table:
    """Names fold and numbers never do, so that nothing is cut off in a narrow terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(plain(first), overflow="fold")
    for column in columns:
        table.add_column(plain(column), justify="right", no_wrap=True)
    return table


def _listed(lines: Iterable[str]) -> Text:
    items = list(lines)
    if len(items) > _MOST_LISTED:
        items[_MOST_LISTED - 1 :] = [f"and {len(items) - _MOST_LISTED + 1:,} more (see --format json)"]
    return Text("\n").join(map(plain, items or ["none"]))


def _rows_table(report: Report, view: View) -> Table:
    rows = rows_of(report, view)
    shown = [row for row in rows if row.flops or row.params]
    table = number_table(view.by.capitalize(), ["MACs", "FLOPs", "Share", *(["Params"] if view.by == "layer" else [])])
    for row in shown:
        name = plain(row.name) + (Text("\n  ") + plain(row.detail, "dim") if row.detail else "")
        macs, flops, params = (words.rounded(number) if number else "" for number in (row.macs, row.flops, row.params))
        table.add_row(name, macs, flops, words.share(row.flops, report.totals.flops), *[params][: view.by == "layer"])
    if len(shown) < len(rows):
        table.add_row(plain(f"({len(rows) - len(shown):,} more with no counted cost)", "dim"))
    return table


def _totals(report: Report) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", min_width=10)
    grid.add_column(justify="right", style="bold", no_wrap=True)
    grid.add_column(justify="right", no_wrap=True)
    grid.add_column(style="dim")
    bound, totals = words.at_least(report), report.totals
    for label, number, sign, remark in (
        ("MACs", totals.macs, bound, ""),
        ("FLOPs", totals.flops, bound, ""),
        ("Parameters", totals.params, "", words.params_line(report)),
    ):
        grid.add_row(label, sign + words.rounded(number), f"{sign}{number:,}", remark)
    return grid


def _verdicts(report: Report) -> list[tuple[str, Text]]:
    lines = [
        ("Rule", plain(report.rule)),
        ("Certainty", plain(words.certainty_line(report), _STYLES.get(report.certainty, "yellow"))),
    ]
    if report.uncounted:
        lines.append(("Uncounted", _listed(f"{item.node} ({item.op}): {item.reason}" for item in report.uncounted)))
    lines.append(("Validation", plain(words.validation_line(report), _STYLES.get(report.validation.status, ""))))
    return lines + [("Note", plain(note)) for note in report.notes]
