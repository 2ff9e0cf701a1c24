"""Recognise jax.image.resize, which JAX writes as products with constant matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from onnxflops_converters.jax.program import Equation, Value, evaluate, leaves_of

_KERNELS = {"_fill_triangle_kernel": ("linear", 2), "_fill_keys_cubic_kernel": ("cubic", 4)}


def as_resize(inputs: Sequence[Value], steps: Sequence[Equation], results: Sequence[Value]) -> dict[str, Any] | None:
    """The options of one Resize that does what these steps of `_resize` do, if there is one."""
    kernel = next((_KERNELS[name] for step in steps for name in step.callers[:40] if name in _KERNELS), None)
    if kernel is None or len(inputs) != 1 or len(results) != 1 or inputs[0].ndim != results[0].ndim:
        return None
    (mode, width), matrices = kernel, [step.params["matrix"] for step in steps if step.name == "image.resample"]
    changes = [pair for pair in zip(inputs[0].shape, results[0].shape, strict=True) if pair[0] != pair[1]]
    if sorted(changes) != sorted(matrix.shape for matrix in matrices) or not 0 < len(changes) <= 2 + (mode == "linear"):
        return None
    return {"mode": mode, "antialias": any(np.count_nonzero(matrix, 0).max() > width for matrix in matrices)}


def as_resampling(equation: Equation) -> tuple[Value, dict[str, Any]] | None:
    """The image and the options, if the equation is a resize's product along one axis."""
    summed, batch = equation.params["dimension_numbers"]
    if batch[0] or len(summed[0]) != 1 or "_scale_and_translate" not in equation.callers:
        return None
    for side, matrix in enumerate(equation.inputs):
        is_known = not matrix.varies and not matrix.stored and all(x.array is not None for x in leaves_of(matrix))
        if matrix.ndim == 2 and is_known:
            with jax.ensure_compile_time_eval():
                values = np.moveaxis(np.asarray(evaluate([matrix], {})[0], np.float32), summed[side][0], 0)
            return equation.inputs[1 - side], {"matrix": values, "axis": summed[1 - side][0], "comes_first": not side}
    return None
