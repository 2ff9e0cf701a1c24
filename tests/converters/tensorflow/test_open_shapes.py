"""Shapes that TensorFlow's inference leaves open: behind opaque ops, and in lists of tensors of different sizes."""

import keras
import pytest
import tensorflow as tf
import tf_keras

from converters.tensorflow.counting import count, frozen, layer_macs, numbers, placeholder


def text_model(k, length):
    layers = k.layers
    x = inputs = k.Input((1,), dtype="string")
    for layer in (
        layers.TextVectorization(vocabulary=["a", "few"], output_sequence_length=length),
        layers.Embedding(4, 8),
        layers.Dense(6, name="each"),
        layers.GlobalAveragePooling1D(),
        layers.Dense(2, name="head"),
    ):
        x = layer(x)
    return k.Model(inputs, x)


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize(
    ("length", "each"), [(10, {"each": 3 * 10 * 48}), (None, {})], ids=["padded", "as long as the text"]
)
def test_what_follows_a_text_front_end_counts(k, length, each):
    report = count(text_model(k, length), batch=3)
    assert (layer_macs(report), report.certainty) == ({**each, "head": 3 * 12}, "lower_bound")


def test_a_text_front_end_in_a_saved_model(tmp_path):
    tf.saved_model.save(text_model(tf_keras, 10), str(tmp_path))
    assert count(tmp_path).totals.macs == 10 * 48 + 12


def test_finding_shapes_writes_no_file(tmp_path):
    def build():
        text = placeholder(1, dtype=tf.string)
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "text")]):
            words = tf.strings.split(tf.identity(text)).to_tensor(shape=(1, 4))
        tf.matmul(tf.cast(tf.strings.length(words), tf.float32), numbers(4, 2), name="y")

    assert count(frozen(tmp_path, build), output_nodes=["y"]).certainty == "lower_bound"
    assert not (tmp_path / "written").exists()


def pyramid(x, position=lambda i: i):
    def level(i, rows, found):
        return i + 1, rows[::2], found.write(position(i), rows @ numbers(4, 3))

    found = tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=(None, 3))
    invariants = (tf.TensorShape(()), tf.TensorShape((None, 4)), tf.TensorShape(None))
    found = tf.while_loop(lambda i, *_: i < 3, level, (0, x, found), invariants)[2]
    return tf.matmul(found.concat(), numbers(3, 2), name="y")


@pytest.mark.parametrize("version", [1, 2])
def test_a_loop_that_collects_tensors_of_different_sizes(version, tmp_path):
    if version == 1:
        model = frozen(tmp_path, lambda: pyramid(placeholder(8, 4)))
    else:
        model = tf.function(lambda x: pyramid(x)).get_concrete_function(tf.TensorSpec((8, 4)))
    report = count(model)
    assert (report.totals.macs, report.certainty, report.validation.status) == ((8 + 4 + 2) * 18, "exact", "passed")


def test_a_list_filled_out_of_order_is_not_appended_to(tmp_path):
    assert count(frozen(tmp_path, lambda: pyramid(placeholder(8, 4), lambda i: 2 - i))).certainty == "lower_bound"
