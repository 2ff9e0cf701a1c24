"""The options that several commands share, declared once."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from onnxflops._method import ConventionName
from onnxflops._syntax import parse_dim, parse_value


class Format(StrEnum):
    table = "table"
    json = "json"


class By(StrEnum):
    layer = "layer"
    op = "op"
    node = "node"


Model = Annotated[str, Argument(metavar="MODEL", help="A model file or folder, or FILE.py:NAME.", show_default=False)]

InputShape = Annotated[
    list[str] | None,
    Option("--input-shape", metavar="SHAPE", help="[NAME=]1,224,224,3[:int64]. Repeatable."),
]
Dim = Annotated[list[str] | None, Option("--dim", metavar="NAME=N", help="Bind a named dimension.")]
Batch = Annotated[int | None, Option("--batch", metavar="N", help="The batch size; an unknown one is 1.")]
InputValue = Annotated[
    list[str] | None, Option("--input-value", metavar="NAME=V", help="Fill an input, as in sr=16000.")
]
InputData = Annotated[
    Path | None, Option("--input-data", metavar="NPZ", help="Real inputs, for validation and measuring.")
]
OutputNode = Annotated[
    list[str] | None, Option("--output-node", metavar="NAME", help="Where the graph ends. Repeatable.")
]
Signature = Annotated[
    str | None, Option("--signature", metavar="NAME", help="The signature of a SavedModel or TFLite file.")
]

OutputFormat = Annotated[
    Format | None,
    Option("--format", metavar="FORMAT", help=f"{', '.join(Format)}. By default, from the ending of -o."),
]
Output = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write the result to FILE.")]
GroupBy = Annotated[By, Option("--by", help="The rows of the table.")]
Depth = Annotated[int | None, Option("--depth", metavar="N", min=1, help="Add up layers below this level of the tree.")]

Convention = Annotated[
    ConventionName,
    Option(
        "--convention", metavar="NAME", help=f"Count as another tool would: {', '.join(get_args(ConventionName)[1:])}."
    ),
]
Training = Annotated[bool, Option("--training", help="Count the forward and the backward pass.")]
SkipZeros = Annotated[bool, Option("--skip-zeros", help="Also give the MACs without zero weights; reads the weights.")]

NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the cache.")]
NoValidate = Annotated[bool, Option("--no-validate", help="Do not compare with the original model.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Load files that can run code.")]
Timeout = Annotated[float, Option("--timeout", metavar="S", help="Seconds for one model.")]


def keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments as the keywords of the Python calls."""
    return {
        "input_shapes": given["input_shape"] or None,
        "dims": dict(map(parse_dim, given["dim"] or ())),
        "batch": given["batch"],
        "input_values": dict(map(parse_value, given["input_value"] or ())),
        "input_data": given["input_data"],
        "output_nodes": given["output_node"],
        "signature": given["signature"],
        "trust_code": given["trust_code"],
        "timeout": given["timeout"],
        "validate": not given.get("no_validate"),
        "cache": not given.get("no_cache"),
        **{name: given[name] for name in ("convention", "training", "skip_zeros") if name in given},
    }
