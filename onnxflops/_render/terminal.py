"""Blocks for a terminal. Every string reaches Rich as Text, so that no name is read as markup."""

from __future__ import annotations

import io
from collections.abc import Iterable

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from onnxflops._render import words
from onnxflops._render.blocks import Block, Facts, Row, Table, Tone
from onnxflops._render.comparison_blocks import comparison_blocks
from onnxflops._render.report_blocks import report_blocks
from onnxflops._render.rows import View
from onnxflops._report import Comparison, Report

_MOST_ROWS = 2000  # more would take seconds to draw, and leave any terminal's history
_STYLES = {"": "", "strong": "bold", "quiet": "dim", "good": "green", "warning": "yellow", "bad": "bold red"}


def render(result: Report | Comparison, view: View) -> str:
    if isinstance(result, Comparison):
        return draw(comparison_blocks(result), view)
    return draw(map(_shortened, report_blocks(result, view, words.rounded)), view)


def _shortened(block: Block) -> Block:
    if isinstance(block, Facts) or len(block.rows) <= _MOST_ROWS:
        return block
    rest = Row([f"({len(block.rows) - _MOST_ROWS:,} more rows: use --depth, or --format csv)"], tone="warning")
    return Table(block.headings, [*block.rows[:_MOST_ROWS], rest])


def draw(blocks: Iterable[Block], view: View) -> str:
    buffer = io.StringIO()
    console = Console(file=buffer, width=view.width, force_terminal=view.color, no_color=not view.color)
    for block in blocks:
        console.print(_facts(block) if isinstance(block, Facts) else _table(block))
        console.print()
    return "\n".join(line.rstrip() for line in buffer.getvalue().rstrip().split("\n")) + "\n"


def _text(lines: Iterable[str], tone: Tone = "") -> Text:
    return Text("\n".join(map(words.printable, lines)), style=_STYLES[tone])


def _facts(facts: Facts) -> rich.table.Table:
    grid = rich.table.Table.grid(padding=(0, 2))
    grid.add_column(min_width=10, max_width=30, overflow="fold")
    grid.add_column(overflow="fold")
    for fact in facts.items:
        grid.add_row(_text([fact.label], "strong"), _text(fact.lines, fact.tone))
    return grid


def _table(table: Table) -> rich.table.Table:
    """Names fold and numbers never do, so that nothing is cut off in a narrow terminal."""
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    drawn.add_column(_text(table.headings[:1]), overflow="fold")
    for heading in table.headings[1:]:
        drawn.add_column(_text([heading]), justify="right", no_wrap=True)
    for row in table.rows:
        name = _text(row.cells[:1], row.tone)
        if row.detail:
            name = Text("\n").join([name, _text((f"  {line}" for line in row.detail.split("\n")), "quiet")])
        drawn.add_row(name, *(_text(cell.split("\n"), row.tone) for cell in row.cells[1:]))
    return drawn
