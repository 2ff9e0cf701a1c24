"""TensorFlow graphs that hold their own backward pass, and `training=True` on Keras models."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from count.conventions.tools import count, missed, opaque, profile, traced

CONTRACTIONS = ("Conv2D", "Conv2DBackpropFilter", "Conv2DBackpropInput", "MatMul")


def with_gradients(function):
    """The result's gradient is the last argument, so that it is not a constant."""

    def both(*arguments):
        result = function(*arguments[:-1])
        return result, tf.gradients(result, list(arguments[:-1]), arguments[-1])

    return both


def count_both_passes(function, *shapes):
    report = count(traced(with_gradients(function), *shapes, traced(function, *shapes).output_shapes))
    assert report.certainty == "exact"
    return report


CONVOLUTIONS = {
    "strided": (lambda x, w: tf.nn.conv2d(x, w, 2, "VALID"), (2, 9, 9, 3), (3, 3, 3, 5), 2 * 4 * 4 * 5 * 27),
    "padded": (lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"), (2, 9, 9, 3), (3, 3, 3, 5), 2 * 5 * 5 * 5 * 27),
    "grouped": (lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), (1, 5, 5, 4), (3, 3, 2, 6), 5 * 5 * 6 * 18),
    "depthwise": (
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "VALID"),
        *((2, 9, 9, 3), (3, 3, 3, 2), 2 * 4 * 4 * 6 * 9),
    ),
    "3D": (
        lambda x, w: tf.nn.conv3d(x, w, [1, 2, 2, 2, 1], "VALID"),
        *((1, 4, 4, 4, 2), (2, 2, 2, 2, 4), 8 * 4 * 8 * 2),
    ),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_each_gradient_of_a_convolution_costs_its_forward_macs(name):
    function, image, kernel, macs = CONVOLUTIONS[name]
    assert count_both_passes(function, image, kernel).totals.macs == 3 * macs


def test_a_stride_that_leaves_part_of_the_image_out():
    function, _, kernel, macs = CONVOLUTIONS["strided"]
    assert count_both_passes(function, (2, 10, 10, 3), kernel).totals.macs == 3 * macs


def batch_norm(training):
    statistics = {} if training else {"mean": tf.zeros(2), "variance": tf.ones(2)}
    return lambda x: tf.compat.v1.nn.fused_batch_norm(x, [1.0, 2], [0.0, 1], **statistics, is_training=training)[0]


X, N = (1, 4, 4, 2), 32
KERNEL = np.ones((3, 3, 2), np.float32)
# A function of x, and the FLOPs of TensorFlow's own ops in its two passes.
GRADIENT_OPS = {
    "relu": (tf.nn.relu, {"ReluGrad": N}),
    "relu6": (tf.nn.relu6, {"Relu6Grad": 2 * N}),
    "leaky relu": (tf.nn.leaky_relu, {"LeakyReluGrad": 2 * N}),
    "sigmoid": (tf.sigmoid, {"SigmoidGrad": 3 * N}),
    "tanh": (tf.tanh, {"TanhGrad": 3 * N}),
    "sqrt": (tf.sqrt, {"SqrtGrad": 2 * N}),
    "slice": (lambda x: x[:, ::2], {"StridedSliceGrad": 0}),
    "max pool": (lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"), {"MaxPoolGrad": 8 * (3 + 1)}),
    "average pool": (lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"), {"AvgPoolGrad": 8 * (4 + 1)}),
    "bias": (lambda x: tf.nn.bias_add(x, x[0, 0, 0]), {"BiasAddGrad": N - 2}),
    "nearest": (lambda x: tf.image.resize(x, (8, 8), "nearest"), {"ResizeNearestNeighborGrad": 4 * N - N}),
    "bilinear": (lambda x: tf.image.resize(x, (8, 8)), {"ResizeBilinearGrad": 4 * N * 4 * 2}),
    "batch norm": (batch_norm(False), {"FusedBatchNormV3": 2 * N, "FusedBatchNormGradV3": 5 * N}),
    "batch norm in training": (batch_norm(True), {"FusedBatchNormV3": 7 * N, "FusedBatchNormGradV3": 8 * N}),
    "dilation": (
        lambda x: tf.nn.dilation2d(x, KERNEL, [1] * 4, "VALID", "NHWC", [1] * 4),
        {"Dilation2D": 8 * (9 + 8), "Dilation2DBackpropInput": 8 * (9 + 8 + 1)},
    ),
    "cross entropy": (
        lambda x: tf.nn.softmax_cross_entropy_with_logits(tf.ones(X) / 2, x),
        {"SoftmaxCrossEntropyWithLogits": 9 * N},
    ),
    "sparse cross entropy": (
        lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(tf.ones(X[:-1], tf.int32), x),
        {"SparseSoftmaxCrossEntropyWithLogits": 5 * N + 2 * 16},
    ),
}


@pytest.mark.parametrize("name", GRADIENT_OPS)
def test_gradient_ops(name):
    function, flops = GRADIENT_OPS[name]
    nodes = count_both_passes(function, X).nodes
    assert {node.op: node.flops for node in nodes if node.op in flops} == flops


@pytest.mark.parametrize(
    "op, result, attributes, flops",
    [
        ("EluGrad", X, {}, 3 * N),
        ("L2Loss", (), {}, N + (N - 1) + 1),
        ("FusedBatchNormV3", X, {"is_training": 0}, 2 * N),
        ("FusedBatchNormV3", X, {"is_training": 1}, 7 * N),
    ],
)
def test_single_ops(op, result, attributes, flops):
    assert count(opaque(op, X, result, **attributes)).totals.flops == flops


def cnn(keras, frozen):
    layers = keras.layers
    # SAME padding on even sizes: elsewhere the profiler's formula for gradients is not the number of products.
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Conv2D(4, 3, padding="same", activation="relu"),
            layers.Conv2D(6, 3, strides=2, padding="same", activation="tanh"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(7, activation="relu"),
            layers.Dense(5),
        ]
    )
    for index in frozen:
        model.layers[index].trainable = False
    return model


def training_step(model):
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.nn.l2_loss(model(x))
        return loss, tape.gradient(loss, model.trainable_variables)

    return traced(step, (2, 8, 8, 3))


@pytest.mark.parametrize("keras", [tf.keras, tf_keras], ids=["keras 3", "keras 2"])
@pytest.mark.parametrize("frozen", [(), (0,), (1, 4)], ids=str)
def test_training_has_the_contractions_of_tensorflows_own_backward_pass(keras, frozen):
    model = cnn(keras, frozen)
    step = training_step(model)
    # Tapes write gradients that nothing reads, which a run prunes and the profiler would count.
    used = tf.compat.v1.graph_util.extract_sub_graph(
        step.graph.as_graph_def(add_shapes=True), [t.op.name for t in step.outputs]
    )
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(used, name="")
    flops = profile(graph)
    assert 2 * count(model, batch=2, training=True).totals.macs == sum(flops.get(op, 0) for op in CONTRACTIONS)
    assert 2 * count(step).totals.macs == sum(flops.get(op, 0) for op in CONTRACTIONS)
    as_profiler = count(step, "tf-profiler")
    assert (as_profiler.totals.flops, missed(as_profiler)) == (sum(flops.values()), 0)


def test_training_stops_at_stop_gradient():
    layers = tf_keras.layers
    model = tf_keras.Sequential([layers.Dense(8, input_shape=(8,)), layers.Lambda(tf.stop_gradient), layers.Dense(3)])
    assert count(model, training=True).totals.macs == 8 * 8 + 2 * 8 * 3


def test_a_weight_behind_stop_gradient_is_a_parameter_without_a_gradient():
    first, second = tf.Variable(tf.ones((8, 4))), tf.Variable(tf.ones((4, 3)))
    totals = count(traced(lambda x: x @ first @ tf.stop_gradient(second), (1, 8)), training=True).totals
    assert (totals.macs, totals.params) == (2 * 32 + 2 * 12, 32 + 12)


def test_a_norm_that_stops_the_gradient_of_its_mean_is_still_one_norm():
    def norm(x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5)

    assert count(traced(norm, (3, 8))).totals.flops == 7 * 24
