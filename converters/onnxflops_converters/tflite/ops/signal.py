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


def multiply(op: OpContext) -> Value:
    return complex_numbers.join(op.emit, *complex_numbers.multiply(op.emit, _parts(op, 0), _parts(op, 1)))


def _parts(op: OpContext, index: int) -> complex_numbers.Parts:
    """Operands have one type, so a real one comes as a cast, or as a scalar with no imaginary part."""
    parts, tensor = complex_numbers.split(op.emit, op[index]), op.tensor(index)
    producer = op.scope.subgraph.producers.get(tensor)
    is_cast = producer and producer.type == "CAST" and any(not source.is_complex for source in producer.operands)
    is_real_scalar = tensor.is_constant and tensor.size == 1 and not op[index].array().flat[1]
    return complex_numbers.Parts(parts.real) if is_cast or is_real_scalar else parts


@translates("FlexComplex")
def from_parts(op: OpContext) -> Value:
    return complex_numbers.join(op.emit, op[0], op[1])
