"""Shapes, values and sizes as people type and paste them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from onnxflops_ir.errors import ModelError

GivenDims = tuple[int | None, ...]

_UNKNOWN = ("none", "null", "?", "-1")
_DTYPES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32", "long": "int64"}
_DTYPE = re.compile(r"bool|string|bfloat16|float(16|32|64)|u?int(8|16|32|64)|complex(64|128)")
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "B": 10**9, "T": 10**12, "P": 10**15}
_BYTE_UNITS = {"": 1, "B": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("KMGTP", 1)
    for ending, base in (("", 1000), ("B", 1000), ("I", 1024), ("IB", 1024))
}
_LEAST_WITHOUT_UNIT = 10**6
_MOST_DIGITS = 18  # fits ONNX's int64


def parse_shape(text: str) -> tuple[str | None, GivenDims, str | None]:
    """`[NAME=]1,224,224,3[:dtype]` as (name, sizes, dtype); a size that is left open is None."""
    name, _, rest = text.rpartition("=")
    sizes, has_dtype, dtype = (part.strip() for part in rest.partition(":"))
    dtype = _DTYPES.get(dtype.lower(), dtype.lower())
    if has_dtype and not _DTYPE.fullmatch(dtype):
        raise ModelError(f"'{text}' does not end in a data type. Write [NAME=]1,128[:int64].")
    if bracketed := re.fullmatch(r"(?:torch\.Size|TensorShape)?\(\[(.*)\]\)|\((.*)\)|\[(.*)\]", sizes, re.DOTALL):
        sizes = next(group for group in bracketed.groups() if group is not None).strip()
        if not sizes:
            return name.strip() or None, (), dtype or None
    parts = re.split(r"\s*[,xX×]\s*|\s+", sizes.removesuffix(",").strip())
    if not all(part.lower() in _UNKNOWN or re.fullmatch(rf"[0-9]{{1,{_MOST_DIGITS}}}", part) for part in parts):
        raise ModelError(f"'{text}' is not a shape. Write whole numbers, as in 1,224,224,3 or NAME=1,128:int64.")
    return name.strip() or None, tuple(None if p.lower() in _UNKNOWN else int(p) for p in parts), dtype or None


def is_shape(text: str) -> bool:
    try:
        parse_shape(text)
    except ModelError:
        return False
    return True


def parse_dim(text: str) -> tuple[str, int]:
    name, _, size = (part.strip() for part in text.rpartition("="))
    if not name or not re.fullmatch(rf"[0-9]{{1,{_MOST_DIGITS}}}", size):
        raise ModelError(f"'{text}' does not bind a dimension. Write NAME=N, as in --dim sequence_length=128.")
    return name, int(size)


def parse_value(text: str) -> tuple[str, Any]:
    """`NAME=VALUE`, where the value is a number, true or false, a list of those, or else text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise ModelError(f"'{text}' does not give a value. Write NAME=VALUE, as in --input-value sr=16000.")
    for read in (lambda: json.loads(value.lower()), lambda: float(value), lambda: json.loads(f"[{value.lower()}]")):
        try:
            return name, read()
        except (ValueError, RecursionError):
            continue
    return name, value


def parse_percentage(text: str) -> Fraction:
    """`5%` or `5`, as 1/20."""
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?%?", text.strip())):
        raise ModelError(f"'{text}' is not a percentage. Write it as in 5% or 0.5%.")
    return Fraction(match.group(1)) / 100


def parse_size(text: str) -> int:
    """`600M`, `1.5G`, `3e9` or `1,000,000`, exactly."""
    return _scaled(text, _UNITS, "Write a number with an optional K, M, G or T, as in 600M or 1.5G.")


def parse_bytes(text: str) -> int:
    """`256KiB`, `1MB`, `1M` or `55,296`, exactly."""
    return _scaled(text, _BYTE_UNITS, "Write bytes as in 256KiB or 1.5MB. KB is 1,000 bytes, and KiB is 1,024.")


def parse_peak_flops(text: str | None) -> int | None:
    return _of_a_device(text, parse_size)


def parse_bandwidth(text: str | None) -> int | None:
    return _of_a_device(text and text.removesuffix("/s"), parse_bytes)


def parse_device_memory(text: str | None) -> int | None:
    return _of_a_device(text, parse_bytes)


def _of_a_device(text: str | None, parse: Callable[[str], int]) -> int | None:
    """Data sheets leave the unit to a heading, so a small bare number is not taken for bytes or FLOPs."""
    if text is None:
        return None
    if (figure := parse(text)) < (1 if re.search("[KMGTP]", text.upper()) else _LEAST_WITHOUT_UNIT):
        raise ModelError(f"'{text}' is too little for a device. Give it with a unit, as in 24GiB, 900GB/s or 100T.")
    return figure


def _scaled(text: str, units: dict[str, int], advice: str) -> int:
    number = r"(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+(?:_[0-9]+)*)(?:\.[0-9]+)?|\.[0-9]+"
    match = re.fullmatch(rf"((?:{number})(?:E\+?[0-9]{{1,2}})?) ?({'|'.join(units)})", text.strip().upper())
    # 1,500G would be 1.5 G to some and 1500 G to others.
    if match is None or len(text) > 25 or ("," in text and units[match.group(2)] > 1):
        raise ModelError(f"'{text}' is not a size. {advice}")
    return int(Fraction(match.group(1).replace(",", "")) * units[match.group(2)])
