"""Fourier transforms and complex numbers, which are a last axis of two floats."""

from __future__ import annotations

from typing import Any

from onnxflops_converters.tflite.emitter import Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.scope import OpContext
from onnxflops_ir import complex_numbers


@translates("RFFT2D")
def real_fft_2d(op: OpContext) -> Value:
    emit, (height, width), rank = op.emit, op.ints(1, 2), op[0].rank
    signal = emit("Slice", op[0], [0, 0], [height, width], [-2, -1])
    rows, columns = signal.sizes(-2)
    if (rows, columns) != (height, width):
        signal = emit("Pad", signal, [0] * (2 * rank - 2) + [height - rows, width - columns])
    # A one-dimensional transform is stored with a height of 1.
    return complex_numbers.rfft(emit, signal, {rank - 2: height, rank - 1: width} if height > 1 else {rank - 1: width})


@translates("REAL", "IMAG", "COMPLEX_ABS")
def unary(op: OpContext) -> Any:
    return complex_numbers.UNARY[op.type.removeprefix("COMPLEX_").lower()](op.emit, op[0])


@translates("FlexComplex")
def from_parts(op: OpContext) -> Value:
    return complex_numbers.join(op.emit, op[0], op[1])
