"""A table for a paper. It is plain ASCII and needs only booktabs, whatever the layers are called."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from onnxflops._render import words
from onnxflops._render.blocks import Row, Table
from onnxflops._render.columns import chosen_table
from onnxflops._render.report_blocks import report_blocks
from onnxflops._render.rows import View
from onnxflops._report.comparison import Comparison, reports_of
from onnxflops._report.results import Report
from onnxflops._report.summaries import sizes_text

_ROWS_ON_A_PAGE = 40  # a tabular cannot break, so a longer one is cut into several
_LINE_OF_A_NAME = re.compile(r".{1,40}$|.{20,39}[/._ ]|.{1,40}")
_SIGNS = {
    **{char: f"\\{char}" for char in "_&%#"},
    **{
        char: f"${math}$"
        for char, math in zip("<>|×≥≤−", ("<", ">", "|", r"\times", r"\geq", r"\leq", "-"), strict=True)
    },
    # Only the typewriter font has all of these in every font encoding.
    **{char: f"\\texttt{{\\char{ord(char)}}}" for char in '\\{}~^$"'},
    # After a line's end, two of these would be read as its options, and the others form ligatures.
    **{char: f"{{{char}}}" for char in "[*`'"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True))


def render(result: Report | Comparison, view: View) -> str:
    reports = [result] if isinstance(result, Report) else reports_of(result)
    remarks = ["Needs \\usepackage{booktabs}.", *dict.fromkeys(map(words.rule_line, reports))]
    if isinstance(result, Report):
        remarks += [f"{result.model.name} at {sizes_text(result)}; {words.certainty_line(result)}"]
        remarks += [f"Validation {result.validation.status}", *result.notes]
    else:
        remarks += result.warnings
        remarks += [f"{x.model.name} at {sizes_text(x)}; {words.certainty_line(x)}" for x in reports]
    if isinstance(result, Report) and not view.is_for_a_paper:
        table = next(block for block in report_blocks(result, view, "{:,}".format) if isinstance(block, Table))
        tables = _tabulars(table, [*_total(result, table.headings), *_tool(result, table.headings)])
    else:
        table = chosen_table(result, view)
        end = len(table.rows) - isinstance(result, Report)
        tables = _tabulars(Table(table.headings, table.rows[:end]), table.rows[end:])
    return "".join(map(_comment, remarks)) + "\n".join(tables)


def _total(report: Report, headings: Sequence[str]) -> list[Row]:
    totals, bound = report.totals, words.at_least(report)
    counts = {"MACs": totals.macs, "FLOPs": totals.flops, "Nonzero MACs": totals.nonzero_macs or 0}
    cells = {heading: f"{bound}{count:,}" for heading, count in counts.items()} | {"Params": f"{totals.params:,}"}
    figures = [cells.get(heading, "") for heading in headings[1:]]
    return [Row(["Total", *figures])] if any(figures) else []


def _tool(report: Report, headings: Sequence[str]) -> list[Row]:
    """The figure that stands beside published ones."""
    if (flops := report.totals.tool_flops) is None or "FLOPs" not in headings:
        return []
    return [
        Row(
            [
                f"{words.tool_heading(report.convention)}{words.tool_remark(report)}",
                *(f"{flops:,}" * (name == "FLOPs") for name in headings[1:]),
            ]
        )
    ]


def _tabulars(table: Table, last: Sequence[Row]) -> Iterator[str]:
    columns = len(table.headings)
    lines = [line for row in table.rows for line in _lines(row, columns)]
    for start in range(0, len(lines) or 1, _ROWS_ON_A_PAGE):
        body = lines[start : start + _ROWS_ON_A_PAGE]
        if last and start + _ROWS_ON_A_PAGE >= len(lines):
            body += [r"\midrule", *(line for row in last for line in _lines(row, columns))]
        head = [f"\\begin{{tabular}}{{l{'r' * (columns - 1)}}}", r"\toprule", *_lines(Row(table.headings), columns)]
        yield "\n".join([*head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _lines(row: Row, columns: int) -> Iterator[str]:
    """A long name goes on in the rows below, which keeps the table on the page."""
    name, *rest = _LINE_OF_A_NAME.findall(words.printable(row.cells[0])) or [""]
    cells = [_escaped(cell) for cell, _ in zip_longest([name, *row.cells[1:]], range(columns), fillvalue="")]
    # booktabs would take a bracket after a rule for the rule's trimming.
    yield "{}" * name.lstrip().startswith("(") + " & ".join(cells) + r" \\"
    yield from (rf"\quad {_escaped(part)} \\" for part in rest)


def _escaped(text: str) -> str:
    return re.sub(r"-(?=-)|,(?=,)", r"\g<0>{}", "".join(map(_character, unicodedata.normalize("NFC", text))))


def _character(char: str) -> str:
    if char in _SIGNS or (char.isascii() and char.isprintable()):
        return _SIGNS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[U+{ord(char):04X}]}}"  # pdflatex has no glyph for it


def _comment(text: str) -> str:
    """TeX reads ^^M as the end of a line."""
    line = words.printable(text[:1000]).replace("×", "x").replace("^", "^ ")
    return f"% {line.encode('ascii', 'backslashreplace').decode()}\n"
