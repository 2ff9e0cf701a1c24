"""Models that the tool itself could not read."""

import pytest

from count.conventions.tools import count, missed
from graphs import model
from onnxflops._count.conventions import CONVENTIONS

CNN = """(float[1,3,10,10] x) => (float[1,5] y) {
    c = Conv(x, w, b)
    n = BatchNormalization(c, b, b, b, b)
    r = Relu(n)
    s = Add(r, c)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(s)
    g = GlobalAveragePool(p)
    f = Flatten(g)
    d = Gemm(f, v, a)
    y = Softmax(d)
}"""
CONV, DENSE, MAP, POOLED = 8 * 8 * 4 * 27, 4 * 5, 8 * 8 * 4, 4 * 4 * 4
FLOPS = {
    "tf-profiler": 2 * CONV + MAP + MAP + 4 * POOLED + POOLED + 2 * DENSE + 5 + 5 * 5,
    "torch": 2 * (CONV + DENSE),
    "fvcore": CONV + 2 * MAP + POOLED + DENSE,
    "tflite-flops": 2 * CONV,
    "thop": CONV + 4 * MAP + POOLED + 4 + DENSE + 3 * 5 - 1,
    "ultralytics": CONV + 4 * MAP + POOLED + 4 + DENSE + 3 * 5 - 1,
    "ptflops": CONV + MAP + 2 * MAP + 2 * (MAP + MAP + POOLED) + DENSE + 5 + 5,
    "torchinfo": CONV + MAP + 2 * 4 + DENSE + 5,
}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_onnx_ops_are_priced_as_their_nearest_equivalents(convention):
    report = count(model(CNN, w=(4, 3, 3, 3), b=(4,), v=(4, 5), a=(5,)), convention)
    assert (report.totals.flops, missed(report), report.totals.tool_flops) == (FLOPS[convention], 0, None)
    assert sum("nearest equivalent" in note for note in report.notes) == 1
    assert len(report.rule) <= 68


@pytest.mark.parametrize("convention, per_mac", [("tf-profiler", 2), ("torch", 2), ("fvcore", 1), ("tflite-flops", 0)])
def test_an_lstm_is_counted_and_named(convention, per_mac):
    text = "(float[5,1,8] x) => (float[5,1,1,3] y) { y = LSTM<hidden_size=3>(x, w, r) }"
    report = count(model(text, w=(1, 12, 8), r=(1, 12, 3)), convention)
    assert report.totals.flops == missed(report) == per_mac * 5 * 4 * 3 * (8 + 3)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_an_unknown_op_might_be_anything(convention):
    report = count(model("(float[2] x) => (float[2] y) { y = custom.Mystery(x) }"), convention)
    assert [item.op for item in report.uncounted] == ["Mystery"]
