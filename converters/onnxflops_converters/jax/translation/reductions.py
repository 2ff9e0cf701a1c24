"""Reductions, running totals and sorting."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.jax.program import Value
from onnxflops_converters.jax.translation.emitter import Emitter, Operand, compute_type, translates
from onnxflops_converters.jax.translation.translate import decompose

_REDUCTIONS = {
    **dict.fromkeys(["reduce_sum", "psum"], "ReduceSum"),
    "reduce_prod": "ReduceProd",
    **dict.fromkeys(["reduce_max", "reduce_or", "pmax"], "ReduceMax"),
    **dict.fromkeys(["reduce_min", "reduce_and", "pmin"], "ReduceMin"),
}


@translates(*_REDUCTIONS)
def reduction(g: Emitter, x: Value) -> Operand:
    if g.equation.name in ("reduce_or", "reduce_and") and x.dtype != bool:
        raise UnsupportedError("of integers")
    if not all(isinstance(axis, int | np.integer) for axis in g["axes"]):  # vmap has numbered its own
        return g.opaque("collective", [x], [g.out])[0]
    if not g["axes"]:
        return x
    wide = compute_type(x.dtype)
    return g.cast(g(_REDUCTIONS[g.equation.name], g.typed(x, wide), g["axes"], keepdims=0), wide, x.dtype)


@translates("argmax argmin")
def argmax_or_argmin(g: Emitter, x: Value) -> str:
    op_type = "ArgMax" if g.equation.name == "argmax" else "ArgMin"
    return g.cast(
        g(op_type, g.typed(x, compute_type(x.dtype)), axis=int(g["axes"][0]), keepdims=0), np.int64, g.out.dtype
    )


@translates("cumsum")
def cumsum(g: Emitter, x: Value) -> str:
    wide = compute_type(x.dtype)
    total = g("CumSum", g.typed(x, wide), g.constant(int(g["axis"]), np.int64), reverse=int(g["reverse"]))
    return g.cast(total, wide, x.dtype)


@translates("cumlogsumexp")
def cumlogsumexp(g: Emitter, x: Value) -> str:
    """Computed in double precision, so that the exponentials seldom overflow."""
    axis = g.constant(int(g["axis"]), np.int64)
    return g.cast(g("Log", g("CumSum", g("Exp", g.typed(x, float)), axis, reverse=int(g["reverse"]))), float, x.dtype)


@translates("cummax cummin cumprod")
def cumulative_as_scan(g: Emitter, x: Value) -> list[Value]:
    combine = {"cummax": lax.max, "cummin": lax.min, "cumprod": lax.mul}[g.equation.name]
    axis, step = g["axis"], -1 if g["reverse"] else 1

    def in_a_loop(array: Any) -> Any:
        rows = jnp.moveaxis(array, axis, 0)[::step]
        _, later = lax.scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])
        return jnp.moveaxis(jnp.concatenate([rows[:1], later])[::step], 0, axis)

    return decompose(g, in_a_loop, x) if x.shape[axis] > 1 else [x]


@translates("top_k approx_top_k")
def top_k(g: Emitter, x: Value) -> list[str]:
    params, wide = g.equation.params, compute_type(x.dtype)
    axis = int(params.get("reduction_dimension", params.get("axis", -1)))
    largest = int(params.get("is_max_k", True))
    values, places = g.several(2, "TopK", g.typed(x, wide), [g.out.shape[axis]], axis=axis, largest=largest)
    return [g.cast(values, wide, x.dtype), g.cast(places, np.int64, g.equation.outputs[1].dtype)]


@translates("sort")
def sort(g: Emitter, *arrays: Value) -> list[str]:
    """One stable sort for each key, from the last to the first."""
    axis, names = int(g["dimension"]), list(map(g.name, arrays))
    for index in reversed(range(g["num_keys"])):
        key = g.cast(names[index], arrays[index].dtype, compute_type(arrays[index].dtype))
        _, order = g.several(2, "TopK", key, [g.out.shape[axis]], axis=axis, largest=0)
        names = [g("GatherElements", name, order, axis=axis) for name in names]
    return names
