"""`tf-profiler` against tf.profiler itself."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework import ops
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from count.conventions.tools import count, missed, noted, on_constants, opaque, profile, traced
from onnxflops._count.conventions.tf_profiler import STATISTICS

raw = tf.raw_ops
IMAGE, POOLED, KERNEL = (2, 9, 9, 3), (2, 4, 4, 3), (3, 3, 3, 5)
POOL = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
STRIDED = {"strides": [1, 2, 2, 1], "padding": "VALID"}
BINARY = "Add AddV2 Equal Greater GreaterEqual Less LessEqual Maximum Minimum Mul NotEqual Pow RealDiv Sub"

# For each op, a function that holds it and the shapes of its arguments.
OPS = {
    **{op: (lambda x, op=op: getattr(raw, op)(x=x), (3, 5)) for op in ("Log", "Neg", "Reciprocal", "Rsqrt", "Square")},
    **{op: (lambda x, y, op=op: getattr(raw, op)(x=x, y=y), (3, 1), (2, 1, 5)) for op in BINARY.split()},
    **{
        op: (lambda x, y, op=op: getattr(raw, op)(x=x, y=y, adj_y=True), (2, 3, 4), (2, 5, 4))
        for op in ("BatchMatMul", "BatchMatMulV2")
    },
    "AddN": (lambda *terms: tf.add_n(terms), (3, 5), (3, 5), (3, 5)),
    "ArgMax": (lambda x: tf.argmax(x, 1), IMAGE),
    "ArgMin": (lambda x: tf.argmin(x, 3, tf.int32), IMAGE),
    "AvgPool": (lambda x: raw.AvgPool(value=x, **POOL), IMAGE),
    "AvgPoolGrad": (lambda dy: raw.AvgPoolGrad(orig_input_shape=IMAGE, grad=dy, **POOL), POOLED),
    "BatchMatMulV3": (lambda x, y: raw.BatchMatMulV3(x=x, y=y, Tout=tf.float32), (3, 4), (2, 4, 5)),
    "BiasAdd": (tf.nn.bias_add, IMAGE, (3,)),
    "BiasAddGrad": (lambda dy: raw.BiasAddGrad(out_backprop=dy), IMAGE),
    "Conv2D": (lambda x, w: raw.Conv2D(input=x, filter=w, **STRIDED), IMAGE, KERNEL),
    "Conv2DBackpropFilter": (
        lambda x, dy: raw.Conv2DBackpropFilter(input=x, filter_sizes=KERNEL, out_backprop=dy, **STRIDED),
        *(IMAGE, (2, 4, 4, 5)),
    ),
    "Conv2DBackpropInput": (
        lambda w, dy: raw.Conv2DBackpropInput(input_sizes=(1, 9, 9, 3), filter=w, out_backprop=dy, **STRIDED),
        *(KERNEL, (1, 4, 4, 5)),
    ),
    "Conv3D": (lambda x, w: tf.nn.conv3d(x, w, [1] * 5, "SAME"), (1, 4, 5, 6, 2), (2, 3, 3, 2, 4)),
    "DepthwiseConv2dNative": (lambda x, w: raw.DepthwiseConv2dNative(input=x, filter=w, **STRIDED), IMAGE, KERNEL),
    "Dilation2D": (lambda x, w: raw.Dilation2D(input=x, filter=w, rates=[1] * 4, **STRIDED), IMAGE, (3, 2, 3)),
    "L2Loss": (tf.nn.l2_loss, IMAGE),
    "MatMul": (lambda x, y: tf.matmul(x, y, transpose_a=True), (4, 3), (4, 5)),
    "MaxPool": (lambda x: raw.MaxPool(input=x, **POOL), IMAGE),
    "MaxPoolGrad": (
        lambda x, y, dy: raw.MaxPoolGrad(orig_input=x, orig_output=y, grad=dy, **POOL),
        *(IMAGE, POOLED, POOLED),
    ),
    "Mean": (lambda x: tf.reduce_mean(x, [1, 2]), IMAGE),
    "RsqrtGrad": (lambda y, dy: raw.RsqrtGrad(y=y, dy=dy), (3, 5), (3, 5)),
    "Softmax": (tf.nn.softmax, IMAGE),
    "SquaredDifference": (tf.math.squared_difference, (3, 1), (2, 1, 5)),
    "Sum": (lambda x: tf.reduce_sum(x, 1, keepdims=True), IMAGE),
}
ON_VARIABLES = ("AssignAdd", "AssignSub")


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def frozen(model):
    return convert_variables_to_constants_v2(traced(model, (1, *model.input_shape[1:])))


def test_we_have_and_test_every_statistic_that_tensorflow_registers():
    profile(tf.Graph())  # registers those that the profiler keeps to itself
    registered = {key.removesuffix(",flops") for key in ops._stats_registry.list() if key.endswith(",flops")}
    assert set(STATISTICS) == registered == {*OPS, *ON_VARIABLES}


@pytest.mark.parametrize("op", OPS)
def test_each_op(op):
    function = traced(*OPS[op])
    report = count(function, "tf-profiler")
    assert {op: report.totals.flops} == profile(function.graph)
    assert (report.certainty, missed(report)) == ("exact", 0)


@pytest.mark.parametrize("op", ON_VARIABLES)
def test_updates_of_variables(op):
    with tf.Graph().as_default() as graph:
        variable = tf.compat.v1.Variable(weights(3, 5), use_resource=False)
        getattr(raw, op)(ref=variable, value=tf.compat.v1.placeholder(tf.float32, (3, 5)))
    assert {op: count(opaque(op, (3, 5), (3, 5)), "tf-profiler").totals.flops} == profile(graph)


def test_ops_without_a_statistic_are_free_even_without_a_rule():
    function = traced(lambda x: tf.linalg.sqrtm(tf.nn.gelu(tf.tanh(x))) * 2, (4, 4))
    report = count(function, "tf-profiler")
    assert (report.totals.flops, report.certainty) == (sum(profile(function.graph).values()), "exact")


def test_an_op_with_a_statistic_but_no_rule_is_uncounted():
    report = count(traced(lambda x: tf.abs(tf.signal.rfft(x) ** 3), (2, 8)), "tf-profiler")
    assert [item.op for item in report.uncounted] == ["Pow"]


def test_pools_with_channels_first_are_free():
    function = traced(lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID", "NCHW") + 1, (1, 3, 8, 8))
    assert count(function, "tf-profiler").totals.flops == sum(profile(function.graph).values()) == 3 * 4 * 4


def cnn(layers):
    return [
        layers.Conv2D(4, 3, strides=2, activation="relu"),
        layers.BatchNormalization(),
        layers.SeparableConv2D(6, 3, dilation_rate=2, padding="same"),
        layers.Conv2DTranspose(2, 3, strides=2),
        layers.MaxPooling2D(),
        layers.LayerNormalization(),
        layers.GlobalAveragePooling2D(),
        layers.Dense(5, activation="softmax"),
    ]


def constant_part(graph):
    """The ops whose results do not depend on an input."""
    varying = set()
    for op in graph.get_operations():
        if op.type == "Placeholder" or any(tensor.op in varying for tensor in op.inputs):
            varying.add(op)
    names = [op.name for op in graph.get_operations() if op not in varying and op.outputs]
    with tf.Graph().as_default() as part:
        tf.import_graph_def(tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), names), name="")
    return part


@pytest.mark.parametrize("keras", [tf.keras, tf_keras], ids=["keras 3", "keras 2"])
def test_a_keras_model(keras):
    model = keras.Sequential([keras.Input((15, 15, 3)), *cnn(keras.layers)])
    report = count(model, "tf-profiler")
    graph = frozen(model).graph
    whole, constant = (sum(profile(part).values()) for part in (graph, constant_part(graph)))
    assert (report.totals.flops, on_constants(report)) == (whole - constant, constant)
    assert report.totals.tool_flops == whole
    assert sum(row.default_flops for row in report.reconciliation) == count(model).totals.flops
    assert sum(row.convention_flops for row in report.reconciliation) == report.totals.flops


def loop(x):
    return tf.while_loop(lambda i, _: i < 7, lambda i, h: (i + 1, h @ weights(4, 4)), (0, x))[1] + 1


MISSES = {
    "einsum": (lambda x: tf.einsum("ab,bc->ac", x, weights(4, 5)) + 1, (3, 4), 2 * 3 * 4 * 5),
    "loop": (loop, (3, 4), 7 * 2 * 3 * 4 * 4),
    "grouped convolution": (tf.keras.layers.Conv2D(6, 3, groups=2), (1, 5, 5, 4), 2 * 3 * 3 * 6 * 9 * 2),
    "3D deconvolution": (tf.keras.layers.Conv3DTranspose(2, 2), (1, 3, 3, 3, 4), 2 * 27 * 4 * 8 * 2),
}


@pytest.mark.parametrize("name", MISSES)
def test_what_the_profiler_misses_is_counted_and_named(name):
    call, shape, flops = MISSES[name]
    function = traced(call, shape)
    report = count(function, "tf-profiler")
    assert missed(report) == flops
    theirs = sum(profile(function.graph).values())
    assert report.totals.flops - flops == theirs
    assert report.totals.tool_flops == (None if name == "loop" else theirs)


def test_the_profilers_figure_is_unknown_where_it_counts_arithmetic_on_shapes():
    function = traced(lambda x: tf.reshape(x, [tf.shape(x)[0] * tf.shape(x)[1]]) + 1, (3, 4))
    totals = count(function, "tf-profiler").totals
    assert totals.flops < sum(profile(function.graph).values())
    assert totals.tool_flops is None


def test_the_note_on_loops_gives_one_trip():
    assert noted(count(traced(loop, (3, 4)), "tf-profiler"), r"One trip of each is (\d+)") == 2 * 3 * 4 * 4
