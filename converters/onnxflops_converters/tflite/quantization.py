"""Between a tensor as stored and the real numbers that it stands for. All arithmetic is translated on the latter."""

from __future__ import annotations

import numpy as np

from onnxflops_converters.tflite.emitter import Emitter, Value
from onnxflops_converters.tflite.model import Array, Quantization


def dequantize(emit: Emitter, stored: Value, quantization: Quantization) -> Value:
    if stored.dtype == np.int64 or (stored.dtype == np.int32 and quantization.zero_point.any()):
        # DequantizeLinear takes neither.
        scale, zero_point = _broadcastable(quantization, stored.rank)
        return emit("Mul", emit("Sub", emit.cast(stored, np.float32), zero_point), scale)
    zero_point = quantization.zero_point.astype(stored.dtype)
    return emit("DequantizeLinear", stored, quantization.scale, zero_point, **_layout(quantization))


def quantize(emit: Emitter, real: Value, quantization: Quantization, dtype: np.dtype[np.generic]) -> Value:
    real = emit.cast(real, np.float32)
    if dtype.itemsize > 2:  # wider than QuantizeLinear goes
        scale, zero_point = _broadcastable(quantization, real.rank)
        return emit.cast(emit("Add", emit("Round", emit("Div", real, scale)), zero_point), dtype)
    zero_point = quantization.zero_point.astype(dtype)
    return emit("QuantizeLinear", real, quantization.scale, zero_point, **_layout(quantization))


def dequantize_array(stored: Array, quantization: Quantization) -> Array:
    scale, zero_point = _broadcastable(quantization, stored.ndim)
    return np.asarray((stored.astype(np.float32) - zero_point) * scale)


def _layout(quantization: Quantization) -> dict[str, int | None]:
    return {"axis": quantization.axis, "block_size": quantization.block_size or None} if quantization.scale.ndim else {}


def _broadcastable(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    shape = (-1, *[1] * (rank - 1 - quantization.axis)) if quantization.scale.ndim else ()
    return quantization.scale.reshape(shape), quantization.zero_point.astype(np.float32).reshape(shape)
