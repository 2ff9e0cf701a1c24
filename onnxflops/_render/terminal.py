"""Blocks for a terminal. Not drawn by Rich, whose tables take longer to lay out than BERT takes to count."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING

from onnxflops._render import words
from onnxflops._render.blocks import Block, Facts, Row, Table, Tone
from onnxflops._render.report_blocks import report_blocks
from onnxflops._render.rows import FILE_WIDTH, TREE_ROWS, View
from onnxflops._report.results import Report

if TYPE_CHECKING:
    from onnxflops._report.comparison import Comparison
    from onnxflops._report.difference import Diff

_ANSI = {"strong": "1", "quiet": "2", "good": "32", "warning": "33", "bad": "1;31"}
_GAP = "  "
_LABEL_WIDTHS = range(10, 31)
_LEAST_NAME_WIDTH = 12
_SCREEN = 60  # lines
_LEAST_TREE_ROWS = 10
_MOST_TRIES = 8


def render(result: Report | Comparison | Diff, view: View) -> str:
    if view.is_for_a_paper or not isinstance(result, Report):
        from onnxflops._render.layouts import blocks_of

        return draw(blocks_of(result, view), view)
    text = draw(report_blocks(result, view, words.rounded), view)
    for _ in range(_MOST_TRIES):  # the tree gives way to long notes
        if view.tree_rows is None or view.tree_rows == _LEAST_TREE_ROWS or (excess := text.count("\n") - _SCREEN) <= 0:
            break
        view = view._replace(tree_rows=max(view.tree_rows - excess, _LEAST_TREE_ROWS))
        text = draw(report_blocks(result, view, words.rounded), view)
    return text


def plain(result: Report | Comparison | Diff) -> str:
    """For `print`: no colour, and one width wherever it goes."""
    return render(result, View(width=FILE_WIDTH, tree_rows=TREE_ROWS)).removesuffix("\n")


def draw(blocks: Iterable[Block], view: View) -> str:
    drawn = (_facts(block, view) if isinstance(block, Facts) else _table(block, view) for block in blocks)
    return "\n".join("".join(f"{line.rstrip()}\n" for line in lines) for lines in drawn)


def _facts(facts: Facts, view: View) -> Iterator[str]:
    longest = max((len(fact.label) for fact in facts.items), default=0)
    width = min(max(longest, _LABEL_WIDTHS[0]), _LABEL_WIDTHS[-1])
    for fact in facts.items:
        lines = [part for line in fact.lines for part in _wrapped(line, view.width - width - len(_GAP))]
        for label, line in zip_longest(_wrapped(fact.label, width), lines, fillvalue=""):
            yield _padded(label, width, "strong", view) + _GAP + _painted(line, fact.tone, view)


def _table(table: Table, view: View) -> Iterator[str]:
    """Names wrap and numbers never do, so that nothing is cut off in a narrow terminal."""
    rows = [Row(table.headings, tone="strong"), *table.rows]
    widths = [
        max(len(line) for row in rows for cell in row.cells[index : index + 1] for line in cell.split("\n"))
        for index in range(1, len(table.headings))
    ]
    numbers = sum(widths) + len(_GAP) * len(widths)
    longest = max(_cells(words.printable(line)) for row in rows for line in (row.cells[0], *_details(row)))
    name_width = min(longest, max(view.width - numbers, _LEAST_NAME_WIDTH))
    for row in rows:
        names: list[tuple[str, Tone]] = [(part, row.tone) for part in _wrapped(row.cells[0], name_width, _indent(row))]
        names += [(part, "quiet") for line in _details(row) for part in _wrapped(line, name_width, _GAP)]
        figures = zip_longest(*(cell.split("\n") for cell in row.cells[1:]), fillvalue="")
        lines = ["".join(_GAP + text.rjust(size) for text, size in zip(line, widths, strict=False)) for line in figures]
        for index in range(max(len(names), len(lines))):
            name, tone = names[index] if index < len(names) else ("", row.tone)
            yield _padded(name, name_width, tone, view) + _painted("".join(lines[index : index + 1]), row.tone, view)
        if row is rows[0]:
            yield "─" * (name_width + numbers)


def _indent(row: Row) -> str:
    name = row.cells[0]
    return " " * min(len(name) - len(name.lstrip(" ")), _LEAST_NAME_WIDTH // 3)


def _details(row: Row) -> list[str]:
    return [_GAP + line for line in row.detail.split("\n") if line]


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    text = words.printable(text)
    if _cells(text) <= width:
        return [text]
    has_wide_characters = _cells(text) > len(text)
    return textwrap.wrap(text, width // (1 + has_wide_characters), subsequent_indent=indent, break_on_hyphens=False)


def _cells(text: str) -> int:
    return len(text) + (0 if text.isascii() else sum(unicodedata.east_asian_width(char) in "WF" for char in text))


def _padded(text: str, width: int, tone: Tone, view: View) -> str:
    return _painted(text, tone, view) + " " * (width - _cells(text))


def _painted(text: str, tone: Tone, view: View) -> str:
    return f"\x1b[{_ANSI[tone]}m{text}\x1b[0m" if view.color and tone and text.strip() else text
