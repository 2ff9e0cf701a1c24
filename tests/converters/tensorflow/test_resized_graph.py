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
