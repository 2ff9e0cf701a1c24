"""The note on uncounted nodes at the end gives options that really cut them off."""

import shlex

import pytest

import onnxflops
from converters.tflite.flatbuffer import Op, Q, X, options, write
from converters.tflite.networks import dense
from graphs import model


def ends(report):
    advice = [note.partition(": ")[2] for note in report.notes if "post-processing" in note]
    return shlex.split("".join(advice))[1::2]


def assert_the_advice_works(source, macs):
    whole = onnxflops.count(source)
    assert whole.certainty == "lower_bound"
    cut = onnxflops.count(source, output_nodes=ends(whole))
    assert (cut.certainty, cut.totals.macs, ends(cut)) == ("exact", macs, [])
    return cut


@pytest.mark.parametrize("names", [("", ""), ("same", "same"), ("heat map;relu", "it's")])
def test_tflite(tmp_path, names):
    data = X(1, 4, dtype="int8", scale=0.05)
    heads = [X(1, 5, dtype="int8", scale=0.1, name=name) for name in names]
    ops = [Op("FULLY_CONNECTED", [data, Q(5, 4), None], [head], options("FullyConnected")) for head in heads]
    path = write(tmp_path, [*ops, Op("PosenetDecoderOp", heads, [X(1, 2)])])
    assert assert_the_advice_works(path, 2 * 5 * 4).validation.status == "passed"


def test_onnx_keeps_its_other_outputs():
    text = "(float[1,4] x) => (float[1,3] y, float[1,3] z) { h = MatMul(x, w)  y = custom.Decode(h)  z = MatMul(x, v) }"
    assert_the_advice_works(model(text, w=(4, 3), v=(4, 3)), 2 * 4 * 3)


def test_frozen_graph(tmp_path):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder(tf.float32, (1, 4, 4, 2), "image")
        features = tf.nn.conv2d(image, tf.reshape(tf.range(32.0), (2, 2, 2, 4)), 1, "SAME")
        tf.nn.relu(tf.linalg.sqrtm(features))
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert assert_the_advice_works(tmp_path / "model.pb", 4 * 4 * 32).validation.status == "passed"


def test_no_advice_where_macs_follow(tmp_path):
    hidden, decoded = X(1, 5), X(1, 5)
    report = onnxflops.count(
        write(tmp_path, [dense(X(1, 4), 4, hidden), Op("Mystery", [hidden], [decoded]), dense(decoded, 5)])
    )
    assert (report.certainty, ends(report)) == ("lower_bound", [])
