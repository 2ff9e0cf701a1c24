"""Complex tensors are floats with a last axis for the two parts. Their arithmetic is decomposed on those parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.jax.program import Value, is_complex
from onnxflops_converters.jax.translation.emitter import Emitter, Operand, numpy_type
from onnxflops_converters.jax.translation.movement import MOVES

Parts = tuple[Any, Any]  # the imaginary one is None in a real number
_BILINEAR = ("conv_general_dilated", "dot_general", "mul")
_LINEAR = (*MOVES, "add", "add_any", "cumsum", "neg", "reduce_sum", "scatter-add", "sub")


def translate_complex(g: Emitter, inputs: Sequence[Value], decompose: Callable[..., list[Value]]) -> list[Operand]:
    equation = g.equation
    if equation.name == "fft":
        return [_fourier(g, inputs[0])]
    parts = [_parts(g, value) for value in inputs]

    def on_parts(*flat: Any) -> list[Any]:
        rest = iter(flat)
        operands = [(next(rest), next(rest) if len(own) > 1 else None) for own in parts]
        return [
            jnp.stack([real, jnp.zeros_like(real) if imaginary is None else imaginary], -1)
            if is_complex(value.dtype)
            else real
            for value, (real, imaginary) in zip(equation.outputs, _compute(g, inputs, operands), strict=True)
        ]

    return list(decompose(on_parts, *(part for own in parts for part in own)))


def _parts(g: Emitter, value: Value) -> list[Value]:
    """Only one for a real tensor, also where it was made complex to meet one that is."""
    if not is_complex(value.dtype):
        return [value]
    source = value
    while made := source.made_by("convert_element_type", "broadcast_in_dim"):
        source = made.inputs[0]
    is_real = not is_complex(source.dtype) or (source.number is not None and not source.number.imag)
    parts = [Value(value.shape, numpy_type(value.dtype), value.varies) for _ in range(2 - is_real)]
    for index, part in enumerate(parts):
        g.tensors[part] = g.complex_part(value, index)
    return parts


def _compute(g: Emitter, inputs: Sequence[Value], operands: Sequence[Parts]) -> list[Parts]:
    name, primitive, dtype = g.equation.name, g.equation.source.primitive, numpy_type(g.out.dtype)
    params = {
        key: numpy_type(item) if isinstance(item, np.dtype) else np.real(item) if isinstance(item, complex) else item
        for key, item in g.equation.params.items()
    }

    def apply(*arrays: Any) -> Any:
        return primitive.bind(*arrays, **params)

    if name in _BILINEAR:
        return [_product(apply, *operands)]
    if name in ("add", "add_any", "sub") and any(imaginary is None for _, imaginary in operands):
        (a, b), (c, d) = operands
        other = b if d is None else -d if name == "sub" else d
        return [(apply(a, c), None if other is None else jnp.broadcast_to(other, g.out.shape))]
    if name == "convert_element_type":
        return [(operands[0][0].astype(dtype), None if operands[0][1] is None else operands[0][1].astype(dtype))]
    if name in _LINEAR and operands:
        imaginary = [
            real if not is_complex(value.dtype) else jnp.zeros_like(real) if other is None else other
            for value, (real, other) in zip(inputs, operands, strict=True)
        ]
        results = apply(*(real for real, _ in operands)), apply(*imaginary)
        return list(zip(*results, strict=True)) if primitive.multiple_results else [results]
    if name == "complex":
        return [(jnp.broadcast_to(operands[0][0], g.out.shape), jnp.broadcast_to(operands[1][0], g.out.shape))]
    if name == "div":
        top, (c, d) = operands
        top, bottom = (top, c) if d is None else (_product(lax.mul, top, (c, -d)), c * c + d * d)
        return [(top[0] / bottom, None if top[1] is None else top[1] / bottom)]
    if name == "square" or (name == "integer_pow" and params["y"] == 2):
        return [_product(lax.mul, operands[0], operands[0])]
    if name not in _FUNCTIONS:
        raise UnsupportedError("on complex numbers")
    real, other = operands[0]
    return [_FUNCTIONS[name](real, jnp.zeros_like(real) if other is None else other)]


def _product(times: Callable[[Any, Any], Any], left: Parts, right: Parts) -> Parts:
    (a, b), (c, d) = left, right
    if b is None or d is None:
        return times(a, c), times(b, c) if b is not None else None if d is None else times(a, d)
    return times(a, c) - times(b, d), times(a, d) + times(b, c)


def _exponential(real: Any, imaginary: Any) -> Parts:
    size = lax.exp(real)
    return size * lax.cos(imaginary), size * lax.sin(imaginary)


_FUNCTIONS: dict[str, Callable[[Any, Any], Parts]] = {
    "real": lambda a, b: (a, None),
    "imag": lambda a, b: (b, None),
    "conj": lambda a, b: (a, -b),
    "abs": lambda a, b: (lax.sqrt(a * a + b * b), None),
    "exp": _exponential,
    "log": lambda a, b: (0.5 * lax.log(a * a + b * b), lax.atan2(b, a)),
}


def _fourier(g: Emitter, x: Value) -> str:
    """One transform for each axis. The real one is along the last, and comes first, or last if it is inverse."""
    kind, lengths = g["fft_type"].name, g["fft_lengths"]
    data = g("Unsqueeze", x, [-1]) if kind == "RFFT" else g.name(x)
    axes = list(enumerate(lengths, x.ndim - len(lengths)))
    for axis, length in axes if kind == "IRFFT" else axes[::-1]:
        is_real = "R" in kind and axis == x.ndim - 1
        size, along = (g.constant(int(number), np.int64) for number in (length, axis))
        data = g("DFT", data, size, along, inverse=int(kind.startswith("I")), onesided=int(is_real))
    return g("Squeeze", data, [-1]) if kind == "IRFFT" else data
