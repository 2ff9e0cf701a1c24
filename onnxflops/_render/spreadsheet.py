"""CSV: exact numbers, one row for each layer, op, node or model, and no row of totals to be added up twice."""

from __future__ import annotations

import csv
import io
from dataclasses import fields
from typing import Any

from onnxflops._render import words
from onnxflops._render.columns import chosen_records
from onnxflops._render.records import columns_of, records_of
from onnxflops._render.rows import View
from onnxflops._report.comparison import Comparison
from onnxflops._report.difference import Change, Diff
from onnxflops._report.results import Report


def render(result: Report | Comparison | Diff, view: View) -> str:
    if isinstance(result, Diff):
        records, columns = records_of(result, view), [field.name for field in fields(Change)]
    else:
        records = chosen_records(result, view) if view.is_for_a_paper else records_of(result, view)
        columns = columns_of(records)
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _inert(value) for column, value in record.items()} for record in records)
    return buffer.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; a leading apostrophe keeps it text."""
    if not isinstance(value, str):
        return value
    text = words.printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
