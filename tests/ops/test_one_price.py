"""One function of the source has one price in every framework, and its conversion computes it."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import onnxflops

jax = pytest.importorskip("jax")
torch = pytest.importorskip("torch")
jnp, nn, functional = jax.numpy, jax.nn, torch.nn.functional

ROWS, WIDTH = 4, 10
SIZE = ROWS * WIDTH
# By name: the FLOPs, and the function in PyTorch, TensorFlow and JAX, or None where one lacks it.
# `tf.norm` is left out: it guards its root with two more ops for each result, which count.
UNARY = {
    "abs": (SIZE, torch.abs, tf.abs, jnp.abs),
    "asinh": (SIZE, torch.asinh, tf.asinh, jnp.arcsinh),
    "celu": (5 * SIZE, functional.celu, None, nn.celu),
    "clip": (
        2 * SIZE,
        lambda x: x.clamp(0.2, 0.6),
        lambda x: tf.clip_by_value(x, 0.2, 0.6),
        lambda x: x.clip(0.2, 0.6),
    ),
    "cumprod": (SIZE - ROWS, lambda x: x.cumprod(1), lambda x: tf.math.cumprod(x, 1), lambda x: x.cumprod(1)),
    "cumsum": (SIZE - ROWS, lambda x: x.cumsum(1), lambda x: tf.cumsum(x, 1), lambda x: x.cumsum(1)),
    "digamma": (SIZE, torch.digamma, tf.math.digamma, jax.lax.digamma),
    "elu": (4 * SIZE, functional.elu, tf.nn.elu, nn.elu),
    "erfc": (SIZE, torch.erfc, tf.math.erfc, jax.lax.erfc),
    "erfinv": (SIZE, torch.erfinv, tf.math.erfinv, jax.lax.erf_inv),
    "exp2": (SIZE, torch.exp2, None, jnp.exp2),
    "expm1": (SIZE, torch.expm1, tf.math.expm1, jnp.expm1),
    "gelu": (5 * SIZE, functional.gelu, tf.nn.gelu, nn.gelu),
    "hard_swish": (5 * SIZE, functional.hardswish, None, nn.hard_swish),
    "isfinite": (SIZE, torch.isfinite, tf.math.is_finite, jnp.isfinite),
    "isinf": (SIZE, torch.isinf, tf.math.is_inf, jnp.isinf),
    "isnan": (SIZE, torch.isnan, tf.math.is_nan, jnp.isnan),
    "lgamma": (SIZE, torch.lgamma, tf.math.lgamma, jax.lax.lgamma),
    "log1p": (SIZE, torch.log1p, tf.math.log1p, jnp.log1p),
    "log2": (2 * SIZE, torch.log2, None, jnp.log2),
    "log10": (2 * SIZE, torch.log10, None, jnp.log10),
    "log_sigmoid": (5 * SIZE, functional.logsigmoid, tf.math.log_sigmoid, nn.log_sigmoid),
    "log_softmax": (5 * SIZE, lambda x: x.log_softmax(1), tf.nn.log_softmax, nn.log_softmax),
    "logcumsumexp": (
        3 * SIZE - ROWS,
        lambda x: x.logcumsumexp(1),
        lambda x: tf.math.cumulative_logsumexp(x, 1),
        lambda x: jax.lax.cumlogsumexp(x, 1),
    ),
    "logsumexp": (
        2 * SIZE,
        lambda x: x.logsumexp(1),
        lambda x: tf.reduce_logsumexp(x, 1),
        lambda x: nn.logsumexp(x, 1),
    ),
    "mish": (5 * SIZE, functional.mish, None, nn.mish),
    "norm": (2 * SIZE, lambda x: x.norm(dim=1), None, lambda x: jnp.linalg.norm(x, axis=1)),
    "reciprocal": (SIZE, torch.reciprocal, tf.math.reciprocal, jnp.reciprocal),
    "relu6": (2 * SIZE, functional.relu6, tf.nn.relu6, nn.relu6),
    "round": (SIZE, lambda x: x.round(), tf.round, jnp.round),
    "rsqrt": (2 * SIZE, torch.rsqrt, tf.math.rsqrt, jax.lax.rsqrt),
    "selu": (5 * SIZE, functional.selu, tf.nn.selu, nn.selu),
    "sign": (SIZE, torch.sign, tf.sign, jnp.sign),
    "silu": (2 * SIZE, functional.silu, tf.nn.silu, nn.silu),
    "softmax": (5 * SIZE, lambda x: x.softmax(1), tf.nn.softmax, nn.softmax),
    "softplus": (3 * SIZE, functional.softplus, tf.nn.softplus, nn.softplus),
    "softsign": (3 * SIZE, functional.softsign, tf.nn.softsign, nn.soft_sign),
    "square": (SIZE, torch.square, tf.square, jnp.square),
    "std": (4 * SIZE + ROWS, lambda x: x.std(1, correction=0), lambda x: tf.math.reduce_std(x, 1), lambda x: x.std(1)),
    "trace": (ROWS - 1, torch.trace, tf.linalg.trace, None),
    "trunc": (SIZE, torch.trunc, None, jnp.trunc),
    "var": (4 * SIZE, lambda x: x.var(1, correction=0), lambda x: tf.math.reduce_variance(x, 1), lambda x: x.var(1)),
}
BINARY = {
    "atan2": (SIZE, torch.atan2, tf.atan2, jnp.arctan2),
    "floor_divide": (2 * SIZE, torch.floor_divide, tf.math.floordiv, jnp.floor_divide),
    "fmod": (SIZE, torch.fmod, tf.truncatemod, jnp.fmod),
    "greater_equal": (SIZE, torch.ge, tf.greater_equal, jnp.greater_equal),
    "hypot": (4 * SIZE, torch.hypot, None, jnp.hypot),
    "logaddexp": (4 * SIZE, torch.logaddexp, None, jnp.logaddexp),
    "maximum": (SIZE, torch.maximum, tf.maximum, jnp.maximum),
    "mean_squared_error": (
        3 * SIZE,
        functional.mse_loss,
        lambda x, y: tf.reduce_mean(tf.square(x - y)),
        lambda x, y: jnp.square(x - y).mean(),
    ),
    "not_equal": (SIZE, torch.ne, tf.not_equal, jnp.not_equal),
    "power": (SIZE, torch.pow, tf.pow, jnp.power),
    "remainder": (SIZE, torch.remainder, tf.math.floormod, jnp.remainder),
    "vecdot": (2 * SIZE, torch.linalg.vecdot, None, jnp.vecdot),
    "where of booleans": (
        3 * SIZE,
        lambda x, y: torch.where(x > y, x > 0.5, y > 0.5),
        lambda x, y: tf.where(x > y, x > 0.5, y > 0.5),
        lambda x, y: jnp.where(x > y, x > 0.5, y > 0.5),
    ),
    "xlogy": (3 * SIZE, torch.xlogy, tf.math.xlogy, jax.scipy.special.xlogy),
}
ORDER = 12
ELIMINATION = (ORDER - 1) * ORDER * (2 * ORDER - 1) // 6
# By name: the MACs, and the function of a matrix in each framework.
OF_A_MATRIX = {
    "det": (ELIMINATION, torch.linalg.det, tf.linalg.det, jnp.linalg.det),
    "eigvals": (5 * ORDER**3, torch.linalg.eigvals, tf.linalg.eigvals, jnp.linalg.eigvals),
    "eigvalsh": (2 * ORDER**3 // 3, torch.linalg.eigvalsh, tf.linalg.eigvalsh, jnp.linalg.eigvalsh),
    "eigh": (9 * ORDER**3 // 2, torch.linalg.eigh, tf.linalg.eigh, jnp.linalg.eigh),
    "inv": (ORDER**3, torch.linalg.inv, tf.linalg.inv, jnp.linalg.inv),
    "spectral norm": (4 * ORDER**3 // 3, partial(torch.linalg.norm, ord=2), None, partial(jnp.linalg.norm, ord=2)),
    "nuclear norm": (4 * ORDER**3 // 3, partial(torch.norm, p="nuc"), None, partial(jnp.linalg.norm, ord="nuc")),
    "svdvals": (4 * ORDER**3 // 3, torch.linalg.svdvals, partial(tf.linalg.svd, compute_uv=False), jnp.linalg.svdvals),
}
SIGNED = {"atan2", "floor_divide", "fmod", "hypot", "logaddexp", "remainder", "trunc", "expm1", "erfc", "log_sigmoid"}
FRAMEWORKS = ("pytorch", "tensorflow", "jax")


def cases(table):
    return [
        pytest.param(name, price, framework, function, id=f"{name}-{framework}")
        for name, (price, *functions) in table.items()
        for framework, function in zip(FRAMEWORKS, functions, strict=True)
        if function
    ]


def totals_of(function, framework, inputs):
    def model(*arrays):
        return function(*arrays)

    inputs = tuple(map(torch.from_numpy, inputs) if framework == "pytorch" else inputs)
    counted = tf.function(model, autograph=False) if framework == "tensorflow" else model
    report = onnxflops.count(counted, example_inputs=inputs)
    assert report.certainty == "exact"
    assert report.validation.status != "failed", report.validation.detail
    return report.totals


@pytest.mark.parametrize(("name", "flops", "framework", "function"), cases(UNARY | BINARY))
def test_one_price(name, flops, framework, function):
    low, high = (-3, 3) if name in SIGNED else (0.1, 0.9)
    inputs = np.random.default_rng(0).uniform(low, high, (1 + (name in BINARY), ROWS, WIDTH)).astype("float32")
    assert totals_of(function, framework, inputs).flops == flops


@pytest.mark.parametrize(("name", "macs", "framework", "function"), cases(OF_A_MATRIX))
def test_one_price_of_a_factorization(name, macs, framework, function):
    matrix = np.random.default_rng(0).uniform(size=(ORDER, ORDER)) + ORDER * np.eye(ORDER)
    assert totals_of(function, framework, [matrix.astype("float32")]).macs == macs


KERNEL = np.random.default_rng(0).normal(size=(3, 3, 6, 4)).astype("float32")
DILATED = {
    "transposed": (2 * 49 * KERNEL.size, lambda x: tf.nn.atrous_conv2d_transpose(x, KERNEL, (1, 7, 7, 6), 3, "SAME")),
    "pool": (5 * 5 * 4 * 3, lambda x: tf.nn.pool(x, (2, 2), "MAX", dilations=(2, 2))),
}


@pytest.mark.parametrize(("flops", "function"), DILATED.values(), ids=DILATED)
def test_a_dilated_op_costs_as_written_where_tensorflow_pads_it(flops, function):
    image = np.random.default_rng(0).normal(size=(1, 7, 7, 4)).astype("float32")
    assert totals_of(function, "tensorflow", [image]).flops == flops
