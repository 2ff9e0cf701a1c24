import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from converters.tensorflow.counting import count, frozen, numbers, placeholder
from onnxflops._onnx.load import OnnxModel
from onnxflops._onnx.runtime import open_model
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.tensorflow import graphdef
from onnxflops_ir.writing import write_model


@pytest.mark.parametrize(
    ("compare", "expected"), [(tf.equal, [True, False, False]), (tf.not_equal, [False, True, True])]
)
def test_strings_are_compared_as_text(compare, expected, tmp_path):
    path = frozen(tmp_path, lambda: compare(placeholder(3, dtype=tf.string), "1"))
    model = OnnxModel(write_model(graphdef.convert_file(path, Request()).main))
    session = open_model(model, onnxruntime.SessionOptions())
    assert session.run(None, {"x": np.array(["1", "01", "one"], object)})[0].tolist() == expected


def test_a_loop_over_strings_leaves_the_rest_counted(tmp_path):
    def serve(words):
        marked = tf.map_fn(lambda word: word + "!", words)
        return tf.gather(module.table, tf.strings.to_hash_bucket_fast(marked, 10)) @ numbers(4, 3)

    module = tf.Module()
    module.table = tf.Variable(numbers(10, 4))
    tf.saved_model.save(module, str(tmp_path), tf.function(serve).get_concrete_function(tf.TensorSpec([2], tf.string)))
    assert count(tmp_path).totals.macs == 2 * 4 * 3
