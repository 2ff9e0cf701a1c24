"""Complex arithmetic has one price in every framework, forward and backward, and its conversion computes it."""

import numpy as np
import pytest
import tensorflow as tf

import onnxflops

jax = pytest.importorskip("jax")
torch = pytest.importorskip("torch")
jnp = jax.numpy

ROWS, WIDTH = 4, 8
SIZE = ROWS * WIDTH
INPUTS = tuple(np.random.default_rng(0).normal(size=(3, ROWS, WIDTH)).astype("float32"))
WEIGHT = INPUTS[0].T @ INPUTS[1] / WIDTH
# By name: the FLOPs for each element, and the function in PyTorch, TensorFlow and JAX.
UNARY = {
    "abs": (4, torch.abs, tf.abs, jnp.abs),
    "angle": (1, torch.angle, tf.math.angle, jnp.angle),
    "conj": (1, torch.conj_physical, tf.math.conj, jnp.conj),
    "exp": (5, torch.exp, tf.exp, jnp.exp),
    "log": (6, torch.log, tf.math.log, jnp.log),
    "fft": (5 * 3, torch.fft.fft, tf.signal.fft, jnp.fft.fft),
}
# By name: the FLOPs for each element, and a function of two complex tensors and one that was converted from reals.
BINARY = {
    "add": (2, lambda z, w, real: z + w),
    "sub": (2, lambda z, w, real: z - w),
    "mul": (6, lambda z, w, real: z * w),
    "div": (12, lambda z, w, real: z / w),
    "add a real": (1, lambda z, w, real: z + real),
    "subtract from a real": (2, lambda z, w, real: real - z),
    "multiply by a real": (2, lambda z, w, real: z * real),
    "divide by a real": (2, lambda z, w, real: z / real),
    "divide a real": (8, lambda z, w, real: real / z),
    "scale": (2, lambda z, w, real: z * 3.0),
}


class Network(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, torch.nn.Parameter(torch.from_numpy(WEIGHT))

    def forward(self, a, b, c):
        result = self.function(torch.complex(a @ self.weight, b), torch.complex(c, b), c.cfloat())
        return torch.view_as_real(result) if result.is_complex() else result


def models(in_torch, in_tf, in_jax):
    """Each with its inputs. The product with a weight gives training something to differentiate."""
    variable = tf.Variable(WEIGHT)

    def tf_model(a, b, c):
        return in_tf(tf.complex(a @ variable, b), tf.complex(c, b), tf.cast(c, tf.complex64))

    def jax_model(a, b, c):
        return in_jax(jax.lax.complex(a @ WEIGHT, b), jax.lax.complex(c, b), c.astype("complex64"))

    return [
        (Network(in_torch), tuple(map(torch.from_numpy, INPUTS))),
        (tf.function(tf_model, autograph=False), INPUTS),
        (jax_model, INPUTS),
    ]


def assert_one_price(flops, functions):
    training = set()
    for model, inputs in models(*functions):
        report = onnxflops.count(model, example_inputs=inputs)
        assert (report.totals.flops - 2 * SIZE * WIDTH, report.certainty) == (flops * SIZE, "exact")
        assert report.validation.status == "passed", report.validation.detail
        training.add(onnxflops.count(model, example_inputs=inputs, training=True, validate=False).totals.flops)
    assert len(training) == 1


@pytest.mark.parametrize("name", UNARY)
def test_a_function(name):
    flops, *functions = UNARY[name]
    assert_one_price(flops, [lambda z, w, real, function=function: function(z) for function in functions])


@pytest.mark.parametrize("name", BINARY)
def test_arithmetic(name):
    flops, function = BINARY[name]
    assert_one_price(flops, [function] * 3)


@pytest.mark.parametrize("gain", [2 + 0j, 2 + 3j])
def test_the_value_of_a_variable_decides_no_price(gain):
    variable = tf.Variable(gain, dtype=tf.complex64)
    scaled = tf.function(lambda a, b: tf.math.real(z := tf.complex(a, b) * variable) + tf.math.imag(z))
    assert onnxflops.count(scaled, example_inputs=INPUTS[:2]).totals.flops == (6 + 1) * SIZE
