import numpy as np
import pytest
import tensorflow as tf

import onnxflops


@tf.function(input_signature=[tf.TensorSpec((1, 16, 8), name="x")])
def attend(x):
    rows = tf.nn.relu(tf.matmul(tf.reshape(x, (-1, 8)), np.arange(64, dtype=np.float32).reshape(8, 8)))
    tokens = tf.reshape(tf.nn.l2_normalize(rows, -1), (-1, 16, 8), name="unflatten")
    return tf.matmul(tokens, tokens, transpose_b=True)


def test_a_longer_sequence_does_not_become_a_larger_batch(tmp_path):
    traced = attend.get_concrete_function()
    (path := tmp_path / "model.pb").write_bytes(traced.graph.as_graph_def().SerializeToString())
    assert onnxflops.count(path, batch=2).totals.macs == 2 * (16 * 8 * 8 + 16 * 16 * 8)
    with pytest.raises(onnxflops.ModelError, match="unflatten"):
        onnxflops.count(path, input_shapes=(1, 32, 8))
    (path := tmp_path / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([traced]).convert())
    with pytest.raises(onnxflops.ModelError, match="reshapes to"):
        onnxflops.count(path, input_shapes=(1, 32, 8))


def kernel(*shape):
    return np.linspace(-1, 1, np.prod(shape), dtype=np.float32).reshape(shape)


def transposed(x, shape):
    return tf.nn.conv2d_transpose(x, kernel(3, 3, 4, 4), shape, 2, name="middle")


def frozen(tmp_path, middle, side):
    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder(tf.float32, (1, side, side, 3))
        tf.identity(middle(tf.nn.conv2d(image, kernel(1, 1, 3, 4), 1, "SAME")))
    (path := tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return path


STORED = {
    "transposed convolution": lambda x: transposed(x, (1, 16, 16, 4)),
    "pool": lambda x: tf.reshape(tf.nn.avg_pool2d(x, 8, 1, "VALID", name="middle"), (-1, 4)) @ kernel(4, 2),
    "flatten": lambda x: tf.reshape(x, (-1, 256), name="middle") @ kernel(256, 2),
    "resize": lambda x: tf.raw_ops.ResizeBilinear(images=x, size=(16, 16), name="middle"),
}


@pytest.mark.parametrize(("case", "side"), [*((case, 8) for case in STORED), *((case, None) for case in [*STORED][:3])])
def test_a_frozen_graph_that_holds_its_size_names_the_node(case, side, tmp_path):
    path = frozen(tmp_path, STORED[case], side)
    assert onnxflops.count(path, input_shapes=(1, 8, 8, 3)).validation.status == "passed"
    with pytest.raises(onnxflops.ModelError, match="at node 'middle'") as refusal:
        onnxflops.count(path, input_shapes=(1, 16, 16, 3))
    assert str(refusal.value).endswith("Placeholder=1,8,8,3") == (side is None)


@pytest.mark.parametrize("side", [8, None])
def test_sizes_that_a_frozen_graph_computes_follow_the_input(side, tmp_path):
    def middle(x):
        shape = tf.raw_ops.Shape(input=x)  # tf.shape would store what it knows
        larger = tf.raw_ops.ResizeBilinear(images=x, size=shape[1:3] * 2)
        return tf.reshape(transposed(larger, shape * [1, 4, 4, 1]), (-1, shape[1] * 4, 4))

    report = onnxflops.count(frozen(tmp_path, middle, side), input_shapes=(1, 12, 12, 3))
    assert (report.totals.macs, report.notes) == (12 * 12 * 4 * 3 + 24 * 24 * 4 * 36, ())
