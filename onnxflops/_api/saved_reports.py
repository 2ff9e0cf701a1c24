"""Read JSON that `count` or `compare` wrote."""

from __future__ import annotations

import json
from pathlib import Path

from onnxflops._report.comparison import Comparison, Failure
from onnxflops._report.results import Report
from onnxflops_ir.errors import ModelError


def read_saved(path: Path) -> tuple[Report | Failure, ...]:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    except (RecursionError, ValueError):
        data = None
    if not isinstance(data, dict) or "schema_version" not in data:
        raise ModelError(f"{path} is not a whole JSON report. Make one with `onnxflops count MODEL -o FILE.json`.")
    try:
        return Comparison.from_dict(data).models if "models" in data else (Report.from_dict(data),)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def read_baseline(path: Path) -> Report:
    saved = read_saved(path)
    if len(saved) != 1 or not isinstance(saved[0], Report):
        raise ModelError(f"{path} is not the report of one model. Make one with `onnxflops count MODEL -o FILE.json`.")
    return saved[0]
