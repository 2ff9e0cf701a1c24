"""Functions of single elements that ONNX lacks. Each has one price, however many nodes its expansion has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxflops._onnx.validity import misfit
from onnxflops._ops.declarations import declare_pointwise, of_values
from onnxflops._ops.elementwise import erf
from onnxflops._ops.gradients import STOPS, each_input
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, NOTHING, TRANSCENDENTAL, UnitCost
from onnxflops_ir.graph import INTERNAL, Node
from onnxflops_ir.record import KEEPS_INDICES, OutputTypes


def _declare(
    name: str, work: UnitCost, *backward: UnitCost, numpy: Callable[..., Any], body: str, dtype: str = "", **facts: Any
) -> None:
    """`body` computes z from x, or from x and y. `backward` is by input; without it, no gradient passes."""

    def shape(node: Node) -> OutputTypes:
        try:
            return [(np.broadcast_shapes(*(tensor.shape for tensor in node.inputs)), dtype or node.inputs[0].dtype)]
        except ValueError:
            raise misfit(node, "its inputs do not broadcast") from None

    declare_pointwise(
        name,
        work=work,
        family="elementwise",
        domain=INTERNAL,
        shape=shape,
        gradient=each_input(*backward) if backward else STOPS,
        kernel=of_values(numpy),
        expansion=f"({'x, y' if getattr(numpy, 'nin', 1) == 2 else 'x'}) => (z) {{ {body} }}",
        **facts,
    )


def _like_x(name: str, number: float) -> str:
    return f"{name}_float = Constant<value_float = {number!r}>()  {name} = CastLike({name}_float, x)"


# Double precision keeps what is left of a small number beside 1.
_WIDE = "wide = Cast<to = 11>(x)  one = Constant<value = double {1}>()"

_declare(
    "Erfc", TRANSCENDENTAL, TRANSCENDENTAL + 4 * ARITHMETIC, numpy=lambda x: 1 - erf(x),
    function=lambda _, x: 1 - erf(x), body=f"{_like_x('one', 1.0)}  error = Erf(x)  z = Sub(one, error)",
)  # fmt: skip
_declare(
    "Expm1", TRANSCENDENTAL, 2 * ARITHMETIC, numpy=np.expm1, function=of_values(np.expm1),
    body=f"{_WIDE}  power = Exp(wide)  rest = Sub(power, one)  z = CastLike(rest, x)",
)  # fmt: skip
_declare(
    "Log1p", TRANSCENDENTAL, 2 * ARITHMETIC, numpy=np.log1p, function=of_values(np.log1p),
    body=f"{_WIDE}  sum = Add(wide, one)  logarithm = Log(sum)  z = CastLike(logarithm, x)",
)  # fmt: skip
_declare(
    "Atan2", TRANSCENDENTAL, 5 * ARITHMETIC, numpy=np.arctan2,
    body=f"""{_like_x("zero", 0.0)}  {_like_x("half_turn", np.pi)}
        is_level = Equal(x, zero)  ratio = Div(x, y)  slope = Where(is_level, zero, ratio)  angle = Atan(slope)
        back = Neg(half_turn)  is_below = Less(x, zero)  signed = Where(is_below, back, half_turn)
        is_left = Less(y, zero)  turn = Where(is_left, signed, zero)  z = Add(angle, turn)""",
)  # fmt: skip
_declare(
    "Hypot", TRANSCENDENTAL + 3 * ARITHMETIC, 2 * ARITHMETIC, numpy=np.hypot,
    body="first = Mul(x, x)  second = Mul(y, y)  sum = Add(first, second)  z = Sqrt(sum)",
)  # fmt: skip
_declare(
    "LogAddExp", 3 * TRANSCENDENTAL + ARITHMETIC, TRANSCENDENTAL + 2 * ARITHMETIC, numpy=np.logaddexp,
    body="""high = Max(x, y)  low = Min(x, y)  gap = Sub(low, high)  rise = Softplus(gap)  sum = Add(high, rise)
        adds_nothing = IsInf(low)  z = Where(adds_nothing, high, sum)""",
)  # fmt: skip
_declare(
    "XLogY", TRANSCENDENTAL + ARITHMETIC + COMPARISON, TRANSCENDENTAL + ARITHMETIC, 2 * ARITHMETIC,
    numpy=np.frompyfunc(lambda x, y: x and x * np.log(y), 2, 1),
    body=f"""{_like_x("zero", 0.0)}  is_zero = Equal(x, zero)  logarithm = Log(y)  product = Mul(x, logarithm)
        z = Where(is_zero, zero, product)""",
)  # fmt: skip
_declare(
    "FloorMod", ARITHMETIC, NOTHING, 2 * ARITHMETIC, numpy=np.remainder, weights=(0,), traits=KEEPS_INDICES,
    body="ratio = Div(x, y)  times = Floor(ratio)  whole = Mul(times, y)  z = Sub(x, whole)",
)  # fmt: skip
# Of integers, which ONNX divides toward zero. It costs what the Div and the Floor of floats do.
_declare(
    "FloorDiv", 2 * ARITHMETIC, numpy=np.floor_divide, body="rest = Mod(x, y)  whole = Sub(x, rest)  z = Div(whole, y)"
)
_declare(
    "Trunc", ARITHMETIC, numpy=np.trunc, traits=KEEPS_INDICES,
    body="size = Abs(x)  whole = Floor(size)  sign = Sign(x)  z = Mul(whole, sign)",
)  # fmt: skip
_declare("NotEqual", COMPARISON, numpy=np.not_equal, dtype="bool", weights=(), body="same = Equal(x, y)  z = Not(same)")
_declare(
    "IsFinite", COMPARISON, numpy=np.isfinite, dtype="bool",
    body="infinite = IsInf(x)  undefined = IsNaN(x)  either = Or(infinite, undefined)  z = Not(either)",
)  # fmt: skip
