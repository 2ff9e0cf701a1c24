"""Rules against loops that count their own operations. Each loop's result is checked too, so it is the real op."""

from itertools import product

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from ops.one_node import Op, assert_cost, floats

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
small = st.integers(1, 3)


@st.composite
def windows(draw):
    """The size of an image, and the attributes of a window that slides over it."""
    rank = draw(st.integers(1, 3))
    kernel, strides, dilations = ([draw(st.integers(1, most)) for _ in range(rank)] for most in (3, 3, 2))
    pads = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    image = [(size - 1) * step + draw(small) for size, step in zip(kernel, dilations, strict=True)]
    assume(np.prod(image) * np.prod(kernel) < 600)
    return image, {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}


def padded(data, pads, value=0):
    return np.pad(data, [(0, 0), (0, 0), *zip(*np.split(np.array(pads), 2), strict=True)], constant_values=value)


def reached(position, tap, window):
    return tuple(np.multiply(position, window["strides"]) + np.multiply(tap, window["dilations"]))


def placements(image, window):
    """How many times the window fits along each axis of the padded image."""
    spans = zip(image, window["kernel_shape"], window["strides"], window["dilations"], strict=True)
    return [len(range(0, size - (kernel - 1) * step, stride)) for size, kernel, stride, step in spans]


def check(op, result, macs=0, others=0):
    np.testing.assert_allclose(result, op.run()[0], rtol=1e-4)
    assert_cost(op, macs, others)


@seeded
@given(windows(), st.integers(1, 2), st.integers(1, 2), small, small)
def test_convolution(sliding, batch, groups, inputs, outputs):
    image, window = sliding
    weight = floats(groups * outputs, inputs, *window["kernel_shape"])
    op = Op("Conv", (batch, groups * inputs, *image), weight, version=22, group=groups, **window)
    data = padded(op.feeds["x0"], window["pads"])
    result, macs = np.zeros((batch, groups * outputs, *placements(data.shape[2:], window))), 0
    for (sample, out, *position), (channel, *tap) in product(np.ndindex(result.shape), np.ndindex(weight.shape[1:])):
        source = data[sample, out // outputs * inputs + channel, *reached(position, tap, window)]
        result[sample, out, *position] += source * weight[out, channel, *tap]
        macs += 1
    check(op, result, macs)


@seeded
@given(windows(), st.integers(1, 2), small, small)
def test_transposed_convolution(sliding, groups, inputs, outputs):
    image, window = sliding
    weight = floats(groups * inputs, outputs, *window["kernel_shape"])
    op = Op("ConvTranspose", (1, groups * inputs, *image), weight, version=22, group=groups, **window)
    data = op.feeds["x0"][0]
    extent = np.add(reached(np.subtract(image, 1), np.subtract(window["kernel_shape"], 1), window), 1)
    result, macs = np.zeros((1, groups * outputs, *extent)), 0
    for (channel, *position), (out, *tap) in product(np.ndindex(data.shape), np.ndindex(weight.shape[1:])):
        target = (0, channel // inputs * outputs + out, *reached(position, tap, window))
        result[target] += data[channel, *position] * weight[channel, out, *tap]
        macs += 1
    before, after = np.split(np.array(window["pads"]), 2)
    check(op, result[:, :, *map(slice, before, extent - after)], macs)


@seeded
@given(windows(), small, st.sampled_from(["MaxPool", "AveragePool"]))
def test_pool(sliding, channels, kind):
    image, window = sliding
    averages = kind == "AveragePool"
    op = Op(kind, (1, channels, *image), version=22, **window, **({"count_include_pad": 1} if averages else {}))
    data = padded(op.feeds["x0"], window["pads"])  # the data is positive, so a zero never wins
    result, operations = np.zeros((1, channels, *placements(data.shape[2:], window))), 0
    for _, channel, *position in np.ndindex(result.shape):
        total, *rest = (
            data[0, channel, *reached(position, tap, window)] for tap in np.ndindex(*window["kernel_shape"])
        )
        for value in rest:
            total = total + value if averages else max(total, value)
            operations += 1
        if averages:
            total /= len(rest) + 1
            operations += 1
        result[0, channel, *position] = total
    check(op, result, others=operations)


@seeded
@given(mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=4))
def test_matmul(shapes):
    op = Op("MatMul", *shapes.input_shapes, version=22)
    left, right = op.feeds.values()
    rows = np.atleast_2d(left)[..., :, None, :]
    columns = (right[None] if right.ndim == 1 else right.swapaxes(-1, -2))[..., None, :, :]
    rows, columns = np.broadcast_arrays(rows, columns)
    result, macs = np.zeros(rows.shape[:-1]), 0
    for index in np.ndindex(rows.shape):
        result[index[:-1]] += rows[index] * columns[index]
        macs += 1
    check(op, result.reshape(shapes.result_shape), macs)


@st.composite
def equations(draw):
    terms = [draw(st.text("abcde", min_size=1, max_size=3)) for _ in range(2)]
    labels = draw(st.permutations(sorted(set("".join(terms)))))
    return terms, "".join(labels[: draw(st.integers(0, len(labels)))]), {label: draw(small) for label in labels}


@seeded
@given(equations())
def test_einsum(equation):
    terms, output, sizes = equation
    shapes = [tuple(sizes[label] for label in term) for term in terms]
    op = Op("Einsum", *shapes, version=22, equation=f"{','.join(terms)}->{output}")
    left, right = op.feeds.values()
    result, products = np.zeros([sizes[label] for label in output]), 0
    for index in np.ndindex(*sizes.values()):
        at = dict(zip(sizes, index, strict=True)).get
        result[*map(at, output)] += left[*map(at, terms[0])] * right[*map(at, terms[1])]
        products += 1
    accumulates = len(output) < len(sizes)
    check(op, result, macs=products * accumulates, others=products * (not accumulates))
