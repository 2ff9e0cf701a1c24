"""Blocks as GitHub-flavoured Markdown, with everything from a model escaped."""

from __future__ import annotations

import html
import re
from itertools import zip_longest

from onnxflops._render import words
from onnxflops._render.blocks import Facts, Table
from onnxflops._render.layouts import blocks_of
from onnxflops._render.rows import View
from onnxflops._report.comparison import Comparison
from onnxflops._report.difference import Diff
from onnxflops._report.results import Report

# An underscore inside a word is safe, and too common to escape. The last two would make links of bare addresses.
_ACTIVE = re.compile(r"[\\`*\[\]|~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")
_MOST_CHANGES = 30  # a comment on a pull request holds 65,536 characters


def render(result: Report | Comparison | Diff, view: View) -> str:
    blocks = blocks_of(result, view, _MOST_CHANGES)
    # Two lists in a row would be read as one loose list.
    text = "".join(_facts(block) if isinstance(block, Facts) else f"\n{_table(block)}\n" for block in blocks)
    return text.replace("\n\n\n", "\n\n").strip() + "\n"


def _escaped(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", html.escape(words.printable(text), quote=False))


def _facts(facts: Facts) -> str:
    return "".join(
        (f"- **{fact.label}:** " if fact.label else "  <br>") + "<br>".join(map(_escaped, fact.lines)) + "\n"
        for fact in facts.items
    )


def _table(table: Table) -> str:
    lines = [[_escaped(heading) for heading in table.headings], ["---", *["--:"] * (len(table.headings) - 1)]]
    for row in table.rows:
        name = [row.cells[0], *(row.detail.split("\n") if row.detail else ())]
        cells = ["<br>".join(map(_escaped, parts)) for parts in (name, *(cell.split("\n") for cell in row.cells[1:]))]
        lines.append([cell for cell, _ in zip_longest(cells, table.headings, fillvalue="")])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
