"""Active parameters, and the bytes that routed ops read, in ONNX files."""

import numpy as np
import pytest

import onnxflops
from graphs import ints, model

EXPERT = 16 * 8 + 16 + 8 * 16  # of the MoE below


def fused(tokens):
    text = f"""(float[{tokens},8] x) => (float[{tokens},8] y) {{
        [router] scores = MatMul(x, router)
        [experts] y = com.microsoft.MoE<k = 2, activation_type = "relu">(x, scores, up, bias, down)
    }}"""
    return onnxflops.count(model(text, router=(8, 6), up=(6, 16, 8), bias=(6, 16), down=(6, 8, 16)))


def test_a_fused_op_has_k_active_experts():
    report = fused(5)
    assert (report.totals.params, report.totals.active_params) == (48 + 6 * EXPERT, 48 + 2 * EXPERT)
    assert report.layer("experts").active_params == 2 * EXPERT
    assert f"{48 + 2 * EXPERT} parameters for one token" in str(report)


@pytest.mark.parametrize(("tokens", "touched"), [(1, 2), (2, 4), (5, 6)])
def test_it_reads_the_experts_that_its_tokens_can_touch(tokens, touched):
    assert fused(tokens).layer("experts").memory.bytes_read == 4 * (tokens * (8 + 6) + touched * EXPERT)


def test_packed_experts_count_unpacked():
    text = """(float[3,8] x, float[3,4] scores) => (float[3,8] y) {
        y = com.microsoft.QMoE<k = 1, activation_type = "relu">(x, scores, up, up_scales, "", down, down_scales)
    }"""
    packed = {"up": np.ones((4, 16, 4), np.uint8), "down": np.ones((4, 8, 8), np.uint8)}
    totals = onnxflops.count(model(text, up_scales=(4, 16), down_scales=(4, 8), **packed)).totals
    assert (totals.params, totals.active_params) == (4 * 256, 256)


@pytest.mark.parametrize(
    "choice", ["scores = MatMul(x, router)  gates, chosen = TopK(scores, two)", "chosen = Gather(table, ids)"]
)
def test_gathered_matrices_are_experts(choice):
    text = f"""(float[1,8] x, int64[1] ids) => (float[1,2,1,4] y) {{
        {choice}
        own = Gather(stack, chosen)
        [product] y = MatMul(x, own)
    }}"""
    report = onnxflops.count(model(text, router=(8, 6), two=ints(2), table=np.ones((9, 2), np.int64), stack=(6, 8, 4)))
    assert report.totals.params - report.totals.active_params == 4 * 32
    assert report.layer("product").memory.bytes_read == 4 * (8 + 2 * 32)


def test_a_chosen_row_of_an_embedding_is_no_expert():
    text = """(float[1,8] x) => (float[1,8] y) {
        scores = MatMul(x, head)  token = ArgMax<axis = 1, keepdims = 0>(scores)
        row = Gather(table, token)  y = MatMul(row, w)
    }"""
    report = onnxflops.count(model(text, head=(8, 6), table=(6, 8), w=(8, 8)))
    assert report.totals.active_params == report.totals.params == 48 + 48 + 64
    assert "Active" not in str(report)
