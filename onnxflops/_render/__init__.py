"""Reports as text. These modules read only a Report, a Comparison or a Diff."""

from __future__ import annotations

import importlib
import json
from typing import TYPE_CHECKING

from onnxflops._render import viewers
from onnxflops._render.rows import View
from onnxflops._report.results import Report

if TYPE_CHECKING:
    from onnxflops._report.comparison import Comparison
    from onnxflops._report.difference import Diff

_MODULES = {"table": "terminal", "csv": "spreadsheet", "markdown": "markdown", "latex": "latex", "html": "html"}
VIEWERS = {"netron": viewers.netron, "model-explorer": viewers.model_explorer}


def render(result: Report | Comparison | Diff, format: str, view: View) -> str:
    if format == "json":
        return json.dumps(result.to_dict()) + "\n"
    if format in VIEWERS and isinstance(result, Report):
        return VIEWERS[format](result)
    text: str = importlib.import_module(f"onnxflops._render.{_MODULES[format]}").render(result, view)
    return text
