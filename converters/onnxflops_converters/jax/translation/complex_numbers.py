"""Equations on complex tensors, as real equations on their two parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.jax.program import Value, is_complex
from onnxflops_converters.jax.translation.emitter import Emitter, numpy_type
from onnxflops_converters.jax.translation.movement import MOVES
from onnxflops_ir.complex_numbers import BINARY, UNARY, Parts, fft, irfft, join, multiply, rfft, split

_CONTRACTIONS = ("conv_general_dilated", "dot_general")
_LINEAR = (*MOVES, "cumsum", "neg", "reduce_sum", "scatter-add")


def translate_complex(g: Emitter, inputs: Sequence[Value], decompose: Callable[..., list[Value]]) -> list[str]:
    equation, name = g.equation, g.equation.name.removesuffix("_any")
    if name == "fft":
        return [_fourier(g, inputs[0])]
    if name in UNARY:
        return [UNARY[name](g, inputs[0])]
    params = {
        key: numpy_type(item) if isinstance(item, np.dtype) else np.real(item) if isinstance(item, complex) else item
        for key, item in equation.params.items()
    }

    def on_reals(*parts: Any) -> list[Value]:
        """Translate the equation's own primitive, with a real tensor in place of each input."""
        return decompose(partial(equation.source.primitive.bind, **params), *map(partial(_real, g), inputs, parts))

    operands = [_parts(g, value) for value in inputs]
    if name in BINARY:
        return [join(g, *BINARY[name](g, *operands))]
    if name in _CONTRACTIONS:
        return [join(g, *multiply(g, operands[0], operands[1], lambda *parts: on_reals(*parts)[0]))]
    if name == "square" or (name == "integer_pow" and params["y"] == 2):
        return [join(g, *multiply(g, operands[0], operands[0]))]
    if name == "complex":
        return [join(g, *(g.expand(value, g.out.shape, value.shape) for value in inputs))]
    if name == "convert_element_type":
        real, imaginary = (part and g.cast(part, inputs[0].dtype, g.out.dtype) for part in operands[0])
        return [join(g, real, imaginary) if is_complex(g.out.dtype) else real]
    if name not in _LINEAR or not inputs:
        raise UnsupportedError("on complex numbers")
    imaginary_parts = [
        (parts.imaginary or g.filled(value.shape, 0, value.dtype)) if is_complex(value.dtype) else value
        for value, parts in zip(inputs, operands, strict=True)
    ]
    results = zip(equation.outputs, on_reals(*(x.real for x in operands)), on_reals(*imaginary_parts), strict=True)
    return [join(g, *parts) if is_complex(value.dtype) else g.name(parts[0]) for value, *parts in results]


def _parts(g: Emitter, value: Value) -> Parts:
    """A tensor that was only converted from a real one has no imaginary part."""
    if not is_complex(value.dtype):
        return Parts(value)
    source = value
    while made := source.made_by("convert_element_type", "broadcast_in_dim"):
        source = made.inputs[0]
    is_real = not is_complex(source.dtype) or (source.number is not None and not source.number.imag)
    return Parts(split(g, value).real) if is_real else split(g, value)


def _real(g: Emitter, like: Value, part: Value | str) -> Value:
    """One part of `like`, as an input for an equation."""
    if isinstance(part, Value):
        return part
    value = Value(like.shape, numpy_type(like.dtype), like.varies)
    g.tensors[value] = part
    return value


def _fourier(g: Emitter, x: Value) -> str:
    kind, lengths = g["fft_type"].name, dict(enumerate(g["fft_lengths"], x.ndim - len(g["fft_lengths"])))
    if kind in ("FFT", "IFFT"):
        return fft(g, x, lengths, inverse=int(kind == "IFFT"))
    return rfft(g, x, lengths) if kind == "RFFT" else irfft(g, x, lengths)
