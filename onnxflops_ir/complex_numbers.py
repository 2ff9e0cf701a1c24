"""Complex arithmetic and Fourier transforms in real ONNX ops, so that they have one price in every front end.

The graph holds a complex tensor as ONNX's DFT does: as floats, with a last axis for the real and imaginary parts.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onnxflops_ir.builder import Emitter
from onnxflops_ir.graph import Array
from onnxflops_ir.network import Input

_Tensor = TypeVar("_Tensor")


def as_floats(array: Array) -> Array:
    """An array as the graph holds it. A real one stays as it is."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def from_floats(array: Array) -> Array:
    return np.asarray(array[..., 0] + 1j * array[..., 1])


def input_as_floats(item: Input) -> Input:
    """A model's input as the graph takes it. A real one stays as it is."""
    if not item.dtype.startswith("complex"):
        return item
    value, data = (None if array is None else as_floats(array) for array in (item.value, item.data))
    real = "float32" if item.dtype == "complex64" else "float64"
    return replace(item, shape=(*item.shape, 2), dtype=real, value=value, data=data)


class Parts(NamedTuple):
    real: Any
    imaginary: Any = None  # None in a real tensor, which spares the work on zeros


def split(g: Emitter[Any], tensor: Any) -> Parts:
    return Parts(*(g("Gather", tensor, np.array(index, np.int64), axis=-1) for index in (0, 1)))


def join(g: Emitter[_Tensor], real: Any, imaginary: Any = None) -> _Tensor:
    """A complex tensor from parts of one shape."""
    if imaginary is None:
        return g("Pad", g("Unsqueeze", real, [-1]), [0, 1], None, [-1])
    return g.stack((real, imaginary), -1)


def _add(op_type: str, g: Emitter[Any], x: Parts, y: Parts) -> Parts:
    real = g(op_type, x.real, y.real)
    if x.imaginary is not None and y.imaginary is not None:
        return Parts(real, g(op_type, x.imaginary, y.imaginary))
    alone = x.imaginary if y.imaginary is None else g("Neg", y.imaginary) if op_type == "Sub" else y.imaginary
    return Parts(real, None if alone is None else g("Expand", alone, g("Shape", real)))


def multiply(g: Emitter[Any], x: Parts, y: Parts, times: Callable[[Any, Any], Any] | None = None) -> Parts:
    """Four real products, or two if one side is real. `times` is any bilinear op, by default Mul."""
    (a, b), (c, d), times = x, y, times or partial(g, "Mul")
    if b is None or d is None:
        return Parts(times(a, c), times(b, c) if b is not None else None if d is None else times(a, d))
    return Parts(g("Sub", times(a, c), times(b, d)), g("Add", times(a, d), times(b, c)))


def _divide(g: Emitter[Any], x: Parts, y: Parts) -> Parts:
    c, d = y
    if d is not None:
        x, c = multiply(g, x, Parts(c, g("Neg", d))), g("Add", g("Mul", c, c), g("Mul", d, d))
    return Parts(*(None if part is None else g("Div", part, c) for part in x))


# Each takes the emitter and two `Parts`, which broadcast, and returns `Parts`.
BINARY: dict[str, Callable[[Emitter[Any], Parts, Parts], Parts]] = {
    "add": partial(_add, "Add"),
    "sub": partial(_add, "Sub"),
    "mul": multiply,
    "div": _divide,
}


def polar(g: Emitter[_Tensor], magnitude: Any, phase: Any) -> _Tensor:
    return join(g, *(g("Mul", magnitude, g(wave, phase)) for wave in ("Cos", "Sin")))


def conjugate(g: Emitter[_Tensor], x: Any) -> _Tensor:
    real, imaginary = split(g, x)
    return join(g, real, g("Neg", imaginary))


def _abs(g: Emitter[_Tensor], x: Any) -> _Tensor:
    return g("ReduceL2", x, [-1], keepdims=0)


def _angle(g: Emitter[_Tensor], x: Any) -> _Tensor:
    return g.function("Atan2", *reversed(split(g, x)))


def _exp(g: Emitter[_Tensor], x: Any) -> _Tensor:
    real, imaginary = split(g, x)
    return polar(g, g("Exp", real), imaginary)


# Each takes the emitter and a complex tensor, and returns a tensor.
UNARY: dict[str, Callable[[Emitter[Any], Any], Any]] = {
    "real": lambda g, x: split(g, x).real,
    "imag": lambda g, x: split(g, x).imaginary,
    "conj": conjugate,
    "abs": _abs,
    "angle": _angle,
    "exp": _exp,
    "log": lambda g, x: join(g, g("Log", _abs(g, x)), _angle(g, x)),
}


def fft(g: Emitter[_Tensor], x: Any, lengths: Mapping[int, int | None], **attributes: int) -> _Tensor:
    """One DFT for each axis in `lengths`. A length of None is that of the axis."""
    for axis, length in lengths.items():
        x = g("DFT", x, None if length is None else np.array(length, np.int64), np.array(axis, np.int64), **attributes)
    return g.name(x)


def rfft(g: Emitter[_Tensor], x: Any, lengths: Mapping[int, int], *, onesided: bool = True) -> _Tensor:
    """The transform of a real tensor. The last axis in `lengths` is the one that is halved."""
    *others, last = lengths.items()
    return fft(g, fft(g, g("Unsqueeze", x, [-1]), dict([last]), onesided=int(onesided)), dict(others))


def irfft(g: Emitter[_Tensor], x: Any, lengths: Mapping[int, int]) -> _Tensor:
    """The inverse of `rfft`. `lengths` are those of the real result."""
    *others, last = lengths.items()
    return g("Squeeze", fft(g, fft(g, x, dict(others), inverse=1), dict([last]), inverse=1, onesided=1), [-1])
