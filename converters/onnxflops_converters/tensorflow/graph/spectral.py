"""Fourier transforms and complex numbers, as ONNX's DFT has them: with a last axis of two parts.

tf2onnx writes a transform as a product with a dense matrix, which would count as MACs.
"""

from __future__ import annotations

from typing import Any

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph import handlers
from onnxflops_converters.tensorflow.graph.builder import TfBuilder, TfValue, onnx_type
from onnxflops_ir import complex_numbers
from onnxflops_ir.builder import Translators

# For the ops that read or write a complex tensor. They are called as those of handlers.py are.
HANDLERS = Translators({name: handlers.HANDLERS[name] for name in ("BiasAdd", "BiasAddV1", "Reshape")})


@HANDLERS.register("FFT IFFT")
def fft(g: TfBuilder, op: Any, x: TfValue) -> str:
    return complex_numbers.fft(g, x, {len(x.dims) - 1: None}, inverse=int(op.type == "IFFT"))


@HANDLERS.register("RFFT IRFFT")
def real_fft(g: TfBuilder, op: Any, x: TfValue, length: TfValue) -> str:
    if length.constant is None or (op.type == "IRFFT" and x.dims[-1] != length.constant.item() // 2 + 1):
        raise UnsupportedError
    transform = complex_numbers.rfft if op.type == "RFFT" else complex_numbers.irfft
    return transform(g, x, {len(x.dims) - 1: length.constant.item()})


@HANDLERS.register("Complex")
def from_parts(g: TfBuilder, op: Any, real: TfValue, imaginary: TfValue) -> str:
    shapes = [g("Shape", part) for part in (real, imaginary)]
    return complex_numbers.join(g, g("Expand", real, shapes[1]), g("Expand", imaginary, shapes[0]))


@HANDLERS.register("Cast")
def cast(g: TfBuilder, op: Any, x: TfValue) -> str:
    target = op.outputs[0].dtype
    result = g("Cast", x, to=onnx_type(target))
    if x.dtype.is_complex:
        return result if target.is_complex else complex_numbers.split(g, result).real
    return complex_numbers.join(g, result)


@HANDLERS.register("Angle ComplexAbs Conj Exp Imag Log Real")
def unary(g: TfBuilder, op: Any, x: TfValue) -> Any:
    return complex_numbers.UNARY[op.type.removeprefix("Complex").lower()](g, x)


@HANDLERS.register("Add AddV2 Div Mul RealDiv Sub")
def binary(g: TfBuilder, op: Any, *operands: TfValue) -> str:
    compute = complex_numbers.BINARY[op.type.removeprefix("Real").removesuffix("V2").lower()]
    return complex_numbers.join(g, *compute(g, *(_parts(g, x) for x in operands)))


def _parts(g: TfBuilder, x: TfValue) -> complex_numbers.Parts:
    """TensorFlow's operands have one type, so a real one comes as a cast, or as a scalar with no imaginary part."""
    parts, maker = complex_numbers.split(g, x), x.tensor.op
    is_cast = maker.type == "Cast" and not maker.inputs[0].dtype.is_complex
    return complex_numbers.Parts(parts.real) if is_cast or x.is_real_scalar else parts
