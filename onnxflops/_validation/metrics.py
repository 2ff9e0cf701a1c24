"""How far two results are apart, and how far a correct conversion may be. docs/validation.md gives the reasons."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from onnxflops_ir.graph import Array

FLOAT_BOUND = 1e-3
HALF_BOUND = 0.03
QUANTIZED_BOUND = 0.1
# A softmax or sigmoid magnifies a quantized model's rounding; its input is held to the bound above instead.
SATURATED_BOUND = 0.6

_LEAST_SPREAD = 0.01  # of the norm: below this, float32 rounding alone would be a large part of the spread
_INFINITE = 1e38  # masks give infinity as the largest number, which is not the same in bfloat16 and float32
_PIECE = 8192  # elements that are widened at once, and stay in the cache
_DENORMAL = 1e-30  # runtimes differ in whether they flush such values to zero


def bound_for(dtypes: Iterable[str]) -> float:
    """The bound for a model that computes in, or dequantizes from, these types."""
    kinds = set(dtypes)
    if any("int" in kind or kind.startswith(("float8", "float4", "bfloat")) for kind in kinds):
        return QUANTIZED_BOUND
    return HALF_BOUND if "float16" in kinds else FLOAT_BOUND


def is_discrete(array: Array) -> bool:
    """Labels and indices, as opposed to measurements, which 8- and 16-bit integers are in a quantized model."""
    return array.dtype.kind in "bOSU" or (array.dtype.kind in "iu" and array.dtype.itemsize > 2)


def is_quantized(array: Array) -> bool:
    return array.dtype.kind in "iu" and not is_discrete(array)


def beyond_a_step(expected: Array, actual: Array) -> float:
    """The distance of two quantized tensors, less the one step by which two correct roundings can differ."""
    difference = actual.astype(np.int32) - expected
    return distance(expected, actual - np.sign(difference), centred=True)


def distance(expected: Array, actual: Array, *, centred: bool) -> float:
    """The relative L2 error, or for discrete values the share that differ.

    `centred` measures against the spread of `expected`, so that nearly uniform outputs do not hide an error.
    """
    if expected.shape != actual.shape:
        return math.inf
    if is_discrete(expected):
        return float(np.mean(expected != actual)) if expected.size else 0.0
    count, total, squares, errors = 0, 0j, 0.0, 0.0
    wide = np.complex128 if "c" in (expected.dtype.kind, actual.dtype.kind) else np.float64
    expected, actual = expected.reshape(-1), actual.reshape(-1)
    for start in range(0, expected.size, _PIECE):
        reference, result = (array[start : start + _PIECE].astype(wide) for array in (expected, actual))
        if not _squares(reference) + _squares(result) < _INFINITE:
            finite = np.abs(reference) < _INFINITE
            if not np.array_equal(finite, np.abs(result) < _INFINITE):
                return math.inf
            reference, result = reference[finite], result[finite]
        count, total = count + reference.size, total + reference.sum()
        squares, errors = squares + _squares(reference), errors + _squares(result - reference)
    is_integer = expected.dtype.kind in "iu"  # whose zero point is no part of the signal
    if (centred or is_integer) and count > 2:
        least = QUANTIZED_BOUND if is_integer else _LEAST_SPREAD
        squares = max(squares - abs(total) ** 2 / count, least**2 * squares)
    return math.sqrt(errors) / max(math.sqrt(squares), _DENORMAL)


def _squares(array: Array) -> float:
    return float(np.vdot(array, array).real)
