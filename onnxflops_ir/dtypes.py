"""Data types by name: numpy's and ml_dtypes' names, and "string"."""

from __future__ import annotations

import re
from functools import cache

import numpy as np
from onnx import TensorProto, helper

_NAMES: dict[int, str] = {
    code: "string" if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code).name
    for code in helper.get_all_tensor_dtypes()
}
_CODES = {name: code for code, name in _NAMES.items()}


def name_of(code: int) -> str:
    return _NAMES.get(code, "undefined")


def code_of(name: str) -> int:
    return _CODES.get(name, TensorProto.UNDEFINED)


@cache
def name_of_numpy(dtype: np.dtype[np.generic]) -> str:
    return "string" if dtype.kind in "OSU" else dtype.name


def to_numpy(name: str) -> np.dtype[np.generic]:
    return helper.tensor_dtype_to_np_dtype(_CODES[name])


def is_float(name: str) -> bool:
    return "float" in name or "complex" in name


@cache
def bits(name: str) -> int:
    """The stored width of one element; a byte where the type has no fixed width."""
    width = re.search(r"\d+", name)
    return int(width.group()) if width else 8


def bytes_of(elements: int, name: str) -> int:
    return -(-elements * bits(name) // 8)
