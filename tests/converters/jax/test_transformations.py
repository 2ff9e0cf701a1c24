"""Loops, branches, derivatives, and what has no ONNX form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_parts import count, normal, rows, work

X, W = normal(4, 8), normal(8, 8) / 3
LAYER = 4 * 8 * 8


def layer(x):
    return jnp.tanh(x @ W)


@jax.custom_vjp
def with_own_gradient(x):
    return layer(x)


with_own_gradient.defvjp(lambda x: (layer(x), None), lambda _, dy: (dy @ W @ W,))

LAYERS = {
    "fori_loop": (lambda x: lax.fori_loop(0, 7, lambda _, h: layer(h), x), 7),
    "while_loop": (lambda x: lax.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 1, layer(s[1])), (0, x)), 5),
    "nested scans": (lambda x: lax.scan(lambda h, _: (lax.map(layer, h), h), x, length=3, reverse=True), 3),
    "vmap of jit of remat": (jax.vmap(jax.jit(jax.checkpoint(layer))), 1),
    "constant branch": (lambda x: lax.switch(2, [jnp.sin, layer, lambda x: layer(layer(x))], x), 2),
    "custom_vjp": (with_own_gradient, 1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_body_counts_as_often_as_it_runs(name):
    function, times = LAYERS[name]
    assert work(count(function, X)) == (times * LAYER, times * X.size)


@pytest.mark.parametrize("times", [0, 2])
def test_trips_and_branches_that_an_input_decides_are_measured(times):
    def model(x, n):
        return lax.cond(n > 0, layer, jnp.sin, lax.fori_loop(0, n, lambda _, h: layer(h), x))

    report = count(model, X, np.int32(times))
    assert (report.certainty, report.validation.status) == ("measured", "passed")
    assert report.totals.macs == (times + (times > 0)) * LAYER


def test_a_mapped_loop_runs_until_its_last_example_ends():
    def repeat(row, times):
        return lax.fori_loop(0, times, lambda _, h: layer(h), row)

    report = count(jax.vmap(repeat), X, np.array([1, 3, 0, 2]))
    assert (report.totals.macs, report.validation.status) == (3 * LAYER, "passed")


def loss(params, x, wrap=lambda function: function):
    return wrap(lambda x: jnp.tanh(jnp.tanh(x @ params["a"]) @ params["b"]))(x).sum()


def test_a_gradient_counts_as_written_and_training_adds_the_same_macs():
    params = {"a": W, "b": W.T.copy()}
    written = count(jax.grad(loss), params, X)
    assert work(written)[0] == 5 * LAYER == count(loss, params, X, training=True).totals.macs
    assert sum(node.macs for node in written.nodes if node.phase == "backward") == 3 * LAYER
    assert written.totals.params == 2 * W.size
    again = count(jax.value_and_grad(lambda params, x: loss(params, x, jax.checkpoint)), params, X)
    assert work(again)[0] == (5 + 2) * LAYER


def test_work_on_a_constant_gradient_counts():
    def linear(params, x):
        return (x @ params[0] @ params[1]).sum()

    assert work(count(jax.grad(linear), [W, W.T.copy()], X))[0] == (1 + 3) * LAYER


def test_a_custom_gradient_counts_in_place_of_the_usual_one():
    assert work(count(jax.grad(lambda x: jnp.sin(with_own_gradient(x)).sum()), X))[0] == 3 * LAYER


def test_stop_gradient_ends_the_backward_pass():
    def model(params, x):
        return lax.stop_gradient(x @ params[0]) @ params[1]

    assert count(model, [W, W.T.copy()], X, training=True, validate=False).totals.macs == 3 * LAYER


def test_foreign_code_is_named_and_the_rest_is_counted():
    report = count(lambda x: layer(jax.pure_callback(np.sin, X, layer(x))), X)
    assert (report.certainty, report.totals.macs) == ("lower_bound", 2 * LAYER)
    assert [item.op for item in report.uncounted] == ["pure_callback"]


def test_a_pointwise_primitive_without_an_onnx_form_is_free_on_constants():
    assert work(count(lambda x: x @ lax.bessel_i1e(W), X)) == (LAYER, 0)


def test_named_scopes_are_the_rows_and_hold_the_weights_that_they_read():
    def model(x):
        with jax.named_scope("encoder"), jax.named_scope("first"):
            x = jax.jit(layer)(x)
        with jax.named_scope("head"):
            return jnp.einsum("ij,jk->ik", x, normal(8, 2))

    report = count(model, X, validate=False)
    assert rows(report) == {"encoder/first": LAYER, "head": 4 * 8 * 2}
    assert (rows(report, "params"), report.params_from) == ({"encoder/first": 64, "head": 16}, "weight_tensors")


def test_noise_that_a_loop_carries_is_left_out_of_the_comparison():
    def sample(x, key):
        return lax.scan(
            lambda h, key: (h + jax.random.normal(key, h.shape), layer(h)), layer(x), jax.random.split(key, 3)
        )[1]

    assert work(count(sample, X, jax.random.key(0)))[0] == 4 * LAYER
