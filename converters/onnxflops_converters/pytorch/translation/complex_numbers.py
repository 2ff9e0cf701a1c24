"""Complex tensors and Fourier transforms. An op that reads or returns such a tensor is looked up as "complex.NAME"."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import (
    AS_DATA,
    REINTERPRET,
    STOP_GRADIENT,
    VIEW,
    WRITE,
    Layout,
    Symbol,
)
from onnxflops_converters.pytorch.translation import movement, views
from onnxflops_converters.pytorch.translation.emitter import Emitter, decomposition, held_shape, translates
from onnxflops_ir.complex_numbers import BINARY, UNARY, Parts, conjugate, fft, irfft, join, multiply, polar, rfft, split
from onnxflops_ir.errors import ModelError


def _complex(names: str) -> str:
    return " ".join(f"complex.{name}" for name in names.split())


def _in_parts(layout: Layout) -> Layout:
    steps = (*(2 * step for step in layout.strides), 1)
    return Layout(2 * layout.offset, (*layout.shape, 2), steps, layout.dtype.to_real())


translates(_complex(AS_DATA))(views.as_data)
translates(_complex(STOP_GRADIENT))(views.stop_gradient)
translates(_complex(movement.ZEROS))(movement.zeros)
translates(_complex("ones ones_like new_ones"))(movement.ones)
translates(_complex("full full_like new_full fill.Scalar scalar_tensor"))(movement.full)


@translates(_complex(VIEW))
def view(g: Emitter, data: Symbol, base: Layout, layout: Layout) -> str:
    return views.view(g, g.name(data), _in_parts(base), _in_parts(layout))


@translates(_complex(WRITE))
def write(g: Emitter, memory: Symbol, base: Layout, values: Symbol, layout: Layout) -> str:
    written = views.write(g, g.reshape(g.name(memory), (-1,)), _in_parts(base), g.name(values), _in_parts(layout))
    return g.reshape(written, held_shape(memory))


@translates(f"{REINTERPRET} complex.{REINTERPRET}")
def reinterpret(g: Emitter, x: Symbol, was_flipped: bool, flipped: bool) -> str:
    """Between complex numbers and their parts, or between integers of one width."""
    old, new = x.dtype.to_real(), g.out.dtype.to_real()
    if old != new and (old.is_floating_point or new.is_floating_point or old.itemsize != new.itemsize):
        raise UnsupportedError("ONNX cannot read bytes as another type")

    def flip(data: str, like: Symbol) -> str:
        return conjugate(g, data) if like.dtype.is_complex else g("Neg", data)

    data = g.cast(flip(g.name(x), x) if was_flipped else x, old, new)
    data = g.reshape(data, held_shape(g.out), held_shape(x))
    return flip(data, g.out) if flipped else data


@translates(_complex(movement.CONVERSIONS))
def converted(g: Emitter, x: Symbol, *_: Any, **__: Any) -> str:
    if g.out.dtype is torch.bool:
        raise UnsupportedError
    data = g.typed(x, g.out.dtype)
    if not x.dtype.is_complex:
        return join(g, data)
    return data if g.out.dtype.is_complex else split(g, data).real


@translates(_complex("complex"))
def from_parts(g: Emitter, real: Symbol, imaginary: Symbol) -> str:
    return join(g, *(g.expand(part, g.out.shape, part.shape) for part in (real, imaginary)))


translates(_complex("polar"))(polar)
translates(_complex("conj_physical _conj_physical"))(conjugate)
for _name in ("abs", "angle", "exp", "log"):
    translates(_complex(f"{_name} prims.{_name}"))(UNARY[_name])


def _operand(g: Emitter, x: Symbol | complex) -> Parts:
    """A symbol or a number, in the precision of the result."""
    dtype = g.out.dtype.to_real()
    if isinstance(x, complex):
        return Parts(g.constant(x.real, dtype), g.constant(x.imag, dtype))
    if not isinstance(x, Symbol) or not x.dtype.is_complex:
        return Parts(g.typed(x, dtype))
    parts = split(g, g.typed(x, dtype))
    return Parts(parts.real) if _is_real(x) else parts


@translates(_complex("add sub rsub mul div prims.add prims.sub prims.mul prims.div"))
def arithmetic(g: Emitter, x: Any, y: Any, alpha: complex = 1, rounding_mode: None = None) -> str:
    name = g.event.name.removeprefix("prims.")
    if name == "rsub":
        name, x, y = "sub", y, x
    if name == "div" and isinstance(y, complex):
        name, y = "mul", 1 / y
    second = _operand(g, y) if alpha == 1 else multiply(g, _operand(g, y), _operand(g, alpha))
    return join(g, *BINARY[name](g, _operand(g, x), second))


def _is_real(x: Symbol) -> bool:
    """Whether the tensor is real, or was only converted from a real one, as a matrix product requires."""
    while x.event is not None and x.event.name in (VIEW, AS_DATA, STOP_GRADIENT, "clone", "_to_copy"):
        x = x.event.operands[0]
    return not x.dtype.is_complex


def _product(g: Emitter, x: Symbol, y: Symbol, *, transposed: bool = False) -> str:
    """One real product, of rows that hold both parts with a matrix that has a 2 × 2 block for each number."""
    if x.dtype != y.dtype:  # which the meta device lets pass
        raise ModelError("A product has a real side and a complex one. Give a complex input as SHAPE:complex64.")
    left, right, shape = g.name(x), g.name(y), y.shape
    if y.ndim == 1:
        right, shape = g("Unsqueeze", right, [1]), (*shape, 1)
    elif transposed:
        right, shape = g.transpose(right, [1, 0, 2]), shape[::-1]
    *batch, inner, columns = shape
    if _is_real(x):
        product = g("MatMul", split(g, left).real, g.reshape(right, (*batch, inner, 2 * columns)))
        return g.reshape(product, held_shape(g.out))
    real, imaginary = split(g, right)
    if _is_real(y):
        return join(g, *(g.reshape(g("MatMul", part, real), g.out.shape) for part in split(g, left)))
    turned = join(g, g("Neg", imaginary), real)
    blocks = g.reshape(g("Concat", right, turned, axis=-2), (*batch, 2 * inner, 2 * columns))
    return g.reshape(g("MatMul", g.reshape(left, (*x.shape[:-1], 2 * inner)), blocks), held_shape(g.out))


translates(_complex("matmul mm bmm mv dot"))(_product)


@translates(_complex("linear"))
def linear(g: Emitter, x: Symbol, weight: Symbol, bias: Symbol | None = None) -> str:
    product = _product(g, x, weight, transposed=True)
    return product if bias is None else g("Add", product, bias)


@translates(_complex("addmm baddbmm addmv"))
def add_product(g: Emitter, added: Symbol, x: Symbol, y: Symbol, beta: complex = 1, alpha: complex = 1) -> str:
    if (alpha, beta) != (1, 1):
        raise UnsupportedError
    return g("Add", _product(g, x, y), added)


def _scaled(g: Emitter, data: str, lengths: Mapping[int, int], normalization: int, *, inverse: bool) -> str:
    """`normalization` is twice the power of the length that PyTorch divides by. ONNX's inverse divides by it."""
    factor = prod(lengths.values()) ** (inverse - normalization / 2)
    return data if factor == 1 else g("Mul", data, g.constant(factor, g.out.dtype.to_real()))


@translates(_complex("_fft_c2c"))
def complex_fft(g: Emitter, x: Symbol, axes: Sequence[int], normalization: int, forward: bool) -> str:
    lengths = {axis: x.shape[axis] for axis in axes}
    return _scaled(g, fft(g, x, lengths, inverse=int(not forward)), lengths, normalization, inverse=not forward)


@translates(_complex("_fft_r2c"))
def real_fft(g: Emitter, x: Symbol, axes: Sequence[int], normalization: int, onesided: bool) -> str:
    lengths = {axis: x.shape[axis] for axis in axes}
    return _scaled(g, rfft(g, x, lengths, onesided=onesided), lengths, normalization, inverse=False)


@translates(_complex("_fft_c2r"))
def inverse_real_fft(g: Emitter, x: Symbol, axes: Sequence[int], normalization: int, length: int) -> str:
    lengths, bins = {axis: g.out.shape[axis] for axis in axes}, length // 2 + 1
    data = g("Slice", x, [0], [bins], [axes[-1]]) if x.shape[axes[-1]] > bins else x
    return _scaled(g, irfft(g, data, lengths), lengths, normalization, inverse=True)


def _is_complex(x: Any) -> bool:
    return x.is_complex() if torch.is_tensor(x) else isinstance(x, complex)


def _parts(x: Any) -> tuple[Any, Any]:
    return (x.real, x.imag) if _is_complex(x) else (x, 0)


def _on_each_part(op: Callable[..., Any], *, data: int = 0, filler: int = -1) -> Callable[..., Any]:
    """For an op that only moves and adds elements. The arguments at `data` and at `filler` may be real."""

    def part(value: Any, index: int, is_data: bool) -> Any:
        if isinstance(value, list):
            return [part(item, index, is_data) for item in value]
        if _is_complex(value):
            return _parts(value)[index]
        if is_data and index and value is not None:
            return torch.zeros_like(value) if torch.is_tensor(value) else 0
        return value

    def decomposed(*args: Any, **options: Any) -> Any:
        if any(map(_is_complex, options.values())) or options.get("reduce", "add") != "add":
            raise UnsupportedError
        options = {name: x.to_real() if isinstance(x, torch.dtype) else x for name, x in options.items()}
        return torch.complex(
            *(op(*(part(x, index, at in (data, filler)) for at, x in enumerate(args)), **options) for index in (0, 1))
        )

    return decomposed


for _name in (
    *("cat", "stack", "repeat", "flip", "tril", "triu", "neg", "sum", "mean", "cumsum", "embedding", "gather"),
    *("index", "_unsafe_index", "index_select", "index_put", "scatter_add", "masked_scatter", "unfold_backward"),
    *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
):
    decomposition(_complex(_name))(_on_each_part(getattr(torch.ops.aten, _name)))
for _name, _filler in {"constant_pad_nd": 2, "masked_fill": 2, "scatter": 3}.items():
    decomposition(_complex(_name))(_on_each_part(getattr(torch.ops.aten, _name), filler=_filler))
decomposition(_complex("where prims.where"))(_on_each_part(torch.where, data=1, filler=2))


@decomposition(_complex("copy fill.Tensor"))
def copied(target: Any, x: Any, non_blocking: bool = False) -> Any:
    return x.to(target.dtype).reshape(x.shape[max(x.ndim - target.ndim, 0) :]).expand(target.shape)


@decomposition(_complex("pow"))
def power(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float) and exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    if not torch.is_tensor(x) or not x.is_complex():
        raise UnsupportedError
    if _is_complex(exponent):
        return (x.log() * exponent).exp()
    return torch.polar(x.abs() ** exponent, x.angle() * exponent)


@decomposition(_complex("linalg_vector_norm"))
def norm(x: Any, *args: Any, dtype: Any = None, **options: Any) -> Any:
    return torch.linalg.vector_norm(x.abs(), *args, **options)


@decomposition(_complex("var"))
def variance(x: Any, *args: Any, **options: Any) -> Any:
    return torch.ops.aten.var.correction(x.real, *args, **options) + torch.ops.aten.var.correction(
        x.imag, *args, **options
    )


@decomposition(_complex("addmm baddbmm addmv"))
def add_scaled_product(added: Any, x: Any, y: Any, beta: complex = 1, alpha: complex = 1) -> Any:
    product = x @ y if alpha == 1 else x @ y * alpha
    return product.add(added, alpha=beta) if beta else product


_FORMULAS: dict[str, Callable[..., Any]] = {
    "vdot": lambda x, y: x.conj().dot(y),
    "reciprocal": lambda x: x.conj() / (x.real * x.real + x.imag * x.imag),
    "sgn": lambda x: x / x.abs().clamp_min(torch.finfo(x.dtype).tiny),
    "expm1": lambda x: x.exp() - 1,
    "sqrt prims.sqrt": lambda x: torch.polar(x.abs().sqrt(), x.angle() / 2),
    "rsqrt": lambda x: torch.polar(x.abs().rsqrt(), x.angle() / -2),
    "sin": lambda x: torch.complex(x.real.sin() * x.imag.cosh(), x.real.cos() * x.imag.sinh()),
    "cos": lambda x: torch.complex(x.real.cos() * x.imag.cosh(), -x.real.sin() * x.imag.sinh()),
    "sigmoid": lambda x: (1 + (-x).exp()).reciprocal(),
    "tanh": lambda x: 1 - 2 / ((2 * x).exp() + 1),
    "eq": lambda x, y: (_parts(x)[0] == _parts(y)[0]) & (_parts(x)[1] == _parts(y)[1]),
    "ne": lambda x, y: (_parts(x)[0] != _parts(y)[0]) | (_parts(x)[1] != _parts(y)[1]),
    "isnan": lambda x: x.real.isnan() | x.imag.isnan(),
    "var_mean": lambda x, dim=None, correction=None, keepdim=False: (
        variance(x, dim, correction=correction, keepdim=keepdim),
        x.mean(dim, keepdim),
    ),
    "std": lambda *args, **options: variance(*args, **options).sqrt(),
}
for _names, _formula in _FORMULAS.items():
    decomposition(_complex(_names))(_formula)
