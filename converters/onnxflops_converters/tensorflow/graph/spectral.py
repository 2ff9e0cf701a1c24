"""Fourier transforms and complex numbers, as ONNX's DFT has them: with a last axis of two parts.

tf2onnx writes a transform as a product with a dense matrix, which would count as MACs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph import handlers
from onnxflops_converters.tensorflow.graph.builder import TfBuilder, TfValue, onnx_type
from onnxflops_ir import complex_numbers
from onnxflops_ir.builder import Translators

# For the ops that read or write a complex tensor. They are called as those of handlers.py are.
HANDLERS = Translators({name: handlers.HANDLERS[name] for name in ("BiasAdd", "BiasAddV1", "Reshape")})
# They do the same to the real and the imaginary part.
PARTWISE = frozenset(
    {"BroadcastTo", "ConcatV2", "ExpandDims", "Fill", "Gather", "GatherNd", "GatherV2", "MirrorPad", "Pack", "Pad"}
    | {"PadV2", "ReverseV2", "Roll", "Select", "SelectV2", "Slice", "Split", "SplitV", "Squeeze", "StridedSlice"}
    | {"Reshape", "Shape", "Size", "TensorScatterUpdate", "Tile", "Transpose", "Unpack", "ZerosLike"}
    | {"AddN", "Cumsum", "Mean", "Neg", "ScatterNd", "Sum", "TensorScatterAdd", "UnsortedSegmentSum"}
)


def partwise(g: TfBuilder, op: Any, inputs: Sequence[TfValue], emit: Callable[..., list[str]]) -> list[str]:
    """`emit` translates a real op of the scratch graph, given its inputs."""
    attr = dict(op.node_def.attr)
    for name, value in attr.items():
        if value.type and (dtype := tf.as_dtype(value.type)).is_complex:
            attr[name] = tf.compat.v1.AttrValue(type=dtype.real_dtype.as_datatype_enum)
    results = []
    for part in (0, 1):
        reals = [
            g.value(complex_numbers.split(g, x)[part], x.dtype.real_dtype, x.shape) if x.dtype.is_complex else x
            for x in inputs
        ]
        results.append(emit(g.infer(op.type, [x.tensor for x in reals], attr), reals))
    if not op.outputs[0].dtype.is_complex:
        return results[0]
    return [complex_numbers.join(g, *parts) for parts in zip(*results, strict=True)]


@HANDLERS.register("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D")
def fft(g: TfBuilder, op: Any, x: TfValue) -> str:
    count = int(op.type[-2]) if op.type.endswith("D") else 1
    axes = range(len(x.dims) - count, len(x.dims))
    return complex_numbers.fft(g, x, dict.fromkeys(axes), inverse=int(op.type.startswith("I")))


@HANDLERS.register("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def real_fft(g: TfBuilder, op: Any, x: TfValue, lengths: TfValue) -> str:
    is_inverse = op.type.startswith("I")
    if lengths.constant is None or (is_inverse and x.dims[-1] != lengths.constant[-1] // 2 + 1):
        raise UnsupportedError
    sizes = dict(enumerate(lengths.constant.tolist(), len(x.dims) - lengths.constant.size))
    axes = list(sizes)[:-1]  # rows that are cut off are not transformed
    signal = g("Slice", x, [0] * len(axes), lengths.constant[:-1], axes) if axes else x
    return (complex_numbers.irfft if is_inverse else complex_numbers.rfft)(g, signal, sizes)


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
