"""Reports as text. These modules read only a Report."""

from __future__ import annotations

import json

from onnxflops._render.rows import View
from onnxflops._report import Report


def render_report(report: Report, format: str, view: View) -> str:
    if format == "json":
        return json.dumps(report.to_dict(), indent=1) + "\n"
    from onnxflops._render import terminal

    return terminal.report_text(report, view)
