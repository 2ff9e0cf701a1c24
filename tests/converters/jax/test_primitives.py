"""Each row is counted, compared with its formula, and validated against JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax, nn

from jax_parts import count, normal, work

X, N = normal(4, 25), 100
PLACES = np.array([1, 9, -1, 3, -8], np.int32)  # two lie outside an axis of 6


def each(*functions):
    return lambda *arrays: [function(*arrays) for function in functions]


def named(library, names):
    return each(*(getattr(library, name) for name in names.split()))


def pool(function, start, **options):
    return lambda x: lax.reduce_window(x, start, function, (1, 3, 3, 1), (1, 2, 2, 1), "SAME", **options)


def gradient(function, *wanted):
    return jax.grad(lambda *arrays: jnp.sin(function(*arrays)).sum(), wanted)


def experts_with_gradients(x, weights, sizes, dy):
    y, pull_back = jax.vjp(partial(lax.ragged_dot, group_sizes=sizes), x, weights)
    return y, pull_back(dy)


ROWS = {
    "functions": (named(lax, "abs exp exp2 expm1 log1p erf erfc cbrt round sign is_finite"), [X], 0, 11 * N),
    "two operands": (named(jnp, "add divide arctan2 fmod maximum not_equal"), [X, normal(25)], 0, 6 * N),
    "shifts": (
        lambda x, n: [y * 0.5 + x for y in named(lax, "shift_left shift_right_arithmetic")(jnp.int32(x * 9), n)],
        [X, np.int32(2)], 0, 7 * N,
    ),
    "activations of 2": (named(nn, "relu6 silu leaky_relu hard_tanh"), [X], 0, 4 * 2 * N),
    "activations of 5": (named(nn, "gelu softmax log_softmax mish selu celu hard_silu"), [X], 0, 7 * 5 * N),
    "with options": (each(partial(nn.gelu, approximate=False), lambda x: nn.elu(x, 0.3)), [X], 0, 9 * N),
    "along a mapped axis": (jax.vmap(named(nn, "log_softmax elu"), 1), [normal(5, 5, 4)], 0, (5 + 4) * N),
    "norm with jnp.var": (
        lambda x: (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-6), [X], 0, 7 * N,
    ),
    "reductions": (each(*(partial(f, axis=1) for f in (jnp.sum, jnp.max, jnp.argmin))), [X], 0, 3 * (N - 4)),
    "mean over a named axis": (jax.vmap(lambda x: x - lax.pmean(x, "rows"), axis_name="rows"), [X], 0, 2 * N),
    "running": (
        each(*(partial(f, axis=1, reverse=True) for f in (lax.cumsum, lax.cummax, lax.cumprod))), [X], 0, 3 * (N - 4),
    ),
    "sorting": (each(jnp.argsort, partial(lax.top_k, k=3)), [X], 0, 4 * 24 * (5 + 2)),
    "moves": (
        lambda x: [
            jnp.roll(x, 3, 1), jnp.tile(x, (2, 1)), jnp.stack(jnp.unstack(x), 1), x[::-1, 3:20:4],
            x.reshape(25, 4, order="F"), jnp.pad(x, 2, "reflect"), lax.pad(x, 2.0, ((1, -1, 2), (-2, 3, 1))),
        ],
        [X], 0, 0,
    ),
    "look-ups": (
        lambda x, i: [x[:, i], jnp.take(x, i, 1, fill_value=7), x[i, 1:3, i], jnp.take_along_axis(x[0], i[None], 1)],
        [normal(6, 6, 6), PLACES], 0, 0,
    ),
    "windows that overhang": (
        jax.vmap(lambda x, i: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (i, 1), (2, 3)), (0, i))),
        [normal(5, 6, 6), PLACES], 0, 0,
    ),
    "one window": (
        lambda x, i: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (0, i, 1), (5, 2, 3)), (0, 0, i)),
        [normal(5, 6, 6), np.int32(5)], 0, 0,
    ),
    "scatters": (
        lambda x, i, u: [x.at[:, i].set(u), x.at[:, i].add(u), x.at[:, i].max(u), x.at[1:3, :5].mul(u[:2])],
        [normal(3, 6), PLACES, normal(3, 5)], 0, 15 + 15 + 10,
    ),
    "einsum": (partial(jnp.einsum, "abc,cdb->da"), [normal(2, 3, 4), normal(4, 5, 3)], 2 * 5 * 3 * 4, 0),
    "grouped attention": (
        partial(nn.dot_product_attention, is_causal=True),
        [normal(1, 5, 4, 8), normal(1, 5, 2, 8), normal(1, 5, 2, 8)], 2 * 4 * 5 * 5 * 8, 5 * 4 * 5 * 5,
    ),
    "masked attention": (
        lambda x, mask: nn.dot_product_attention(x, x, x, mask=mask),
        [normal(1, 5, 4, 8), normal(1, 1, 5, 5) > -1], 2 * 4 * 5 * 5 * 8, 6 * 4 * 5 * 5,
    ),
    "experts and their gradients": (
        experts_with_gradients,
        [normal(8, 4), normal(3, 4, 5), np.array([2, 5, 1]), normal(8, 5)], 3 * 8 * 4 * 5, 0,
    ),
    "max pool": (pool(lax.max, -jnp.inf), [normal(1, 8, 8, 2)], 0, 8 * 32),
    "dilated min pool": (pool(lax.min, jnp.inf, window_dilation=(1, 3, 3, 1)), [normal(1, 8, 8, 2)], 0, 8 * 32),
    "average pool": (lambda x: pool(lax.add, 0.0)(x) / 9, [normal(1, 8, 8, 2)], 0, 9 * 32),
    # The pool, a cosine and its product with the seed; then each maximum is found again and gets its gradient.
    "max pool's gradient": (gradient(pool(lax.max, -jnp.inf), 0), [normal(1, 8, 8, 2)], 0, (8 + 1 + 8 + 1) * 32),
    "real transforms": (lambda x: jnp.fft.irfft(jnp.fft.rfft(x)), [normal(3, 16)], 0, 2 * 3 * 5 * 16 * 4 // 2),
    "complex products": (
        lambda a, b, c: a @ b @ c,
        [normal(3, 4) + 1j * normal(4, 3).T, normal(4, 5) + 2j, normal(5, 2)], 4 * 3 * 4 * 5 + 2 * 3 * 5 * 2, 2 * 15,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", ROWS)
def test_cost_and_values(name):
    function, arrays, macs, other = ROWS[name]
    assert work(count(function, *arrays)) == (macs, other)


@settings(max_examples=8)
@given(
    size=st.integers(1, 4),
    step=st.integers(1, 3),
    dilation=st.integers(1, 2),
    pads=st.tuples(st.integers(-1, 4), st.integers(0, 4)),
    groups=st.integers(1, 2),
    transposed=st.booleans(),
)
def test_a_convolution_and_both_its_gradients_have_the_same_macs(size, step, dilation, pads, groups, transposed):
    def conv_transpose(x, w):
        return convolve(x, w, [1], lhs_dilation=[step])

    def convolve(x, w, strides=(step,), **options):
        layout = {"dimension_numbers": ("NWC", "WIO", "NWC"), "feature_group_count": groups}
        return lax.conv_general_dilated(x, w, strides, [pads], rhs_dilation=[dilation], **layout, **options)

    layer = conv_transpose if transposed else convolve
    x, w = normal(2, 9, 4), normal(size, 4 // groups, 6) / 4
    places = x.shape[1] if transposed else jax.eval_shape(layer, x, w).shape[1]
    assert work(count(gradient(layer, 0, 1), x, w))[0] == 3 * (2 * places * size * 4 * 6 // groups)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_product_has_the_type_of_its_operands(dtype):
    multiply = partial(jnp.matmul, preferred_element_type=jnp.float32)
    report = count(multiply, X.astype(jnp.dtype(dtype)), normal(25, 3).astype(jnp.dtype(dtype)))
    assert work(report) == (4 * 25 * 3, 0)
    assert [item.dtype for item in report.totals.macs_by_dtype] == [dtype]


def test_drawing_is_free_and_dropout_costs_what_it_does_elsewhere():
    def noisy(x, key):
        first, second = jax.random.split(key)
        x = jnp.tanh(x)
        return jnp.where(jax.random.bernoulli(first, 0.9, x.shape), x / 0.9, 0) + jax.random.gumbel(second, ())

    # The Gumbel number is two logarithms and two negations of a uniform one.
    assert work(count(noisy, X, jax.random.key(0))) == (0, N + 2 * N + N + 4)
