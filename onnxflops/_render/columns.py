"""A table for a paper: the columns that the user chose, with exact or rounded figures."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from onnxflops._render import words
from onnxflops._render.blocks import Row, Table
from onnxflops._render.records import Record, columns_of, records_of
from onnxflops._render.rows import View
from onnxflops._report.comparison import Comparison, reports_of
from onnxflops._report.records import SCHEMA_VERSION
from onnxflops._report.results import Report
from onnxflops._report.summaries import sizes_text
from onnxflops_ir.errors import ModelError

# By the name that a column has in the CSV.
_HEADINGS = {
    "inputs": "Input",
    "params": "Params",
    "active_params": "Active params",
    "macs": "MACs",
    "flops": "FLOPs",
    "tool_flops": "",
    "nonzero_macs": "Nonzero MACs",
    "unmasked_macs": "Unmasked MACs",
    "flops_per_token": "FLOPs per token",
    "weight_bytes": "Weights",
    "peak_activation_bytes": "Peak activations",
    "cache_bytes": "Cache",
    "peak_bytes": "Training peak",
}
_SHORT_NAMES = {"input": "inputs", "parameters": "params", "tool": "tool_flops"}
_BOUNDED = ("macs", "flops", "nonzero_macs", "unmasked_macs", "flops_per_token", "peak_activation_bytes")
_USUAL = ("inputs", "macs", "flops", "params", "tool_flops")
_DIGITS = 3
_FOR_A_TOOL = "It takes a --convention whose tool reads these models. The column 'flops' follows its rules for any."


def read_columns(given: str | Iterable[str] | None) -> tuple[str, ...]:
    names = [str(name).strip().lower() for name in (given.split(",") if isinstance(given, str) else given or ())]
    columns = tuple(dict.fromkeys(_SHORT_NAMES.get(name, name) for name in names))
    if unknown := [name for name in columns if name not in _HEADINGS]:
        raise ModelError(f"There is no column '{unknown[0]}'. Choose among: {', '.join(_HEADINGS)}.")
    return columns


def chosen_records(result: Report | Comparison, view: View) -> list[Record]:
    """An error or a lower bound keeps the column that says so."""
    records = records_of(result, view)
    kept = ["name", *_columns(records, view)] if view.columns else columns_of(records)
    kept += ["error"] if any(record.get("error") for record in records) else []
    kept += ["certainty"] if any(record.get("certainty") == "lower_bound" for record in records) else []

    def value(record: Record, key: str) -> Any:
        is_rounded = view.round and key in _HEADINGS and isinstance(record.get(key), int)
        return _figure(record[key], key, view) if is_rounded else record.get(key)

    return [{key: value(record, key) for key in kept} for record in records]


def chosen_table(result: Report | Comparison, view: View) -> Table:
    """A report's table has its layers, and their total as its last row."""
    models = result if isinstance(result, Comparison) else Comparison(SCHEMA_VERSION, (result,))
    records = [
        {**record, "inputs": sizes_text(model)} if isinstance(model, Report) else record
        for record, model in zip(records_of(models, view), models.models, strict=True)
    ]
    if isinstance(result, Report):
        rows = records_of(replace(result, profile=None), view)
        columns = _columns([*rows, *records] if view.columns else rows, view)
        records = [*(x for x in rows if any(x.get(key) for key in columns)), {**records[0], "name": "Total"}]
    else:
        columns = _columns(records, view)
        records = [{**record, "name": name} for record, name in zip(records, _short_names(records), strict=True)]
    tools = {report.convention for report in reports_of(models) if report.totals.tool_flops is not None}
    headings = [_HEADINGS[key] or " / ".join(map(words.tool_heading, sorted(tools))) for key in columns]
    first = "Model" if isinstance(result, Comparison) else view.by.capitalize()
    return Table([first, *headings], [_row(record, columns, view) for record in records])


def _columns(records: list[Record], view: View) -> list[str]:
    present = columns_of(records)
    if any(not record.get("error") for record in records) and (lacking := set(view.columns).difference(present)):
        advice = _FOR_A_TOOL if min(lacking) == "tool_flops" else "Add the option that gives it, or leave it out."
        raise ModelError(f"No row has a figure for '{min(lacking)}'. {advice}")
    return list(view.columns) or [key for key in _USUAL if key in present] or ["inputs"]


def _short_names(records: list[Record]) -> list[str]:
    """A function's name says enough without its script's, unless two are alike."""
    names = [str(record["name"]) for record in records]
    short = [name.partition(".py:")[2] or name for name in names]
    return short if len(set(short)) == len(short) else names


def _row(record: Record, columns: list[str], view: View) -> Row:
    if record.get("error"):
        return Row([record["name"], "failed"])
    bound = "≥ " if record.get("certainty") == "lower_bound" else ""
    lacking = "n/a" if "inputs" in record else ""  # a layer need not have every figure of its model
    cells = (
        (bound if key in _BOUNDED else "") + _figure(value, key, view) if isinstance(value, int) else value or lacking
        for key, value in ((key, record.get(key)) for key in columns)
    )
    return Row([record["name"], *cells])


def _figure(value: int, key: str, view: View) -> str:
    if not view.round:
        return f"{value:,}"
    if key.endswith("params"):
        return words.parameters(value, _DIGITS)
    return words.rounded(value, "B" if key.endswith("bytes") else "", _DIGITS)
