"""Fourier transforms and complex numbers, which are a last axis of two floats."""

from __future__ import annotations

from onnxflops_converters.tflite.emitter import Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.scope import OpContext


@translates("RFFT2D")
def real_fft_2d(op: OpContext) -> Value:
    emit, (height, width), rank = op.emit, op.ints(1, 2), op[0].rank
    signal = emit("Slice", op[0], [0, 0], [height, width], [-2, -1])
    rows, columns = signal.sizes(-2)
    if (rows, columns) != (height, width):
        signal = emit("Pad", signal, [0] * (2 * rank - 2) + [height - rows, width - columns])
    spectrum = emit("DFT", emit("Unsqueeze", signal, [-1]), None, emit.constant(rank - 1), onesided=1)
    # A one-dimensional transform is stored with a height of 1.
    return emit("DFT", spectrum, None, emit.constant(rank - 2)) if height > 1 else spectrum


@translates("REAL", "IMAG")
def part(op: OpContext) -> Value:
    return op.emit.complex_part(op[0], op.type == "IMAG")


@translates("COMPLEX_ABS")
def magnitude(op: OpContext) -> Value:
    return op.emit("ReduceL2", op[0], [-1], keepdims=0)


@translates("FlexComplex")
def from_parts(op: OpContext) -> Value:
    return op.emit.join_complex(op[0], op[1])
