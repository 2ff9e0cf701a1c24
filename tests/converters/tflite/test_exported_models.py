"""Files as TensorFlow's own converter writes them."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras

import onnxflops
from converters.tflite.flatbuffer import assert_matches_litert, convert, result_names, run_onnx, sample, totals
from onnxflops_converters.tflite import latencies
from onnxflops_ir.errors import ModelError
from onnxflops_ir.writing import write_model


def export(path, function, shape, *, flex=False, calibrated_for=None):
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape, name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    if flex:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter._experimental_lower_tensor_list_ops = False
    if calibrated_for:
        random = np.random.default_rng(0)
        converter.optimizations, converter.target_spec.supported_ops = [tf.lite.Optimize.DEFAULT], [calibrated_for]
        converter.representative_dataset = lambda: ([random.normal(size=shape).astype("float32")] for _ in range(8))
    path = path / "model.tflite"
    path.write_bytes(converter.convert())
    return path


def built(shape, *layers):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input(shape), *layers])


@pytest.mark.parametrize(
    "calibrated_for",
    [
        None,
        tf.lite.OpsSet.TFLITE_BUILTINS_INT8,
        tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8,
    ],
)
def test_convolutional_network(calibrated_for, tmp_path):
    model = built(
        (16, 16, 3),
        keras.layers.Conv2D(8, 3, strides=2, padding="same", name="stem"),
        keras.layers.BatchNormalization(),
        keras.layers.ReLU(6),
        keras.layers.DepthwiseConv2D(3, name="depthwise"),
        keras.layers.Flatten(),
        keras.layers.Dense(10, activation="softmax", name="head"),
    )
    report = onnxflops.count(export(tmp_path, model, (1, 16, 16, 3), calibrated_for=calibrated_for))
    macs = {layer.name: layer.macs for layer in report.layers if layer.macs}
    assert macs == {"stem": 8 * 8 * 8 * 27, "depthwise": 6 * 6 * 8 * 9, "head": 6 * 6 * 8 * 10}
    assert (report.certainty, report.validation.status) == ("exact", "passed")


def test_a_dilated_convolution_counts_as_written(tmp_path):
    model = built((None, None, 2), keras.layers.Conv2D(4, 3, dilation_rate=3, padding="same"))
    conversion = convert(export(tmp_path, model, (None, None, None, 2)), (1, 10, 11, 2))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == 10 * 11 * 4 * (3 * 3 * 2)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sort_costs_only_its_comparisons(axis, tmp_path):
    report = onnxflops.count(export(tmp_path, lambda x: tf.sort(x, axis), (7, 7)))
    assert (report.totals.flops, report.validation.status) == (7 * (7 - 1) * 3, "passed")


def assert_matches_tensorflow(conversion, function):
    feeds = sample(conversion)
    (got,) = run_onnx(conversion, feeds, result_names(conversion))
    np.testing.assert_allclose(got, function(feeds[conversion.inputs[0].name]), atol=1e-4)


@pytest.mark.parametrize("flex", [False, True], ids=["builtin", "tensor lists"])
def test_a_recurrent_layer_becomes_a_loop(flex, tmp_path):
    model = built((6, 3), keras.layers.GRU(4, return_sequences=True, name="memory"), keras.layers.Dense(2))
    conversion = convert(export(tmp_path, model, (None if flex else 1, 6, 3), flex=flex))
    assert_matches_tensorflow(conversion, model)
    assert totals(conversion).macs == 6 * (3 * 4 * (3 + 4) + 4 * 2)
    assert flex or max(conversion.weights, key=lambda weight: weight.elements).layer == "memory"


def test_flex_ops_are_converted_or_stay_tensorflows(tmp_path):
    def convertible(x):
        return tf.math.erf(tf.nn.max_pool3d(x, 2, (1, 2, 1), "SAME"))

    conversion = convert(export(tmp_path, convertible, (1, 4, 5, 4, 2), flex=True))
    assert_matches_tensorflow(conversion, convertible)
    conversion = convert(export(tmp_path, lambda x: tf.linalg.inv(x, adjoint=True) @ x, (3, 3), flex=True))
    (node,) = (node for node in write_model(conversion.main).graph.node if node.domain)
    assert (node.domain, node.op_type) == ("org.tensorflow", "MatrixInverse")
    assert {attribute.name: attribute.i for attribute in node.attribute}["adjoint"] == 1
    assert onnxflops.count(write_model(conversion.main)).totals.macs == 2 * 3**3  # the inverse and the product


def test_litert_is_never_given_a_flex_op(tmp_path):
    marker = tmp_path / "marker"

    def writes(x):
        with tf.control_dependencies([tf.io.write_file(str(marker), "x")]):
            return x @ x

    path = export(tmp_path, writes, (3, 3), flex=True)
    assert onnxflops.count(path).totals.macs == 3 * 3 * 3
    with pytest.raises(ModelError, match="unresolved custom op: flexWriteFile"):
        latencies(
            path, (), {"serving_default_x:0": np.ones((3, 3), np.float32)}, warmup=0, runs=1, threads=1, signature=None
        )
    assert not marker.exists()
