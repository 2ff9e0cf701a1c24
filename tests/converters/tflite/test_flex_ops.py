"""Flex ops are compared with TensorFlow's own kernels, since LiteRT has none."""

import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers

from converters.tflite.flatbuffer import C, Op, W, X, convert, result_names, run_onnx, sample, totals, write
from onnxflops_ir.errors import ModelError

IMAGE, VOLUME = X(1, 7, 6, 4), X(1, 5, 4, 3, 2)
STRIDED = {"strides": [1, 2, 2, 1], "padding": "SAME"}
STRIDED_3D = {"strides": [1, 2, 1, 1, 1], "padding": "SAME"}
# By op: its inputs, its attributes and its MACs.
ROWS = {
    "Conv2D": ({"input": IMAGE, "filter": W(3, 2, 4, 5)}, STRIDED, 4 * 3 * 5 * (3 * 2 * 4)),
    "Conv3D": ({"input": VOLUME, "filter": W(3, 2, 1, 2, 4)}, STRIDED_3D, 3 * 4 * 3 * 4 * (3 * 2 * 2)),
    "DepthwiseConv2dNative": ({"input": IMAGE, "filter": W(3, 2, 4, 2)}, STRIDED, 4 * 3 * 8 * (3 * 2)),
    "Conv2DBackpropInput": (
        {"input_sizes": C([1, 13, 12, 3]), "filter": W(3, 2, 3, 4), "out_backprop": IMAGE},
        STRIDED,
        7 * 6 * 4 * (3 * 2 * 3),
    ),
    "Conv3DBackpropInputV2": (
        {"input_sizes": C([1, 10, 4, 3, 3]), "filter": W(3, 2, 1, 3, 2), "out_backprop": VOLUME},
        STRIDED_3D,
        5 * 4 * 3 * 2 * (3 * 2 * 3),
    ),
    "AvgPool": ({"value": IMAGE}, STRIDED | {"ksize": [1, 3, 2, 1]}, 0),
    "BiasAdd": ({"value": IMAGE, "bias": W(4)}, {}, 0),
    "MatMul": ({"a": X(4, 3), "b": W(4, 5)}, {"transpose_a": True}, 3 * 4 * 5),
    "BatchMatMulV2": ({"x": X(2, 3, 4), "y": W(2, 5, 4)}, {"adj_y": True}, 2 * 3 * 4 * 5),
}


def flex_model(folder, name):
    """The file, and the op as a function of its one fed input."""
    inputs, attributes, _ = ROWS[name]

    def function(x):
        arguments = {key: x if tensor.data is None else tensor.data for key, tensor in inputs.items()}
        return getattr(tf.raw_ops, name)(**arguments, **attributes)

    with tf.Graph().as_default():
        result = function(tf.zeros(next(tensor.shape for tensor in inputs.values() if tensor.data is None)))
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(name)
        builder._WriteBlob(result.op.node_def.SerializeToString(), append_zero=True, type_=flexbuffers.Type.STRING)
    return write(folder, [Op(f"Flex{name}", [*inputs.values()], [X(*result.shape)], builder.Finish())]), function


@pytest.mark.parametrize("name", ROWS)
def test_cost_and_values(name, tmp_path):
    path, function = flex_model(tmp_path, name)
    conversion = convert(path)
    feeds = sample(conversion)
    (result,) = run_onnx(conversion, feeds, result_names(conversion))
    np.testing.assert_allclose(result, function(*feeds.values()), atol=1e-4)
    assert totals(conversion).macs == ROWS[name][2]


def test_more_channels_do_not_become_groups(tmp_path):
    path, _ = flex_model(tmp_path, "Conv2D")
    with pytest.raises(ModelError, match="its weights are for 4 channels"):
        convert(path, (1, 7, 6, 20))
