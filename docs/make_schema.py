"""Write report.schema.json from the report's classes: `python docs/make_schema.py`."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from onnxflops._report.comparison import Comparison
from onnxflops._report.difference import Diff
from onnxflops._report.results import Report

PATH = Path(__file__).with_name("report.schema.json")


def schema() -> dict[str, Any]:
    generated = TypeAdapter(Report | Comparison | Diff).json_schema()
    for definition in generated["$defs"].values():
        for field in definition["properties"].values():
            field.pop("title", None)
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "An onnxflops report, version 1"}
    return header | generated


if __name__ == "__main__":
    PATH.write_text(json.dumps(schema(), indent=1) + "\n")
