"""Keras freezes a layer without telling TensorFlow's variables."""

import keras
import pytest
import tensorflow as tf
import tf_keras

from converters.tensorflow.counting import count

ROWS, WIDTH = 4, 16
LAYER, LAYER_PARAMS = ROWS * WIDTH * WIDTH, WIDTH * WIDTH + WIDTH
SIGNATURE = [tf.TensorSpec((ROWS, WIDTH))]
BOTH = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])


def with_frozen_base(k, *middle, dtype=None):
    base = k.Sequential([k.layers.Dense(WIDTH, dtype=dtype)])
    model = k.Sequential([k.Input((WIDTH,), ROWS), base, *middle, k.layers.Dense(WIDTH)])
    base.trainable = False
    return model


def assert_only_the_head_trains(source):
    totals = count(source, training=True, validate=False).totals
    assert (totals.macs, totals.params, totals.trainable_params) == (3 * LAYER, 2 * LAYER_PARAMS, LAYER_PARAMS)


@BOTH
@pytest.mark.parametrize("dtype", [None, "mixed_float16"])
def test_in_a_function(k, dtype):
    model = with_frozen_base(k, dtype=dtype)
    function = tf.function(lambda x: model(x), SIGNATURE)
    assert_only_the_head_trains(function)
    assert_only_the_head_trains(function.get_concrete_function())


def test_before_a_gradient_of_the_models_own():
    model = with_frozen_base(keras, keras.layers.Lambda(tf.custom_gradient(lambda x: (tf.round(x), lambda g: g))))
    assert_only_the_head_trains(model)
    assert_only_the_head_trains(tf.function(lambda x: model(x), SIGNATURE))


@BOTH
def test_in_a_saved_module(k, tmp_path):
    module = tf.Module()
    module.model = with_frozen_base(k)
    tf.saved_model.save(module, tmp_path, signatures=tf.function(lambda x: module.model(x), SIGNATURE))
    loaded = tf.saved_model.load(tmp_path)
    for source in (tmp_path, loaded.signatures["serving_default"]):
        if k is tf_keras:
            assert_only_the_head_trains(source)
        else:  # Keras 3 does not store what is frozen
            report = count(source, training=True, validate=False)
            assert (report.totals.macs, report.totals.trainable_params) == ((2 + 3) * LAYER, None)
            assert any("which weights are frozen" in note for note in report.notes)


def test_weights_that_a_saved_step_writes_stay_parameters(tmp_path):
    module = tf.Module()
    module.model = with_frozen_base(keras)

    def step(x):
        kernel = module.model.layers[-1].kernel
        loss = tf.nn.l2_loss(module.model(x))
        kernel.assign_sub(tf.gradients(loss, kernel.value)[0])
        return loss

    tf.saved_model.save(module, tmp_path, signatures=tf.function(step, SIGNATURE))
    assert count(tmp_path, validate=False).totals.params == 2 * LAYER_PARAMS
