"""Fourier transforms and complex numbers, as ONNX's DFT has them: with a last axis of two parts.

tf2onnx writes a transform as a product with a dense matrix, which would count as MACs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.builder import TfBuilder, TfValue, onnx_type
from onnxflops_converters.tensorflow.graph.handlers import Handler


def _part(builder: TfBuilder, value: TfValue | str, index: int) -> str:
    return builder.emit("Gather", value, builder.literal(index, tf.int64), axis=-1)


def _joined(builder: TfBuilder, real: TfValue | str, imaginary: TfValue | str) -> str:
    parts = [builder.emit("Unsqueeze", part, builder.integers(-1)) for part in (real, imaginary)]
    return builder.emit("Concat", *parts, axis=-1)


def _transform_length(length: TfValue) -> int:
    if length.constant is None:
        raise UnsupportedError
    return int(length.constant.item())


def _last_axis(builder: TfBuilder, value: TfValue) -> str:
    return builder.literal(len(value.dims) - 1, tf.int64)


def _fft(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    return builder.emit("DFT", inputs[0], "", _last_axis(builder, inputs[0]), inverse=int(op.type == "IFFT"))


def _rfft(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    signal, length = inputs
    column = builder.emit("Unsqueeze", signal, builder.integers(-1))
    size = builder.literal(_transform_length(length), tf.int64)
    return builder.emit("DFT", column, size, _last_axis(builder, signal), onesided=1)


def _irfft(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    spectrum, length = inputs[0], _transform_length(inputs[1])
    if spectrum.dims[-1] != length // 2 + 1:
        raise UnsupportedError
    size = builder.literal(length, tf.int64)
    signal = builder.emit("DFT", spectrum, size, _last_axis(builder, spectrum), inverse=1, onesided=1)
    return builder.emit("Squeeze", signal, builder.integers(-1))


def _complex(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    real, imaginary = inputs
    shapes = [builder.emit("Shape", part) for part in inputs]
    return _joined(builder, builder.emit("Expand", real, shapes[1]), builder.emit("Expand", imaginary, shapes[0]))


def _cast(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str | None:
    source, target = inputs[0], op.outputs[0].dtype
    if not source.dtype.is_complex and not target.is_complex:
        return None
    cast = builder.emit("Cast", source, to=onnx_type(target))
    if source.dtype.is_complex:
        return cast if target.is_complex else _part(builder, cast, 0)
    zeros = builder.emit("Expand", builder.literal(0, target.real_dtype), builder.emit("Shape", cast))
    return _joined(builder, cast, zeros)


def _multiply(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str | None:
    if not inputs[0].dtype.is_complex:
        return None
    a, b, c, d = (_part(builder, value, index) for value in inputs for index in (0, 1))
    real = builder.emit("Sub", builder.emit("Mul", a, c), builder.emit("Mul", b, d))
    return _joined(builder, real, builder.emit("Add", builder.emit("Mul", a, d), builder.emit("Mul", b, c)))


def _exp(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str | None:
    if not inputs[0].dtype.is_complex:
        return None
    size, angle = builder.emit("Exp", _part(builder, inputs[0], 0)), _part(builder, inputs[0], 1)
    return _joined(builder, *(builder.emit("Mul", size, builder.emit(wave, angle)) for wave in ("Cos", "Sin")))


def _magnitude(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    return builder.emit("ReduceL2", inputs[0], builder.integers(-1), keepdims=0)


def _angle(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    return builder.function("Atan2", _part(builder, inputs[0], 1), _part(builder, inputs[0], 0))


HANDLERS: dict[str, Handler] = {
    "Angle": _angle,
    "Cast": _cast,
    "Complex": _complex,
    "ComplexAbs": _magnitude,
    "Exp": _exp,
    "FFT": _fft,
    "IFFT": _fft,
    "IRFFT": _irfft,
    "Imag": lambda builder, op, inputs: _part(builder, inputs[0], 1),
    "Mul": _multiply,
    "RFFT": _rfft,
    "Real": lambda builder, op, inputs: _part(builder, inputs[0], 0),
}
