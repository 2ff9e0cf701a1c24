"""Arithmetic, comparisons, functions and activations."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, Operand, Translator, decomposition, translates


def _unary(op_type: str, **attributes: Any) -> Translator:
    return lambda g, x: g(op_type, g.typed(x, g.out.dtype), **attributes)


_FUNCTIONS = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Mish Neg Reciprocal "
    "Relu Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
)
for _op in _FUNCTIONS.split():
    translates(f"{_op.lower()} prims.{_op.lower()}")(_unary(_op))
translates("hardswish")(_unary("HardSwish"))
translates("hardsigmoid")(_unary("HardSigmoid", alpha=1 / 6, beta=0.5))
translates("sgn")(_unary("Sign"))


def _own_op(name: str) -> Translator:
    return lambda g, *operands: g.function(name, *(g.typed(x, g.out.dtype) for x in operands))


for _op in ("Atan2", "Erfc", "Expm1", "Hypot", "Log1p", "LogAddExp", "XLogY"):
    translates(f"{_op.lower()} prims.{_op.lower()}")(_own_op(_op))


@translates("floor ceil round.default trunc")
def rounded(g: Emitter, x: Symbol) -> Operand:
    add = g.function if g.event.name == "trunc" else g
    return add(g.event.name.capitalize(), x) if x.dtype.is_floating_point else x


@translates("isnan isinf isfinite")
def is_special(g: Emitter, x: Symbol) -> str:
    if not x.dtype.is_floating_point:
        return g.filled(x.shape, g.event.name == "isfinite", torch.bool)
    return (
        g.function("IsFinite", x) if g.event.name == "isfinite" else g("IsNaN" if "nan" in g.event.name else "IsInf", x)
    )


@translates("rsqrt prims.rsqrt")
def rsqrt(g: Emitter, x: Symbol) -> str:
    return g.rsqrt(g.typed(x, g.out.dtype))


@translates("add sub rsub prims.add prims.sub")
def add(g: Emitter, x: Any, y: Any, alpha: Any = 1) -> str:
    dtype, name = g.out.dtype, g.event.name
    x, y = (y, x) if name == "rsub" else (x, y)
    if dtype is torch.bool:
        return g("Or", g.typed(x, dtype), g.typed(y, dtype))
    if alpha == 1 or not isinstance(y, Symbol):
        second = g.typed(y if alpha == 1 else y * alpha, dtype)
    else:
        second = g("Mul", g.typed(y, dtype), g.constant(alpha, dtype))
    return g("Add" if name.endswith("add") else "Sub", g.typed(x, dtype), second)


def _binary(op_type: str, on_booleans: str = "", **attributes: Any) -> Translator:
    def translate(g: Emitter, x: Any, y: Any) -> str:
        dtype = g.out.dtype
        return g(on_booleans if dtype is torch.bool else op_type, g.typed(x, dtype), g.typed(y, dtype), **attributes)

    return translate


translates("mul prims.mul")(_binary("Mul", "And"))
translates("pow prims.pow")(_binary("Pow"))
translates("maximum clamp_min prims.maximum")(_binary("Max", "Or"))
translates("minimum clamp_max prims.minimum")(_binary("Min", "And"))
translates("fmod")(_binary("Mod", fmod=1))
translates("prims.div")(_binary("Div"))
for _op in ("And", "Or", "Xor"):
    translates(f"bitwise_{_op.lower()} logical_{_op.lower()}")(_binary(f"Bitwise{_op}", _op))


@translates("bitwise_not logical_not")
def inverted(g: Emitter, x: Symbol) -> str:
    return g("Not", g.typed(x, torch.bool)) if g.out.dtype is torch.bool else g("BitwiseNot", x)


@translates("div floor_divide")
def divide(g: Emitter, x: Any, y: Any, rounding_mode: str | None = None) -> str:
    dtype = g.out.dtype
    mode = "floor" if g.event.name == "floor_divide" else rounding_mode
    x, y = g.typed(x, dtype), g.typed(y, dtype)
    if mode == "floor":
        return g.floor_divide(x, y, is_float=dtype.is_floating_point)
    quotient = g("Div", x, y)
    truncates = mode and dtype.is_floating_point  # ONNX itself rounds integers toward zero
    return g.cast(g.cast(quotient, dtype, torch.int64), torch.int64, dtype) if truncates else quotient


@translates("remainder")
def remainder(g: Emitter, x: Any, y: Any) -> str:
    return g.floor_mod(g.typed(x, g.out.dtype), g.typed(y, g.out.dtype), is_float=g.out.dtype.is_floating_point)


@cache
def _common_type(*kinds: Any) -> Any:
    return torch.result_type(
        *(
            kind if isinstance(kind, int | float) else torch.empty((1,) * kind[0], dtype=kind[1], device="meta")
            for kind in kinds
        )
    )


_COMPARISONS = {
    "eq": "Equal",
    "ne": "NotEqual",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}


@translates(" ".join(_COMPARISONS))
def compare(g: Emitter, x: Any, y: Any) -> str:
    # A number's kind is all that matters; 2 and 0.5 stand for theirs, since 1, 1.0 and True would share a cache entry.
    dtype = _common_type(
        *((min(v.ndim, 1), v.dtype) if isinstance(v, Symbol) else 0.5 if isinstance(v, float) else 2 for v in (x, y))
    )
    dtype = torch.int32 if dtype in (torch.bool, torch.int8, torch.uint8, torch.int16) else dtype
    add = g.function if g.event.name == "ne" else g
    return g.cast(add(_COMPARISONS[g.event.name], g.typed(x, dtype), g.typed(y, dtype)), torch.bool, g.out.dtype)


@translates("where.self prims.where")
def where(g: Emitter, condition: Symbol, x: Any, y: Any) -> str:
    dtype = torch.uint8 if g.out.dtype is torch.bool else g.out.dtype  # onnxruntime chooses no booleans
    return g.cast(g("Where", g.typed(condition, torch.bool), g.typed(x, dtype), g.typed(y, dtype)), dtype, g.out.dtype)


@translates("masked_fill")
def masked_fill(g: Emitter, x: Symbol, mask: Symbol, value: Any) -> str:
    return where(g, mask, value, x)


@translates("clamp hardtanh")
def clamp(g: Emitter, x: Symbol, *bounds: Any) -> str:
    defaults: tuple[Any, ...] = (-1, 1) if g.event.name == "hardtanh" else (None, None)
    low, high = bounds + defaults[len(bounds) :]
    result, dtype = g.typed(x, g.out.dtype), g.out.dtype
    if not any(isinstance(bound, Symbol) for bound in bounds):
        return g("Clip", result, *(None if bound is None else g.constant(bound, dtype) for bound in (low, high)))
    for op_type, bound in (("Max", low), ("Min", high)):
        result = result if bound is None else g(op_type, result, g.typed(bound, dtype))
    return result


@translates("gelu")
def gelu(g: Emitter, x: Symbol, approximate: str = "none") -> str:
    return g("Gelu", x, approximate=approximate)


@translates("silu")
def silu(g: Emitter, x: Symbol) -> str:
    return g("Mul", x, g("Sigmoid", x))


@translates("leaky_relu")
def leaky_relu(g: Emitter, x: Symbol, slope: float = 0.01) -> str:
    return g("LeakyRelu", x, alpha=float(slope))


@translates("_prelu_kernel")
def prelu(g: Emitter, x: Symbol, slope: Symbol) -> str:
    return g("PRelu", x, slope)


@translates("elu")
def elu(g: Emitter, x: Symbol, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> str:
    if input_scale != 1:
        raise UnsupportedError
    return g("Elu", x, alpha=float(alpha)) if scale == 1 else g("Selu", x, alpha=float(alpha), gamma=float(scale))


@translates("softplus")
def softplus(g: Emitter, x: Symbol, beta: float = 1, threshold: float = 20) -> str:
    """The threshold only spares an overflow."""
    if threshold < 15:
        raise UnsupportedError
    factor = g.constant(beta, x.dtype)
    return g("Softplus", x) if beta == 1 else g("Div", g("Softplus", g("Mul", x, factor)), factor)


@translates("_softmax _safe_softmax _log_softmax")
def softmax(g: Emitter, x: Symbol, dim: int, *_: Any, **__: Any) -> str:
    data = g.reshape(g.typed(x, g.out.dtype), x.shape or (1,), x.shape)
    result = g("LogSoftmax" if "log" in g.event.name else "Softmax", data, axis=dim)
    return g.reshape(
        without_nan(g, result, g.out.dtype) if "safe" in g.event.name else result, x.shape, x.shape or (1,)
    )


def without_nan(g: Emitter, weights: str, dtype: Any) -> str:
    """PyTorch gives zeros for a row that is masked whole."""
    return g("Where", g("IsNaN", weights), g.constant(0, dtype), weights)


@decomposition("addcmul")
def addcmul(x: Any, y: Any, z: Any, value: Any = 1) -> Any:
    return x + (y * z if value == 1 else y * z * value)


@decomposition("addcdiv")
def addcdiv(x: Any, y: Any, z: Any, value: Any = 1) -> Any:
    return x + (y / z if value == 1 else y / z * value)


@decomposition("log_sigmoid_forward")
def log_sigmoid(x: Any) -> tuple[Any, Any]:
    """The second result is a buffer for the backward pass."""
    return -torch.nn.functional.softplus(-x), (-x.abs()).exp()


@decomposition("copysign")
def copysign(x: Any, y: Any) -> Any:
    size = x.abs()
    return torch.where(y < 0, -size, size) if torch.is_tensor(y) else -size if y < 0 else size


@decomposition("fmax")
def fmax(x: Any, y: Any) -> Any:
    return torch.where(y.isnan() | (y < x), x, y)


@decomposition("fmin")
def fmin(x: Any, y: Any) -> Any:
    return torch.where(y.isnan() | (y > x), x, y)


@decomposition("rrelu_with_noise")
def rrelu(x: Any, noise: Any, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, *_: Any) -> Any:
    if not training:
        return torch.nn.functional.leaky_relu(x, (low + high) / 2), noise
    slopes = torch.empty_like(x).uniform_(low, high).masked_fill(x > 0, 1)
    return x * slopes, slopes


@decomposition("lerp")
def lerp(start: Any, end: Any, weight: Any) -> Any:
    return start + (end - start) * weight
