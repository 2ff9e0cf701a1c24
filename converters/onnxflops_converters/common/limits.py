"""Bounds on what a file can make a converter do, each well above any real model."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from onnxflops_ir.errors import ModelError

MOST_WEIGHT_ELEMENTS = 2**30  # of one tensor that a file describes without storing it


def check_weight(name: str, shape: Iterable[int | None]) -> None:
    if (elements := prod(size or 0 for size in shape)) > MOST_WEIGHT_ELEMENTS:
        raise ModelError(
            f"The tensor '{name}' would have {elements:,} elements, and the limit is {MOST_WEIGHT_ELEMENTS:,}. "
            "If the file is sound, export it to ONNX, whose weights are never loaded."
        )
