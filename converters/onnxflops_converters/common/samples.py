"""Inputs to run a source model on."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxflops_ir.network import Input


def sample_input(item: Input, *, blank: bool = False) -> NDArray[Any]:
    """The input's value if it has one. Else zeros if `blank`, or the user's data, or seeded noise."""
    if item.value is not None:
        return item.value
    if item.data is not None and not blank:
        return item.data
    if item.dtype == "string":
        return np.full(item.shape, b"" if blank else b"a few words of text", object)
    is_quantized = item.dtype in ("int8", "uint8", "int16")
    if blank or not (is_quantized or "float" in item.dtype):  # wide integers are indices or sizes, where 1 is safe
        return np.full(item.shape, not blank, item.dtype)
    low, high = (np.iinfo(item.dtype).min, np.iinfo(item.dtype).max) if is_quantized else (0, 1)
    noise = np.random.default_rng(0).random(item.shape, np.float32 if is_quantized else np.float64)
    return np.asarray(low + noise * (high - low)).astype(item.dtype)
