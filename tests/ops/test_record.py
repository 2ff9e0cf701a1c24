"""One record is all that an op needs, and a slip in one is known for ours."""

from dataclasses import replace

import numpy as np
import pytest

import onnxflops
from graphs import model
from onnxflops._ops.gradients import contraction
from onnxflops_ir.cost import macs
from onnxflops_ir.record import OPS, op


@pytest.fixture
def mixer():
    """Mixes [tokens, width] along the tokens by a stored [new tokens, tokens] matrix. Input 2 is a setting."""

    @op(
        "Mix",
        domain="custom",
        family="matmul",
        shape=lambda node: [((node.inputs[1].shape[0], node.inputs[0].shape[1]), node.inputs[0].dtype)],
        operands=(0, 1),
        weights=(0, 1),
        absorbs_scale=lambda node: (0,),
        gradient=contraction,
    )
    def mix(node):
        """O × tokens MACs."""
        return macs(outputs=node.outputs[0].size, tokens=node.inputs[0].shape[0])

    text = """(float[5,8] x) => (y) {
        h = custom.Mix(x, first, setting)  g = custom.Mix(h, second, setting)  y = Add(g, bias) }"""
    yield model(text, first=(6, 5), second=(3, 6), bias=(3, 1), setting=np.ones(7, np.float32))
    del OPS["custom", "Mix"]


def test_a_new_contraction_needs_one_record(mixer):
    first, second = 6 * 8 * 5, 3 * 8 * 6
    report = onnxflops.count(mixer)
    totals, memory = report.totals, report.totals.memory
    assert (report.certainty, totals.macs, totals.params) == ("exact", first + second, 30 + 18 + 3)
    assert totals.flops == 2 * totals.macs  # the bias folds
    assert (memory.bytes_read, memory.bytes_written) == (4 * (40 + 30 + 48 + 18), 4 * (48 + 24))
    assert (memory.weight_bytes, memory.peak_activation_bytes) == (4 * 51, 4 * (40 + 48))

    training = onnxflops.count(mixer, training=True).totals
    assert training.macs == 2 * first + 3 * second
    assert training.flops == 2 * training.macs + (24 - 3)  # the sums of the bias's gradient


@pytest.mark.parametrize("part", ["price", "shape"])
def test_our_bug_is_raised_under_the_tests_and_costs_a_user_one_node(monkeypatch, part):
    monkeypatch.setitem(OPS, ("", "Relu"), replace(OPS["", "Relu"], **{part: lambda node: node.inputs[9]}))
    network = model("(float[1,8] x) => (y) { h = MatMul(x, w)  y = Relu(h) }", w=(8, 4))
    with pytest.raises(IndexError):
        onnxflops.count(network)
    monkeypatch.delenv("ONNXFLOPS_DEBUG")
    report = onnxflops.count(network)
    assert (report.certainty, report.totals.macs) == ("lower_bound", 32)
    assert "a bug in onnxflops" in report.uncounted[0].reason


@pytest.mark.parametrize(
    "nodes",
    ["y = com.microsoft.MultiHeadAttention(x)", "y = If(x)", "y = Pad(x)", "y = com.microsoft.MatMulNBits(x, x)"],
)
def test_a_malformed_node_is_not_our_bug(nodes):
    with pytest.raises(onnxflops.ModelError, match="not valid ONNX"):
        onnxflops.count(model(f"(float[1,1,1] x) => (y) {{ {nodes} }}"))
