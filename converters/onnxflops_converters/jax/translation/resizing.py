"""jax.image.resize. JAX multiplies along each axis by a matrix that is mostly zeros."""

from __future__ import annotations

from math import prod

import numpy as np

from onnxflops_converters.jax.program import Value
from onnxflops_converters.jax.translation.emitter import Emitter, translates


@translates("image.resize")
def resize(g: Emitter, x: Value) -> str:
    """onnxruntime resizes only the last axes."""
    changed = [axis for axis, size in enumerate(x.shape) if size != g.out.shape[axis]]
    order = [*(axis for axis in range(x.ndim) if axis not in changed), *changed]
    planes = (prod(x.shape[axis] for axis in order[: -len(changed)]), *[1] * max(3 - len(changed), 1))
    before, after = ([*planes, *(value.shape[axis] for axis in changed)] for value in (x, g.out))
    data = g.reshape(g.transpose(g.typed(x, np.float32), order), before)
    options = {"cubic_coeff_a": -0.5, "exclude_outside": 1} if g["mode"] == "cubic" or g["antialias"] else {}
    result = g("Resize", data, None, None, after, mode=g["mode"], antialias=int(g["antialias"]), **options)
    result = g.untranspose(g.reshape(result, [g.out.shape[axis] for axis in order]), order)
    return g.cast(result, np.float32, g.out.dtype)


@translates("image.resample")
def resample_axis(g: Emitter, x: Value) -> str:
    """The weighted sum of each output's taps, for a kernel that ONNX lacks and for the gradient of any."""
    matrix, axis = g["matrix"], g["axis"]
    taps = max(int(np.count_nonzero(matrix, 0).max()), 1)
    places = np.argsort(matrix == 0, 0, kind="stable")[:taps].T
    weights = np.take_along_axis(matrix.T, places, 1).astype(np.float32)
    data = g.transpose(g.typed(x, np.float32), [*(other for other in range(x.ndim) if other != axis), axis])
    picked = g("Gather", data, g.names.store("constant:", places), axis=-1)
    result = g("ReduceSum", g("Mul", picked, g.names.store("constant:", weights)), [-1], keepdims=0)
    order = [x.ndim - 1, *range(x.ndim - 1)] if g["comes_first"] else []
    return g.cast(g.transpose(result, order), np.float32, g.out.dtype)
