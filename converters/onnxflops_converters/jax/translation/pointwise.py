"""Arithmetic, comparisons, functions and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.jax.program import Value, is_float
from onnxflops_converters.jax.translation.emitter import Emitter, Operand, compute_type, translates
from onnxflops_converters.jax.translation.movement import before_broadcast


def operands(g: Emitter, *values: Value, dtype: Any = None) -> list[str]:
    """The operands of a pointwise op before JAX broadcast them, so that the backend can tell a bias or a statistic."""
    found = [before_broadcast(g, value) for value in values]
    names = [name for name, _ in found]
    if np.broadcast_shapes(*(shape for _, shape in found)) != g.out.shape:
        names[0] = g.expand(names[0], g.out.shape, found[0][1])
    return names if dtype is None else [g.cast(name, x.dtype, dtype) for name, x in zip(names, values, strict=True)]


_FUNCTIONS = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Sign Sin Sinh Sqrt Tan Tanh"
_UNARY = {name.lower(): name for name in _FUNCTIONS.split()} | {"logistic": "Sigmoid", "jnp.isinf": "IsInf"}


@translates(*_UNARY)
def unary(g: Emitter, x: Value) -> str:
    return g(_UNARY[g.equation.name], x)


_ACTIVATIONS = {
    "nn.celu": "Celu", "nn.elu": "Elu", "nn.leaky_relu": "LeakyRelu", "nn.log_softmax": "LogSoftmax", "nn.mish": "Mish",
    "nn.selu": "Selu", "nn.soft_sign": "Softsign", "nn.softplus": "Softplus",
}  # fmt: skip


@translates(*_ACTIVATIONS)
def activation(g: Emitter, x: Value, *_: Value) -> str:
    """JAX's default slopes are those of ONNX, so only a given one is passed on."""
    options = {name: option for name, option in g.equation.params.items() if name != "order"}
    return g.transpose(g(_ACTIVATIONS[g.equation.name], x, **options), g["order"])


@translates("nn.hard_tanh")
def hard_tanh(g: Emitter, x: Value) -> str:
    return g.transpose(g("Clip", x, g.constant(-1, x.dtype), g.constant(1, x.dtype)), g["order"])


def _binary(op_type: str, on_booleans: str = "", **attributes: Any) -> Callable[..., str]:
    def translate(g: Emitter, x: Value, y: Value) -> str:
        dtype = g.out.dtype
        if on_booleans == "And" and x.number is True:  # what JAX's attention adds its masks to
            return g.expand(y, g.out.shape, y.shape)
        return g(on_booleans if dtype.name == "bool" else op_type, *operands(g, x, y, dtype=dtype), **attributes)

    return translate


translates("add add_any")(_binary("Add", "Or"))
translates("sub")(_binary("Sub"))
translates("mul")(_binary("Mul", "And"))
translates("pow")(_binary("Pow"))
translates("rem")(_binary("Mod", fmod=1))
for _op in ("And", "Or", "Xor"):
    translates(_op.lower())(_binary(f"Bitwise{_op}", _op))


@translates("div")
def divide(g: Emitter, x: Value, y: Value) -> str:
    """A sum that is divided by its number of terms becomes one ReduceMean."""
    total = x
    while len(total.readers) == 1 and (step := total.made_by("broadcast_in_dim")) and step.inputs[0].size == x.size:
        total = step.inputs[0]
    summing = total.made_by("reduce_sum") if len(total.readers) == 1 and is_float(x.dtype) else None
    if summing and summing.params["axes"] and x.shape == g.out.shape and y.number:
        data = summing.inputs[0]
        if x.size * y.number == data.size and data.varies:
            return g.reshape(g("ReduceMean", data, summing.params["axes"], keepdims=0), x.shape, total.shape)
    return g("Div", *operands(g, x, y))


@translates("max min")
def max_or_min(g: Emitter, x: Value, y: Value) -> Operand:
    is_max = g.equation.name == "max"
    for data, bound in ((x, y), (y, x)):
        if data.shape == g.out.shape and is_float(data.dtype):
            if bound.number == (-math.inf if is_max else math.inf):  # the start of a reduction
                return data
            if is_max and bound.number == 0:
                return g("Relu", data)
            floor = data.made_by("max") if not is_max and len(data.readers) == 1 and bound.number is not None else None
            for inner, low in (floor.inputs, floor.inputs[::-1]) if floor else ():
                if low.number is not None and inner.shape == data.shape:
                    return g("Clip", inner, g.constant(low.number, x.dtype), g.constant(bound.number, x.dtype))
    wide = compute_type(x.dtype)
    return g.cast(g("Max" if is_max else "Min", *operands(g, x, y, dtype=wide)), wide, x.dtype)


@translates("clamp")
def clamp(g: Emitter, low: Value, x: Value, high: Value) -> str:
    data, floor, ceiling = operands(g, x, low, high, dtype=(wide := compute_type(x.dtype)))
    return g.cast(g("Min", g("Max", data, floor), ceiling), wide, x.dtype)


_COMPARISONS = {
    **dict.fromkeys(["eq", "eq_to"], "Equal"),
    "ne": "NotEqual",
    **dict.fromkeys(["lt", "lt_to"], "Less"),
    **dict.fromkeys(["le", "le_to"], "LessOrEqual"),
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}


@translates(*_COMPARISONS)
def compare(g: Emitter, x: Value, y: Value) -> str:
    add = g.function if g.equation.name == "ne" else g
    return add(_COMPARISONS[g.equation.name], *operands(g, x, y, dtype=compute_type(x.dtype)))


@translates("not")
def invert(g: Emitter, x: Value) -> str:
    return g("Not" if x.dtype == bool else "BitwiseNot", x)


@translates("select_n")
def select(g: Emitter, which: Value, *cases: Value) -> Operand:
    if which.number is not None:
        return cases[int(which.number)]
    result, index, *others = operands(g, cases[0], which, *cases[1:])
    for number, case in enumerate(others, 1):
        chosen = index if which.dtype == bool else g.helper("Equal", index, g.constant(number, which.dtype))
        result = g.where(chosen, case, result, g.out.dtype)
    return result


@translates("log2")
def log2(g: Emitter, x: Value) -> str:
    return g("Div", g("Log", x), g.constant(math.log(2), x.dtype))


@translates("one_minus_square")
def one_minus_square(g: Emitter, x: Value) -> str:
    return g("Sub", g.constant(1, x.dtype), g("Mul", x, x))


@translates("square integer_pow")
def integer_pow(g: Emitter, x: Value) -> Operand:
    exponent = g.equation.params.get("y", 2)
    if exponent in (1, -1):
        return x if exponent == 1 else g("Reciprocal", x)
    return g("Pow", x, g.constant(exponent, x.dtype))


@translates("rsqrt")
def rsqrt(g: Emitter, x: Value) -> str:
    return g.rsqrt(x)


@translates("cbrt")
def cbrt(g: Emitter, x: Value) -> str:
    return g.helper("Mul", g("Pow", g.helper("Abs", x), g.constant(1 / 3, x.dtype)), g.helper("Sign", x))


@translates("exp2")
def exp2(g: Emitter, x: Value) -> str:
    return g("Exp", g.helper("Mul", x, g.constant(math.log(2), x.dtype)))


_WHOLE_OPS = {
    "atan2": "Atan2", "erfc": "Erfc", "expm1": "Expm1", "log1p": "Log1p", "jnp.hypot": "Hypot",
    "jnp.inv": "Inverse", "jnp.logaddexp": "LogAddExp", "jnp.xlogy": "XLogY",
}  # fmt: skip


@translates(*_WHOLE_OPS)
def whole_op(g: Emitter, *values: Value) -> str:
    return g.function(_WHOLE_OPS[g.equation.name], *operands(g, *values, dtype=g.out.dtype))


@translates("is_finite jnp.trunc")
def unary_whole_op(g: Emitter, x: Value) -> str:
    return g.function("IsFinite" if g.equation.name == "is_finite" else "Trunc", x)


@translates("jnp.remainder")
def remainder(g: Emitter, x: Value, y: Value) -> str:
    return g.floor_mod(*operands(g, x, y, dtype=g.out.dtype), is_float=is_float(g.out.dtype))


@translates("jnp.floor_divide")
def floor_divide(g: Emitter, x: Value, y: Value) -> str:
    return g.floor_divide(*operands(g, x, y, dtype=g.out.dtype), is_float=is_float(g.out.dtype))


@translates("round")
def round_to_integer(g: Emitter, x: Value) -> str:
    if g["rounding_method"].name == "TO_NEAREST_EVEN":
        return g("Round", x)
    size = g("Floor", g.helper("Add", g.helper("Abs", x), g.constant(0.5, x.dtype)))
    return g.helper("Mul", size, g.helper("Sign", x))


@translates("shift_left shift_right_logical shift_right_arithmetic")
def shift(g: Emitter, x: Value, places: Value) -> str:
    """ONNX shifts only unsigned integers. In 64 bits, a narrower one has its sign to shift in."""
    name, bits = g.equation.name, 8 * x.dtype.itemsize
    if bits == 64 and name.endswith("arithmetic"):
        raise UnsupportedError("of 64 bits")
    data, count = operands(g, x, places)
    as_read = np.dtype(f"{'int' if name.endswith('arithmetic') else 'uint'}{bits}")
    wide = g.cast(g.cast(data, x.dtype, as_read), as_read, np.uint64)
    result = g("BitShift", wide, g.cast(count, x.dtype, np.uint64), direction="LEFT" if "left" in name else "RIGHT")
    return g.cast(result, np.uint64, x.dtype)
