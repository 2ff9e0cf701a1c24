"""Reports as text. These modules read only a Report or a Comparison."""

from __future__ import annotations

import importlib
import json

from onnxflops._render.rows import View
from onnxflops._report.results import Comparison, Report

_MODULES = {"table": "terminal", "csv": "spreadsheet", "markdown": "markdown", "html": "html"}


def render(result: Report | Comparison, format: str, view: View) -> str:
    if format == "json":
        return json.dumps(result.to_dict()) + "\n"
    text: str = importlib.import_module(f"onnxflops._render.{_MODULES[format]}").render(result, view)
    return text
