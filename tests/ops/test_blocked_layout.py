"""A CNN counts as it was written after onnxruntime has saved it with its channels in padded blocks."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxflops
from graphs import model
from onnxflops._onnx.load import OnnxModel
from onnxflops._onnx.unblocking import unblocked

CNN = """(float[1,3,16,16] x) => (float[1,?,?,?] y) {{
    a = Conv <pads = [1,1,1,1]> (x, first, first_bias)  b = Relu(a)
    c = Conv <pads = [1,1,1,1], group = {width}> (b, depthwise)  d = Sigmoid(c)  e = Mul(c, d)
    f = Conv(e, mix)  g = Add(f, b)
    squeezed = GlobalAveragePool(g)  shift = Conv(squeezed, excite)  h = Add(g, shift)
    i = MaxPool <kernel_shape = [2,2], strides = [2,2]> (h)
    j = Conv(i, widen)  k = Conv <group = 2> (j, grouped)  l = Concat <axis = 1> (j, k)
    m = Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (l, "", twice)
    n = Conv(m, narrow)  o = Softplus(n)  y = Conv(o, last)
}}"""


def cnn(width):
    shapes = {"first": (width, 3, 3, 3), "first_bias": (width,), "depthwise": (width, 1, 3, 3)}
    pairs = {"mix": (width, width), "excite": (width, width), "widen": (32, width), "grouped": (32, 16)}
    pairs |= {"narrow": (width, 64), "last": (5, width)}
    shapes |= {name: (*pair, 1, 1) for name, pair in pairs.items()}
    return model(CNN.format(width=width), twice=np.float32([1, 1, 2, 2]), **shapes)


def optimised(proto, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimised.onnx"), 3
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    saved = onnx.load(options.optimized_model_filepath)
    if not any(node.domain == "com.microsoft.nchwc" for node in saved.graph.node):
        pytest.skip("onnxruntime has no blocked layout on this processor")
    return saved


def run(proto, x):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": x})[0]


@pytest.mark.parametrize("width", [3, 4, 8, 10, 12, 16, 20, 24, 27, 28, 32, 40, 72])
def test_the_count_and_the_function_are_those_of_the_model_as_written(width, tmp_path):
    written = cnn(width)
    saved = optimised(written, tmp_path)
    before, after = onnxflops.count(written).totals, onnxflops.count(tmp_path / "optimised.onnx")
    macs = 256 * width * (27 + 9 + width + 64 + 5) + width**2 + 64 * 32 * (width + 16)
    assert (after.certainty, after.totals.macs) == ("exact", macs)
    assert (after.totals.flops, after.totals.params) == (before.flops, before.params)
    x = np.random.default_rng(0).normal(size=(1, 3, 16, 16)).astype("f") / 100
    expected = run(written, x)
    assert np.abs(run(unblocked(OnnxModel(saved))[0].proto, x) - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("node", ["BatchNormalization(b, s, s, s, v)", "Mul(b, scale)"])
def test_a_norm_or_a_scale_that_became_a_convolution_has_no_macs(node, tmp_path):
    text = f"""(float[1,3,8,8] x) => (float[1,5,8,8] y) {{
        a = Conv(x, w)  b = Relu(a)  c = {node}  d = Relu(c)  y = Conv(d, u) }}"""
    written = model(text, w=(20, 3, 1, 1), u=(5, 20, 1, 1), s=(20,), v=np.ones(20, "f"), scale=(1, 20, 1, 1))
    totals = onnxflops.count(optimised(written, tmp_path)).totals
    assert (totals.macs, totals.flops) == (64 * 20 * (3 + 5), onnxflops.count(written).totals.flops)


TWO_LAYERS = "(float[1,3,8,8] x) => (float[1,5,8,8] y) { a = Conv(x, w)  b = Relu(a)  y = Conv(b, u) }"


def test_a_pruned_filter_is_no_padding(tmp_path):
    pruned = np.ones((20, 3, 1, 1), "f")
    pruned[-6:] = 0
    report = onnxflops.count(optimised(model(TWO_LAYERS, w=pruned, u=(5, 20, 1, 1)), tmp_path))
    assert report.totals.macs == 64 * 20 * (3 + 5)
    assert any("taken for that padding" in note for note in report.notes)


def test_weights_that_are_all_zero_do_not_tell(tmp_path):
    written = model(TWO_LAYERS, w=np.zeros((20, 3, 1, 1), "f"), u=np.zeros((5, 20, 1, 1), "f"))
    report = onnxflops.count(optimised(written, tmp_path))
    assert (report.certainty, report.totals.flops) == ("lower_bound", 0)
    assert any("true number is unknown" in note for note in report.notes)
