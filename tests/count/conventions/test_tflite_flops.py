"""`tflite-flops` against its formula: the script is not on PyPI."""

import pytest
import tensorflow as tf
import tf_keras

from count.conventions.tools import count, missed

MACS = 8 * 8 * 4 * 27 + 4 * 4 * 8 * 9 + 4 * 4 * 6 * 8


@pytest.fixture(scope="module")
def model():
    layers = tf_keras.layers
    return tf_keras.Sequential(
        [
            layers.Conv2D(4, 3, activation="relu", input_shape=(10, 10, 3)),
            layers.SeparableConv2D(6, 3, strides=2, padding="same", depth_multiplier=2),
            layers.Conv2DTranspose(2, 2, strides=2),
            layers.GlobalAveragePooling2D(),
            layers.Dense(5, activation="softmax"),
        ]
    )


def test_only_ordinary_and_depthwise_convolutions_count(model, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    report = count(path, "tflite-flops", batch=3)
    assert (report.totals.flops, missed(report)) == (3 * 2 * MACS, 2 * 2 * MACS)  # the script counts one image
    assert report.totals.tool_flops == 2 * MACS
    first = tf.lite.Interpreter(str(path))
    name = next(x["name"] for x in first.get_tensor_details() if tuple(x["shape"]) == (1, 8, 8, 4))
    assert count(path, "tflite-flops", output_nodes=name).totals.tool_flops is None  # the script reads the whole file
    assert not any("nearest equivalent" in note for note in report.notes)


def test_the_keras_model_gives_the_same(model):
    report = count(model, "tflite-flops")
    assert (report.totals.flops, missed(report)) == (2 * MACS, 0)
