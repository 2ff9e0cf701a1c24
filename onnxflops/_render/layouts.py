"""Which blocks make up each kind of result, for the terminal and for Markdown."""

from __future__ import annotations

from onnxflops._render.blocks import Block
from onnxflops._render.columns import chosen_table
from onnxflops._render.comparison_blocks import comparison_blocks
from onnxflops._render.diff_blocks import diff_blocks
from onnxflops._render.report_blocks import report_blocks
from onnxflops._render.rows import View
from onnxflops._report.comparison import Comparison
from onnxflops._report.difference import Diff
from onnxflops._report.results import Report


def blocks_of(result: Report | Comparison | Diff, view: View, most_changes: int | None = None) -> list[Block]:
    """A report's rows have exact figures here."""
    if isinstance(result, Diff):
        return diff_blocks(result, most_changes)
    if view.is_for_a_paper:
        return [chosen_table(result, view)]
    return report_blocks(result, view, "{:,}".format) if isinstance(result, Report) else comparison_blocks(result)
