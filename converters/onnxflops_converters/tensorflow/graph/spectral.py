"""Fourier transforms and complex numbers, as ONNX's DFT has them: with a last axis of two parts.

tf2onnx writes a transform as a product with a dense matrix, which would count as MACs.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph import handlers
from onnxflops_converters.tensorflow.graph.builder import TfBuilder, TfValue, onnx_type
from onnxflops_ir.builder import Translators

# For the ops that read or write a complex tensor. They are called as those of handlers.py are.
HANDLERS = Translators({name: handlers.HANDLERS[name] for name in ("BiasAdd", "BiasAddV1", "Reshape")})


@HANDLERS.register("FFT IFFT")
def fft(g: TfBuilder, op: Any, x: TfValue) -> str:
    return g("DFT", x, "", g.literal(len(x.dims) - 1, tf.int64), inverse=int(op.type == "IFFT"))


@HANDLERS.register("RFFT IRFFT")
def real_fft(g: TfBuilder, op: Any, x: TfValue, length: TfValue) -> str:
    if length.constant is None or (op.type == "IRFFT" and x.dims[-1] != length.constant.item() // 2 + 1):
        raise UnsupportedError
    size, axis = (g.literal(number, tf.int64) for number in (length.constant.item(), len(x.dims) - 1))
    if op.type == "RFFT":
        return g("DFT", g("Unsqueeze", x, [-1]), size, axis, onesided=1)
    return g("Squeeze", g("DFT", x, size, axis, inverse=1, onesided=1), [-1])


@HANDLERS.register("Complex")
def from_parts(g: TfBuilder, op: Any, real: TfValue, imaginary: TfValue) -> str:
    shapes = [g("Shape", part) for part in (real, imaginary)]
    return g.join_complex(g("Expand", real, shapes[1]), g("Expand", imaginary, shapes[0]))


@HANDLERS.register("Real Imag")
def part(g: TfBuilder, op: Any, x: TfValue) -> str:
    return g.complex_part(x, op.type == "Imag")


@HANDLERS.register("Cast")
def cast(g: TfBuilder, op: Any, x: TfValue) -> str:
    target = op.outputs[0].dtype
    result = g("Cast", x, to=onnx_type(target))
    if x.dtype.is_complex:
        return result if target.is_complex else g.complex_part(result, 0)
    return g.join_complex(result, g("Expand", g.zero(target.real_dtype), g("Shape", result)))


@HANDLERS.register("Mul")
def multiply(g: TfBuilder, op: Any, x: TfValue, y: TfValue) -> str:
    return g.multiply_complex(x, y)


@HANDLERS.register("Exp")
def exp(g: TfBuilder, op: Any, x: TfValue) -> str:
    size, phase = g("Exp", g.complex_part(x, 0)), g.complex_part(x, 1)
    return g.join_complex(*(g("Mul", size, g(wave, phase)) for wave in ("Cos", "Sin")))


@HANDLERS.register("ComplexAbs")
def magnitude(g: TfBuilder, op: Any, x: TfValue) -> str:
    return g("ReduceL2", x, [-1], keepdims=0)


@HANDLERS.register("Angle")
def angle(g: TfBuilder, op: Any, x: TfValue) -> str:
    return g.function("Atan2", g.complex_part(x, 1), g.complex_part(x, 0))
