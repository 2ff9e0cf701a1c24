"""Inferred shapes, against what onnxruntime really returns."""

import random

import numpy as np
import onnxruntime
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import onnxflops
from graphs import ints, model
from random_graphs import OPSETS, extended

sizes, small = st.integers(1, 40), st.integers(1, 4)


def agree(nodes, size, opset, **weights):
    proto = model(f"(float[1,1,{size}] x) => (float[] y) {{ {nodes} }}", opset, **weights)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        (ran,) = session.run(None, {"x": np.zeros((1, 1, size), np.float32)})
    except Exception:
        assume(False)
    assume(ran.size)
    assert onnxflops.count(proto).outputs[0].shape == ran.shape


@st.composite
def windows(draw):
    kernel = draw(small)
    pads = [draw(st.integers(0, kernel - 1)) for _ in range(2)]
    padding = draw(st.sampled_from([f"pads={pads}", f"pads={pads}", 'auto_pad="SAME_UPPER"', 'auto_pad="VALID"']))
    return kernel, f"kernel_shape=[{kernel}], strides=[{draw(small)}], {padding}"


@settings(max_examples=300)
@given(
    st.sampled_from(["MaxPool", "AveragePool"]), sizes, windows(), st.integers(0, 1), st.sampled_from([10, 12, 19, 22])
)
def test_pools(op, size, window, ceil, opset):
    assume(size >= window[0])
    agree(f"y = {op}<{window[1]}, ceil_mode={ceil}>(x)", size, opset)


@settings(max_examples=300)
@given(st.sampled_from(["Conv", "ConvTranspose"]), sizes, windows(), small, st.sampled_from([9, 11, 22]))
def test_convolutions(op, size, window, dilation, opset):
    agree(f"y = {op}<{window[1]}, dilations=[{dilation}]>(x, k)", size, opset, k=(1, 1, window[0]))


@given(st.integers(1, 70), st.integers(1, 40), st.sampled_from([10, 11, 19]))
def test_resize(tens, tenths, opset):
    nodes = "y = Resize(x, scales)" if opset == 10 else "y = Resize(x, roi, scales)"
    agree(nodes, 10 * tens, opset, scales=np.float32([1, 1, tenths / 10]), roi=np.float32([]))


@given(sizes, st.integers(-50, 50), st.integers(-50, 50), st.sampled_from([-3, -1, 1, 2]))
def test_slice(size, start, end, step):
    bounds = {"start": ints(start), "end": ints(end), "axis": ints(2), "step": ints(step)}
    agree("y = Slice(x, start, end, axis, step)", size, 13, **bounds)


def test_reshape_of_opset_4():
    proto = model("(float[2,3,4] x) => (float[] y) { y = Reshape<shape=[0,-1]>(x) }", opset=4)
    assert onnxflops.count(proto).outputs[0].shape == (2, 12)


def test_upsample_of_opset_6():
    text = '(float[1,2,3,4] x) => (float[] y) { y = Upsample<height_scale=2.0, width_scale=1.5, mode="bilinear">(x) }'
    report = onnxflops.count(model(text, opset=6))
    assert (report.outputs[0].shape, report.totals.flops, report.certainty) == ((1, 2, 6, 6), 72 * 7, "exact")


def shapes_as_run(proto, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return [y.shape for y in onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, {"x": x})]
    except Exception:
        return None


def random_graph(seed):
    """Of up to five nodes that onnxruntime runs, with every tensor as an output; its input's shape; and theirs."""
    draw = random.Random(seed)
    x = np.ones([draw.choice([1, 1, 2, 3, 4, 5, 8, 11]) for _ in range(draw.randint(2, 4))], np.float32)
    # Open sizes, so that onnxruntime's kernels decide, and not the inference that it shares with us.
    sizes = ",".join("?" * x.ndim)
    proto = model(f"(float[{sizes}] x) => (float[{sizes}] y) {{ y = Relu(x) }}", draw.choice(OPSETS))
    shapes = [x.shape]
    for _ in range(20):
        if len(proto.graph.node) < 5 and shapes[-1]:
            ran = shapes_as_run(longer := extended(draw, proto, shapes[-1]), x)
            if ran and all(0 < np.prod(shape) < 20_000 and len(shape) < 7 for shape in ran):
                proto, shapes = longer, ran
    return proto, x.shape, shapes


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_random_graphs(first_seed):
    for seed in range(first_seed, first_seed + 100):
        proto, shape, ran = random_graph(seed)
        for dim, size in zip(proto.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
            dim.dim_value = size  # at an open size, a stored output size may be refused as that of another input
        report = onnxflops.count(proto)
        assert ([output.shape for output in report.outputs], report.uncounted) == (ran, ()), seed
