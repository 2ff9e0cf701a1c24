"""What a report says, as tables and labelled lines that the terminal, Markdown and HTML each draw their own way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["", "strong", "quiet", "good", "warning", "bad"]


@dataclass(frozen=True)
class Fact:
    label: str
    lines: Sequence[str]
    tone: Tone = ""


@dataclass(frozen=True)
class Facts:
    items: Sequence[Fact]


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    detail: str = ""  # a second line under the first cell
    tone: Tone = ""


@dataclass(frozen=True)
class Table:
    """The first column holds names, and the others numbers."""

    headings: Sequence[str]
    rows: Sequence[Row]


Block = Facts | Table
