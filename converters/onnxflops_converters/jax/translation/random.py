"""Random numbers are free to draw, as in every framework. A key is only a placeholder."""

from __future__ import annotations

import numpy as np

from onnxflops_converters.jax.program import Value
from onnxflops_converters.jax.translation.emitter import Emitter, numpy_type, translates


def _drawn(g: Emitter, op_type: str, like: Value, **attributes: float) -> str:
    numbers = g(op_type, shape=[like.size], **attributes)
    return g.cast(g.reshape(numbers, like.shape, [like.size]), np.float32, like.dtype)


@translates("random_bits random_clone random_fold_in random_seed random_split random_unwrap random_wrap")
@translates("rng_bit_generator threefry2x32")
def bits(g: Emitter, *_: Value) -> list[str]:
    return [
        _drawn(g, "RandomUniform", result, high=0.999 * np.iinfo(numpy_type(result.dtype)).max)
        for result in g.equation.outputs
    ]


@translates("random.uniform")
def uniform(g: Emitter, *_: Value) -> str:
    low, high = sorted(g["numbers"])  # passed by keyword, they come in the order of their names
    return _drawn(g, "RandomUniform", g.out, low=float(low), high=float(high))


@translates("random.normal random.truncated_normal")
def normal(g: Emitter, *_: Value) -> str:
    numbers = _drawn(g, "RandomNormal", g.out)
    return (
        g.helper("Clip", numbers, *(g.constant(x, g.out.dtype) for x in sorted(g["numbers"])))
        if g["numbers"]
        else numbers
    )
