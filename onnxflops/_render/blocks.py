"""What a report says, as tables and labelled lines that the terminal, Markdown and HTML each draw their own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

Tone = Literal["", "strong", "quiet", "good", "warning", "bad"]


class Fact(NamedTuple):
    label: str
    lines: Sequence[str]
    tone: Tone = ""


class Facts(NamedTuple):
    items: Sequence[Fact]


class Row(NamedTuple):
    cells: Sequence[str]
    detail: str = ""  # a second line under the first cell
    tone: Tone = ""


class Table(NamedTuple):
    """The first column holds names, and the others numbers."""

    headings: Sequence[str]
    rows: Sequence[Row]


Block = Facts | Table
