import keras
import numpy as np
import pytest
import tensorflow as tf

from converters.tensorflow.counting import count, count_validated, numbers
from onnxflops import ModelError

KERNEL = numbers(8, 8)


def collected(x):
    rows = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
    for index in tf.range(3):
        x = tf.tanh(x @ KERNEL)
        rows = rows.write(index, x)
    return rows.stack()


def filtered(x):
    spectrum = tf.signal.rfft(x)
    turn = tf.exp(tf.complex(0.0, tf.math.angle(spectrum)))
    return tf.signal.irfft(tf.cast(tf.abs(spectrum) ** 2, tf.complex64) * turn)


def channels_first_bias(x):
    return tf.nn.bias_add(tf.reshape(x, [1, 2, 4, 2]), numbers(2), "NCHW")


FUNCTIONS = {
    "erfc, expm1": (lambda x: tf.math.erfc(x) + tf.math.expm1(x), 0),
    "xlogy, xdivy": (lambda x: tf.math.xlogy(tf.nn.relu(x), x * x + 1) + tf.math.xdivy(x, x * x + 1), 0),
    "l2 loss": (tf.nn.l2_loss, 0),
    "select rows": (lambda x: tf.compat.v1.where([True, False], x, -x), 0),
    "channels-first bias": (channels_first_bias, 0),
    "fourier transforms": (filtered, 0),
    "spectrogram": (lambda x: tf.abs(tf.signal.stft(x, 4, 2)), 0),
    "growing array": (collected, 3 * 2 * 64),
    "map": (lambda x: tf.map_fn(lambda row: row[None] @ KERNEL, x), 2 * 64),
    "case": (lambda x: tf.switch_case(tf.shape(x)[0], [lambda: x, lambda: -x, lambda: x @ KERNEL]), 2 * 64),
}


@pytest.mark.parametrize(("function", "macs"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_ops(function, macs):
    assert count_validated(tf.function(function), example_inputs=numbers(2, 8)).totals.macs == macs


def image_patches(x, *, strides=(1, 1), rates=(1, 1), padding="SAME"):
    return tf.image.extract_patches(x, [1, 3, 2, 1], [1, *strides, 1], [1, *rates, 1], padding)


def diagonal_kernel(x):
    return tf.nn.conv2d(x, tf.reshape(tf.linalg.diag(numbers(12)), [2, 2, 3, 12]), 2, "VALID")


def shuffled(z):
    first, second = tf.split(tf.transpose(z), 2, axis=1)
    return tf.pad(tf.gather(tf.stack([second, first]), [2, 0], axis=1), [[1, 0]] * 5)


PIXELS = 2 * 6 * 8
SIZE = PIXELS * 3
SORT = SIZE // 8 * (8 - 1) * 4  # rows of 8, at ceil(log2(8 + 1)) comparisons for each candidate
SEGMENTS = [0, 0, 0, 1, 3, 3]
# By name: a function of images of the shape (2, 6, 8, 3), and its FLOPs.
PRICES = {
    "patches": (lambda x: image_patches(x, strides=(2, 3)), 0),
    "dilated patches": (lambda x: image_patches(x, rates=(2, 3)), 0),
    "unpadded patches": (lambda x: image_patches(x, strides=(2, 4), padding="VALID"), 0),
    "volume patches": (lambda x: tf.extract_volume_patches(x[None], [1, 2, 3, 2, 1], [1, 1, 2, 3, 1], "SAME"), 0),
    "Keras's patches": (lambda x: keras.ops.image.extract_patches(x, 3, 1, 2, "same"), 0),
    "Keras's volume patches": (lambda x: keras.ops.image.extract_patches(x[None], (2, 2, 2)), 0),
    "a diagonal kernel of weights": (diagonal_kernel, 2 * SIZE * 12),
    "scatter": (lambda x: tf.scatter_nd([[1], [1]], x, [3, 6, 8, 3]), SIZE),
    "scatter and subtract": (lambda x: tf.tensor_scatter_nd_sub(x, [[1], [1]], x), SIZE),
    "segment sum": (lambda x: tf.math.segment_sum(x[0], SEGMENTS), SIZE // 2),
    "segment product": (lambda x: tf.math.segment_prod(x[0], SEGMENTS), SIZE // 2),
    "segment max": (lambda x: tf.math.segment_max(x[0], SEGMENTS), SIZE // 2),
    "segment mean": (lambda x: tf.math.segment_mean(x[0], SEGMENTS), SIZE // 2 + 4 * 8 * 3),
    "sparse segments": (lambda x: tf.sparse.segment_sqrt_n(x, [1, 0, 1], [0, 2, 2], num_segments=4), 7 * SIZE // 2),
    "dropped ids": (lambda x: tf.math.unsorted_segment_sum(x, tf.cast(x[..., 0] * 4, tf.int32), 9), PIXELS + SIZE),
    "unsorted segment min": (lambda x: tf.math.unsorted_segment_min(x[0], [1, -1, 0, 1, -4, 0], 2), SIZE // 2),
    "area resize": (lambda x: tf.image.resize(x, [3, 2], "area"), SIZE),
    "TF1's bicubic resize": (lambda x: tf.compat.v1.image.resize_bicubic(x, [13, 13]), 2 * 13 * 13 * 3 * (2 * 16 - 1)),
    "a scale that rounds down": (lambda x: tf.image.resize(x[:, :, :7], [12, 31]), 2 * 12 * 31 * 3 * (2 * 4 - 1)),
    "the same for nearest": (lambda x: tf.image.resize(x[:, :, :7], [12, 31], "nearest"), 0),
    "saturation": (lambda x: tf.image.adjust_saturation(x, 1.5), 19 * PIXELS),
    "sort": (lambda x: tf.sort(x, 2), SORT),
    "argsort": (lambda x: tf.argsort(x, 2), SORT),
    "sort of integers": (lambda x: tf.sort(tf.cast(x * 9, tf.int32), 2), SIZE + SORT),
    "the smallest three": (lambda x: -tf.math.top_k(-x[..., 0], 3)[0], PIXELS + 12 * (8 - 1) * 2 + 12 * 3),
    "all": (lambda x: tf.reduce_all(x > -0.5, 2), SIZE + SIZE - SIZE // 8),
    "any": (lambda x: tf.reduce_any(x > 0.5, [1, -1], keepdims=True), SIZE + SIZE - SIZE // 18),
    "band part": (lambda x: tf.linalg.band_part(x, 2, 1), 0),
    "lower triangle": (lambda x: tf.linalg.band_part(x, -1, 0), 0),
    "max pool with argmax": (lambda x: tuple(tf.nn.max_pool_with_argmax(x, 2, 2, "SAME")), 3 * SIZE // 4),
    "complex slice": (lambda x: tf.abs(tf.complex(x, x[::-1])[..., :-1]), 4 * PIXELS * 2),
    "complex moves": (lambda x: tf.math.imag(shuffled(tf.complex(x, x[::-1]))), 0),
    "complex sum": (lambda x: tf.reduce_sum(tf.complex(x, x[::-1]), 0), 2 * SIZE // 2),
    # Four real transforms of 8, and five complex ones of 4, at 5 n log2 n.
    "rfft2d": (lambda x: tf.signal.rfft2d(x[0, :, :, 0], [4, 8]), 4 * (5 * 8 * 3 // 2) + 5 * (5 * 4 * 2)),
    "ifft2d": (lambda x: tf.signal.ifft2d(tf.complex(*tf.unstack(x[:, :4, :, 0]))), 5 * 32 * 5),
}


@pytest.mark.parametrize(("function", "flops"), PRICES.values(), ids=PRICES)
def test_prices(function, flops):
    report = count_validated(tf.function(lambda x: function(x), autograph=False), example_inputs=numbers(2, 6, 8, 3))
    assert report.totals.flops == flops


def test_an_area_resize_with_windows_that_overlap():
    report = count(tf.function(lambda x: tf.image.resize(x, [4, 5], "area")), input_shapes=(2, 6, 8, 3))
    assert (report.totals.flops, report.certainty) == (2 * 3 * (2 + 2 + 2 + 2) * (2 + 3 + 2 + 3 + 2), "exact")


def test_ways_to_give_a_function():
    kernel = tf.Variable(KERNEL)
    function = tf.function(lambda x, twice=False: x @ kernel)
    concrete = function.get_concrete_function(tf.TensorSpec([None, 8]))
    for model in (function, concrete):
        report = count_validated(model, input_shapes={"x": (3, 8)})
        assert (report.totals.macs, report.totals.trainable_params) == (3 * 64, 64)
    assert count(function, example_inputs={"x": numbers(5, 8)}).totals.macs == 5 * 64
    with pytest.raises(ModelError, match="fixed"):
        count(tf.function(tf.tanh).get_concrete_function(tf.TensorSpec([1, 8])), input_shapes=(3, 8))


def test_variables_are_left_unchanged():
    total = tf.Variable(numbers(2, 8), trainable=False)
    count_validated(tf.function(lambda x: total.assign_add(x) @ KERNEL), input_shapes=(2, 8))
    np.testing.assert_array_equal(total, numbers(2, 8))


def test_an_op_without_an_onnx_form():
    report = count(tf.function(lambda x: tf.math.special.dawsn(x @ KERNEL) @ KERNEL), input_shapes=(2, 8))
    assert (report.totals.macs, report.certainty) == (2 * 2 * 64, "lower_bound")
    assert "Dawsn" in report.uncounted[0].op
