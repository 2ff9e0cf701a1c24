"""Weights, gradients and products that a jaxpr does not show plainly."""

import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import onnxflops

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
ROWS, WIDTH = 4, 16
PRODUCT = ROWS * WIDTH * WIDTH


def normal(*shape, dtype="float32"):
    return jnp.asarray(np.random.default_rng(shape).standard_normal(shape) / 4, dtype)


X, W = normal(ROWS, WIDTH), normal(WIDTH, WIDTH)


class Layer(NamedTuple):
    w: object
    b: object


def assert_counted(report, macs):
    assert (report.totals.macs, report.certainty) == (macs, "exact")
    assert report.validation.status == "passed", report.validation.detail


def scanned(stack, x):
    return lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, stack["w"])[0]


WEIGHTS = {
    "a dict": (lambda p, x: x @ p["a"] @ p["b"], ({"a": W, "b": W}, X), 2 * W.size),
    "last": (lambda x, net: x @ net[0].w + net[0].b, (X, [Layer(W, W[0])]), W.size + WIDTH),
    "on the left": (lambda p, x: p[0] @ x.T, ([W], X), W.size),
    "beside a batch": (lambda batch, p: batch["x"] @ (2 * p["a"]), ({"x": X}, {"a": W}), W.size),
    "one by one": (lambda x, w1, b1: x @ w1 + b1, (X, W, W[0]), W.size + WIDTH),
    "stacked": (scanned, ({"w": jnp.stack([W, W])}, X), 2 * W.size),
    "a table": (lambda p, ids: p["table"][ids], ({"table": W}, jnp.arange(3)), W.size),
    "two activations": (lambda q, k: q @ k.T, (X, X), 0),
}


@pytest.mark.parametrize("with_shapes", [False, True])
@pytest.mark.parametrize(("function", "examples", "params"), WEIGHTS.values(), ids=WEIGHTS)
def test_weights_by_any_name(function, examples, params, with_shapes):
    examples = jax.eval_shape(lambda: examples) if with_shapes else examples
    assert onnxflops.count(function, example_inputs=examples, validate=False).totals.params == params


def rounding(kind):
    if kind == "custom_vjp":
        step = jax.custom_vjp(lambda x: jnp.round(x))
        step.defvjp(lambda x: (jnp.round(x), None), lambda _, gradient: (gradient,))
    else:
        step = jax.custom_jvp(lambda x: jnp.round(x))
        step.defjvp(lambda primals, tangents: (jnp.round(*primals), *tangents))
    return step


@pytest.mark.parametrize("kind", ["custom_vjp", "custom_jvp"])
def test_training_passes_a_straight_through_quantizer(kind):
    step = rounding(kind)
    declared = onnxflops.count(
        lambda params, x: step(x @ params[0]) @ params[1], example_inputs=([W, W], X), training=True
    )
    closed_over = onnxflops.count(lambda x: step(x @ W) @ W.T.copy(), example_inputs=X, training=True)
    assert_counted(declared, (2 + 3) * PRODUCT)
    assert_counted(closed_over, (2 + 3) * PRODUCT)


def test_training_computes_a_checkpoint_again():
    def forward(params, x):
        return jax.checkpoint(lambda h: jnp.tanh(h @ params[1]))(x @ params[0])

    assert_counted(onnxflops.count(forward, example_inputs=([W, W], X), training=True), (2 + 3 + 1) * PRODUCT)


@pytest.mark.parametrize(
    ("method", "size", "antialias", "each"),
    [
        ("bilinear", (12, 10), True, 2 * 2 * 2 - 1),
        ("bicubic", (12, 10), True, 2 * 4 * 4 - 1),
        ("bilinear", (4, 4), False, 2 * 2 * 2 - 1),
        ("bilinear", (4, 4), True, 2 * 4 * 4 - 1),
        ("bilinear", (8, 16), True, 2 * 2 - 1),
        ("lanczos3", (8, 16), True, 2 * 6 - 1),
    ],
)
def test_a_resize_has_no_macs(method, size, antialias, each):
    report = onnxflops.count(
        lambda x: jax.image.resize(x, (2, *size, 3), method, antialias), example_inputs=normal(2, 8, 8, 3)
    )
    assert_counted(report, 0)
    assert report.totals.flops == 2 * size[0] * size[1] * 3 * each


def test_the_gradient_of_a_resize_has_no_macs():
    function = jax.grad(lambda x: jnp.sin(jax.image.resize(x, (12, 10, 3), "bilinear")).sum())
    assert_counted(onnxflops.count(function, example_inputs=normal(8, 8, 3)), 0)


def test_a_locally_connected_layer():
    linen = pytest.importorskip("flax.linen")
    report = onnxflops.count(linen.ConvLocal(5, (3, 3), padding="VALID"), example_inputs=normal(1, 6, 6, 2))
    assert_counted(report, 4 * 4 * 5 * 3 * 3 * 2)


def test_pmap_on_one_device():
    assert_counted(onnxflops.count(jax.pmap(lambda x: x @ W), example_inputs=X[None]), PRODUCT)


def test_each_device_of_a_mesh_does_its_work():
    script = """
import jax, onnxflops
jax.config.update("jax_num_cpu_devices", 4)
x, w = jax.numpy.ones((4, 3, 8)), jax.numpy.ones((8, 5))
mapped = jax.pmap(lambda params, x: jax.lax.pmean(x @ params, "i"), "i", in_axes=(None, 0))
for training in (False, True):
    report = onnxflops.count(lambda params, x: mapped(params, x), example_inputs=(w, x), training=training)
    print(report.totals.macs, report.totals.params, report.certainty)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [str(4 * 3 * 8 * 5), "40", "exact", str(2 * 4 * 3 * 8 * 5), "40", "exact"]


def test_a_pallas_kernel_counts_the_blocks_that_it_works_on():
    from jax.experimental import pallas

    def kernel(block, weight, result):
        result[...] = block[...]

        @pallas.when(pallas.program_id(0) > 0)
        def _():
            result[...] = block[...] @ weight[...]

    rows = pallas.BlockSpec((1, WIDTH), lambda i: (i, 0))
    call = pallas.pallas_call(
        kernel, X, grid=(ROWS,), in_specs=[rows, pallas.BlockSpec()], out_specs=rows, interpret=True
    )
    report = onnxflops.count(lambda x: call(x, W), example_inputs=X)
    assert_counted(report, (ROWS - 1) * WIDTH * WIDTH)
    assert report.totals.flops == 2 * report.totals.macs


@pytest.mark.parametrize(
    ("dtype", "result"), [("float8_e4m3fn", "float32"), ("float8_e5m2", "bfloat16"), ("int8", "int32")]
)
def test_a_product_is_listed_under_the_type_of_its_operands(dtype, result):
    x = (8 * normal(2, ROWS, WIDTH)).astype(dtype)
    report = onnxflops.count(
        lambda x: jnp.einsum("bik,bjk->bij", x, x, preferred_element_type=result), example_inputs=x
    )
    assert [(item.dtype, item.macs) for item in report.totals.macs_by_dtype] == [(dtype, 2 * ROWS * ROWS * WIDTH)]


def test_a_product_with_block_scales():
    def forward(x):
        narrow, scales = x.astype("float8_e4m3fn"), jnp.full((1, ROWS, 2), 2, "float8_e8m0fnu")
        return lax.scaled_dot(narrow, narrow.mT, lhs_scale=scales, rhs_scale=scales.mT)

    report = onnxflops.count(forward, example_inputs=normal(1, ROWS, 64))
    assert [(item.dtype, item.macs) for item in report.totals.macs_by_dtype] == [("float8_e4m3fn", ROWS * ROWS * 64)]
    assert (report.certainty, report.validation.status != "failed") == ("exact", True), report.validation.detail


def test_a_sparse_product_costs_its_stored_elements():
    from jax.experimental import sparse

    matrix = sparse.BCOO.fromdense(jnp.eye(WIDTH))
    report = onnxflops.count(lambda x: matrix @ x.T, example_inputs=X)
    assert (report.totals.macs, report.certainty) == (WIDTH * ROWS, "exact")


def test_products_that_read_no_input():
    report = onnxflops.count(
        lambda params, x: x + jnp.tanh(params["queries"] @ params["w"]), example_inputs=({"queries": X, "w": W}, X)
    )
    assert_counted(report, PRODUCT)
    assert f"{PRODUCT:,} depend on no input" in report.notes[0]


def test_a_cholesky_factorization():
    report = onnxflops.count(lambda x: lax.linalg.cholesky(x, symmetrize_input=False), example_inputs=jnp.eye(6))
    assert (report.totals.macs, report.certainty) == ((6**3 - 6) // 6, "exact")
