"""Pools, and the gradient of a max pool."""

from __future__ import annotations

import math
from math import prod
from typing import Any

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.jax.program import Value, is_float
from onnxflops_converters.jax.translation.emitter import Emitter, translates
from onnxflops_converters.jax.translation.movement import padded


class _Pool:
    """The equation's windows over `x`, laid out as ONNX has them: a batch, channels, and the axes that they move on."""

    def __init__(self, g: Emitter, x: Value) -> None:
        self._g, self._x, params, ones = g, x, g.equation.params, (1,) * x.ndim
        columns = [params["window_dimensions"], params["window_strides"]]
        columns += [params.get("window_dilation", ones), params.get("base_dilation", ones)]
        rows = [(*map(int, row), *map(int, pads)) for *row, pads in zip(*columns, params["padding"], strict=True)]
        if not x.shape:
            raise UnsupportedError("of a scalar")
        moving = [axis for axis, row in enumerate(rows) if row != (1, 1, 1, 1, 0, 0)] or [x.ndim - 1]
        self._order = [*(axis for axis in range(x.ndim) if axis not in moving), *moving]
        self._still = x.ndim - len(moving)
        self.kernel, self._strides, self._dilations, gaps, before, after = zip(*(rows[i] for i in moving), strict=True)
        self._config = [(0, 0, 0)] * 2 + [(lo, hi, gap - 1) for lo, hi, gap in zip(before, after, gaps, strict=True)]
        # onnxruntime pads by less than a window.
        fits = all(0 <= pad < size for pads in (before, after) for pad, size in zip(pads, self.kernel, strict=True))
        self._pads = [*before, *after] if fits and max(gaps) == 1 else None
        self.dtype = x.dtype if is_float(x.dtype) else np.dtype(np.float32)

    def shape_of(self, value: Value) -> list[int]:
        sizes = [value.shape[axis] for axis in self._order]
        still = sizes[: self._still]
        return [prod(still[:-1]), prod(still[-1:]), *sizes[self._still :]]

    def to_onnx_layout(self, value: Value) -> str:
        data = self._g.transpose(self._g.typed(value, self.dtype), self._order)
        return self._g.reshape(data, self.shape_of(value), [value.shape[axis] for axis in self._order])

    def to_jax_layout(self, name: str) -> str:
        g = self._g
        data = g.reshape(name, [g.out.shape[axis] for axis in self._order], self.shape_of(g.out))
        return g.cast(g.untranspose(data, self._order), self.dtype, g.out.dtype)

    def run(self, op_type: str, data: str, filler: float, results: int = 1, **attributes: Any) -> list[str]:
        g = self._g
        if self._pads is None:
            if results > 1:
                raise UnsupportedError("with padding beyond its window")
            data = padded(g, data, self.shape_of(self._x), self._config, g.constant(filler, self.dtype))
        window: dict[str, Any] = {"kernel_shape": self.kernel, "strides": self._strides, "dilations": self._dilations}
        return g.several(results, op_type, data, pads=self._pads, **window, **attributes)


@translates("reduce_window reduce_window_max reduce_window_min reduce_window_sum")
def pooling(g: Emitter, x: Value, *rest: Value) -> str:
    kind = g.equation.name.rpartition("_")[2]
    if kind == "window":  # JAX leaves a pool in this form if its start was an array, or its function is not lax's own
        steps = [equation.primitive.name for equation in g["jaxpr"].eqns]
        if len(rest) != 1 or (*steps, rest[0].number) not in (("add", 0), ("max", -math.inf), ("min", math.inf)):
            raise UnsupportedError("with a function of its own")
        kind = steps[0]
    pool = _Pool(g, x)
    data = pool.to_onnx_layout(x)
    if kind == "max":
        return pool.to_jax_layout(pool.run("MaxPool", data, -math.inf)[0])
    if kind == "min":
        return pool.to_jax_layout(g.helper("Neg", pool.run("MaxPool", g.helper("Neg", data), -math.inf)[0]))
    (mean,) = pool.run("AveragePool", data, 0, count_include_pad=1)
    total = g.helper("Mul", mean, g.constant(prod(pool.kernel), pool.dtype))
    return pool.to_jax_layout(total if is_float(x.dtype) else g.helper("Round", total))


def _argmax_indices(g: Emitter, pool: _Pool, x: Value) -> str:
    data = pool.to_onnx_layout(x)
    data = data if g["select_prim"].name == "ge" else g.helper("Neg", data)
    return pool.run("MaxPool", data, -math.inf, results=2)[1]


@translates("select_and_scatter_add")
def max_pool_gradient(g: Emitter, gradient: Value, x: Value) -> str:
    pool = _Pool(g, x)
    places, parts = g.reshape(_argmax_indices(g, pool, x), [-1]), g.reshape(pool.to_onnx_layout(gradient), [-1])
    total = g("ScatterElements", g.filled([x.size], 0, pool.dtype), places, parts, reduction="add")
    return pool.to_jax_layout(g.reshape(total, pool.shape_of(x)))


@translates("select_and_gather_add")
def max_pool_tangent(g: Emitter, tangent: Value, x: Value) -> str:
    pool = _Pool(g, x)
    return pool.to_jax_layout(g("Gather", g.reshape(pool.to_onnx_layout(tangent), [-1]), _argmax_indices(g, pool, x)))
