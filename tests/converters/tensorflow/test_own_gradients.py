"""--training follows tf.custom_gradient and tf.recompute_grad, and products count wherever their operands come from."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import onnxflops

ROWS, WIDTH = 4, 16
LAYER = ROWS * WIDTH * WIDTH
X = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype("float32")


@tf.custom_gradient
def straight_through(x):
    return tf.round(x), lambda gradient: gradient


class Quantizing(tf.Module):
    def __init__(self):
        self.weights = [tf.Variable(tf.eye(WIDTH)) for _ in range(2)]

    @tf.function(input_signature=[tf.TensorSpec(X.shape)])
    def __call__(self, x):
        return straight_through(x @ self.weights[0]) @ self.weights[1]


def test_a_function_with_a_straight_through_gradient():
    module = Quantizing()
    report = onnxflops.count(module.__call__, training=True)
    assert (report.totals.macs, report.certainty) == ((2 + 3) * LAYER, "exact")
    assert report.validation.status == "passed", report.validation.detail


def test_keras_layers_keep_their_own_backward_work():
    layers = [keras.layers.Dense(WIDTH, "relu", name="first"), keras.layers.Lambda(straight_through)]
    model = keras.Sequential([keras.Input((WIDTH,), ROWS), *layers, keras.layers.Dense(WIDTH, name="last")])
    report = onnxflops.count(model, training=True)
    assert (report.layer("first").macs, report.layer("last").macs, report.certainty) == (2 * LAYER, 3 * LAYER, "exact")
    assert report.validation.status != "failed", report.validation.detail


def test_what_is_computed_again_counts():
    first, second = (tf.Variable(tf.eye(WIDTH)) for _ in range(2))
    function = tf.function(lambda x: tf.recompute_grad(lambda y: tf.tanh(y @ second))(x @ first))
    assert onnxflops.count(function, example_inputs=X, training=True).totals.macs == (2 + 3 + 1) * LAYER


def test_a_saved_model_is_counted_once_it_is_loaded(tmp_path):
    tf.saved_model.save(module := Quantizing(), tmp_path, signatures=module.__call__)
    with pytest.raises(onnxflops.ModelError, match=r"gradient of its own.*FILE\.py:NAME"):
        onnxflops.count(tmp_path, training=True)
    loaded = tf.saved_model.load(tmp_path)
    assert onnxflops.count(loaded.__call__, training=True).totals.macs == (2 + 3) * LAYER


def test_a_checkpoint_is_refused_too(tmp_path):
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float32, X.shape)
        tf.matmul(straight_through(x @ tf.Variable(tf.eye(WIDTH))), tf.Variable(tf.eye(WIDTH)), name="y")
        tf.compat.v1.train.export_meta_graph(str(tmp_path / "model.meta"))
    with pytest.raises(onnxflops.ModelError, match="gradient of its own"):
        onnxflops.count(tmp_path / "model.meta", output_nodes=["y"], training=True)


def test_a_product_of_weights_alone_counts():
    queries, weight = tf.Variable(X), tf.Variable(tf.eye(WIDTH))
    assert onnxflops.count(tf.function(lambda x: x + queries @ weight), example_inputs=X).totals.macs == LAYER


def test_a_sparse_product_costs_its_stored_elements():
    edges = tf.sparse.from_dense(tf.eye(ROWS))
    report = onnxflops.count(tf.function(lambda x: tf.sparse.sparse_dense_matmul(edges, x)), example_inputs=X)
    assert (report.totals.macs, report.certainty) == (ROWS * WIDTH, "exact")
