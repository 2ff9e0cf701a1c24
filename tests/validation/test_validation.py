"""Validation must be able to fail."""

import dataclasses

import numpy as np
import onnx
import pytest

import onnxflops
from graphs import model
from networks import CNN_MACS
from onnxflops._api.opening import open_model
from onnxflops._onnx.load import OnnxModel
from onnxflops._validation.conversion import validate_conversion
from onnxflops_converters.common.conversion import Request


def each_with_a_weight_reversed(proto):
    for index, tensor in enumerate(proto.graph.initializer):
        array = onnx.numpy_helper.to_array(tensor)
        if sum(size > 1 for size in array.shape) > 1:
            broken = onnx.ModelProto.FromString(proto.SerializeToString())
            reverse = array.reshape(-1)[::-1].reshape(array.shape)
            broken.graph.initializer[index].CopyFrom(onnx.numpy_helper.from_array(reverse, tensor.name))
            yield broken


@pytest.mark.parametrize("name", ["cnn.keras", "cnn.pb", "cnn.tflite", "int8.tflite"])
def test_a_correct_conversion_passes_and_any_reversed_weight_fails(small_cnn, name):
    with open_model(small_cnn / name, Request()) as opened:
        prepared, graph = opened.prepared, opened.prepared.trace()
        assert validate_conversion(prepared, graph, opened.original).status == "passed"
        statuses = [
            validate_conversion(dataclasses.replace(prepared, file=OnnxModel(broken)), graph, opened.original).status
            for broken in each_with_a_weight_reversed(prepared.model.proto)
        ]
    assert statuses == ["failed"] * 3


def test_a_count_at_other_shapes_than_the_run_has_fails(small_cnn):
    with open_model(small_cnn / "cnn.tflite", Request()) as opened:
        graph = opened.prepared.trace()
        graph.results()[0].dims = (1, 11)
        validation = validate_conversion(opened.prepared, graph, opened.original)
    assert validation.status == "failed"
    assert "counted with the shape (1, 11)" in validation.detail


@pytest.mark.parametrize("name", ["cnn.tflite", "int8.tflite"])
def test_convert_and_then_validate_the_users_file(cli, small_cnn, tmp_path, name):
    converted = tmp_path / "model.onnx"
    assert "Validation passed" in cli("convert", small_cnn / name, "-o", converted).stderr
    onnx.checker.check_model(converted)
    assert onnxflops.count(converted).totals.macs == CNN_MACS
    assert "Validation passed" in cli("validate", small_cnn / name, converted).stdout
    onnx.save(next(each_with_a_weight_reversed(onnx.load(converted))), converted)
    assert "Validation failed" in cli("validate", small_cnn / name, converted, status=1).stdout


def test_a_users_file_may_have_other_names_and_its_channels_first(cli, tmp_path):
    last = "(float[1,5,6,3] x) => (float[1,2,5,6] y) { t = Transpose<perm=[0,3,1,2]>(x)  y = Conv(t, k) }"
    first = "(float[n,3,5,6] pixels) => (float[n,2,5,6] out) { out = Conv(pixels, k) }"
    both = last.replace("[1,2,5,6]", "[]").replace("y = Conv(t, k)", "c = Conv(t, k)  y = Transpose<perm=[0,2,3,1]>(c)")
    other = "(float[1,4,5,6] pixels) => (float[1,4,5,6] out) { out = Relu(pixels) }"
    for name, text in {"last": last, "first": first, "both": both, "other": other}.items():
        onnx.save(model(text, k=(2, 3, 1, 1)), tmp_path / f"{name}.onnx")
    assert "passed" in cli("validate", "last.onnx", "first.onnx", cwd=tmp_path).stdout
    assert "passed" in cli("validate", "both.onnx", "first.onnx", cwd=tmp_path).stdout
    assert "[1, 4, 5, 6]" in cli("validate", "last.onnx", "other.onnx", cwd=tmp_path, status=1).stdout


def keras_model(*layers, shape=(6,), dtype="float32"):
    import keras

    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input(shape, dtype=dtype, name="x"), *(make(keras.layers) for make in layers)])


def test_constant_outputs_are_validated_on_an_earlier_tensor():
    network = keras_model(
        lambda L: L.Dense(5, name="body"), lambda L: L.Dense(3, "softmax", kernel_initializer="zeros")
    )
    validation = onnxflops.count(network).validation
    assert validation.status == "passed"
    assert "rests on" in validation.detail


def test_agreement_on_nothing_is_inconclusive():
    network = keras_model(lambda L: L.Dense(3, "softmax", kernel_initializer="zeros"))
    assert onnxflops.count(network).validation.status == "inconclusive"


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_indices_are_drawn_within_their_table(dtype):
    assert onnxflops.count(keras_model(lambda L: L.Embedding(7, 4), dtype=dtype)).validation.status == "passed"


def test_given_data_is_what_the_original_runs_on():
    network = keras_model(lambda L: L.ReLU(threshold=100))
    assert onnxflops.count(network).validation.status == "inconclusive"
    data = {"x": np.arange(101, 107, dtype=np.float32)[None] ** 2}
    assert onnxflops.count(network, input_data=data).validation.status == "passed"


def test_a_shape_too_large_to_validate_is_still_counted():
    report = onnxflops.count(keras_model(lambda L: L.Dense(5)), batch=10**9)
    assert (report.totals.macs, report.validation.status) == (10**9 * 6 * 5, "skipped")
    assert "too large" in report.validation.detail


@pytest.mark.parametrize(("opaque_last", "status"), [(True, "passed"), (False, "skipped")])
def test_the_part_before_an_opaque_node_is_validated_if_it_holds_all_the_macs(opaque_last, status):
    import tensorflow as tf

    weights = tf.Variable(tf.random.stateless_normal((4, 4), (1, 2)))

    @tf.function(input_signature=[tf.TensorSpec((1, 4))])
    def network(x):
        y = tf.math.digamma(tf.exp(x @ weights))
        return y if opaque_last else y @ weights

    validation = onnxflops.count(network).validation
    assert validation.status == status
    assert "Digamma" in validation.detail
