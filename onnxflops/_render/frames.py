"""The rows of the CSV as a pandas DataFrame, in which no count is ever a float."""

from __future__ import annotations

from typing import Any, get_args

from onnxflops._render.records import columns_of, records_of
from onnxflops._render.rows import By, View
from onnxflops._report.comparison import Comparison
from onnxflops._report.results import Report
from onnxflops_ir.errors import ModelError


def data_frame(result: Report | Comparison, by: By = "layer") -> Any:
    if by not in get_args(By):
        raise ModelError(f"There are no rows by {by!r}. Give one of {', '.join(map(repr, get_args(By)))}.")
    try:
        import pandas
    except ImportError:
        raise ModelError("to_pandas() needs pandas. Run: pip install pandas") from None
    records = records_of(result, View(by))
    columns = {column: [record.get(column) for record in records] for column in columns_of(records)}
    return pandas.DataFrame({name: pandas.Series(values, dtype=_dtype(values)) for name, values in columns.items()})


def _dtype(values: list[Any]) -> str | None:
    """Left to itself, pandas turns integers into floats beside a missing value, and lets their sum wrap around."""
    known = [value for value in values if value is not None]
    if not known or any(type(value) is not int for value in known):
        return None
    if sum(map(abs, known)) >= 2**63:
        return "object"
    return "int64" if len(known) == len(values) else "Int64"
