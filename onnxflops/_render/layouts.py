"""Which blocks make up each kind of result, for the terminal and for Markdown."""

from __future__ import annotations

from onnxflops._render.blocks import Block, Fact, Facts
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
        warnings = [Fact("Warning", [x], "warning") for x in result.warnings] if isinstance(result, Comparison) else []
        return [chosen_table(result, view), *([Facts(warnings)] if warnings else [])]
    return report_blocks(result, view, "{:,}".format) if isinstance(result, Report) else comparison_blocks(result)
