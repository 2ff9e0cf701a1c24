"""What `profile` reports and how it attributes it; never how long anything takes."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from graphs import model, with_unknown_op
from onnxflops._cli.app import app
from onnxflops._profiling import profiler

BLOCK = """(float[1,16,48,48] x) => (float[] y) {
    [first] a = Conv<pads=[1,1,1,1]>(x, k)  [norm] n = BatchNormalization(a, s, s, s, v)  [relu] r = Relu(n)
    [second] b = Conv<pads=[1,1,1,1]>(r, j)  [soft] y = Softmax(b)
}"""


def test_fused_layers_are_timed_together_and_placed_on_the_given_roofline(tmp_path, monkeypatch):
    runs, time_kernels = [], profiler.time_kernels
    monkeypatch.setattr(profiler, "time_kernels", lambda *given: runs.append(time_kernels(*given)) or runs[-1])
    weights = {"k": (16, 16, 3, 3), "j": (16, 16, 3, 3), "s": (16,), "v": np.ones(16, np.float32)}
    onnx.save(model(BLOCK, **weights), tmp_path / "m.onnx")
    options = ["--runs", "5", "--peak-flops", "1T", "--bandwidth", "100G", "--format", "json"]
    done = CliRunner().invoke(app, ["profile", str(tmp_path / "m.onnx"), *options], catch_exceptions=False)
    profile = json.loads(done.stdout)["profile"]
    elements = 16 * 48 * 48
    assert [(row["name"], row["fused_layers"], row["flops"], row["bound"]) for row in profile["layers"]] == [
        ("first", ["norm", "relu"], 2 * elements * 16 * 9 + elements, "compute"),
        ("second", [], 2 * elements * 16 * 9, "compute"),
        ("soft", [], 5 * elements, "memory"),
    ]
    assert (profile["peak_flops_per_second"], profile["bytes_per_second"]) == (1e12, 1e11)
    # Each row has the times that onnxruntime recorded for its own kernel.
    (recorded,) = runs
    kernels = [node.name for node in recorded.graph.node if node.op_type in ("Conv", "FusedConv", "Softmax")]
    for row, kernel in zip(profile["layers"], kernels, strict=True):
        low, median, high = np.percentile(recorded.seconds[kernel], [25, 50, 75])
        figures = (row["median_seconds"], row["spread_seconds"], row["flops_per_second"])
        assert figures == pytest.approx((median, high - low, row["flops"] / median))
    (timing,) = profile["timings"]
    assert timing["runs"] == 5
    assert timing["lower_quartile_seconds"] <= timing["median_seconds"] <= timing["upper_quartile_seconds"]


@pytest.mark.parametrize(
    ("stall", "latency", "remainder", "warned"),
    [(3, 6, "3.000 50.0%", True), (0, 4, "1.000 25.0%", False), (0, 2, "-1.000", False)],
)
def test_the_layers_and_the_remainder_add_up_to_the_latency(tmp_path, monkeypatch, stall, latency, remainder, warned):
    """Three kernels of 1 ms, and in each run another of them stalls."""
    time_kernels = profiler.time_kernels
    given = {name: [(1 + stall * (run == place)) / 1e3 for run in range(3)] for place, name in enumerate("abc")}
    monkeypatch.setattr(profiler, "time_kernels", lambda *same: replace(time_kernels(*same), seconds=given))
    monkeypatch.setattr(profiler, "time_model", lambda *same: [latency / 1e3] * 3)
    text = "(float[4] x) => (float[4] y) { [a] p = Exp(x)  [b] q = Sin(p)  [c] y = Tanh(q) }"
    onnx.save(model(text), tmp_path / "m.onnx")
    done = CliRunner().invoke(app, ["profile", str(tmp_path / "m.onnx"), "--peak-flops", "1T", "--bandwidth", "1G"])
    printed = " ".join(done.stdout.split())
    assert f"(remainder) {remainder} latency {latency}.000" in printed
    assert ("lost 3.000 ms to stalls" in printed, "busy" in printed) == (warned, warned)


def test_a_loop_of_nameless_nodes_is_attributed(cli, tmp_path):
    text = """(float[64,64] x) => (float[64,64] y) {
        y = Loop(n, "", x) <body = step (int64 i, bool a, float[64,64] h) => (bool b, float[64,64] next) {
            b = Identity(a)  next = MatMul(h, w) }>
    }"""
    onnx.save(model(text, w=np.eye(64, dtype=np.float32), n=np.int64(7)), tmp_path / "m.onnx")
    done = cli(
        "profile", tmp_path / "m.onnx", "--runs", 3, "--peak-flops", "1T", "--bandwidth", "1G", "--format", "json"
    )
    assert [row["flops"] for row in json.loads(done.stdout)["profile"]["layers"]] == [7 * 2 * 64**3]


@pytest.mark.parametrize("name", ["cnn.tflite", "int8.tflite"])
def test_a_tflite_file_also_gets_literts_latency_and_this_machines_roofline(cli, small_cnn, name):
    text = cli("profile", small_cnn / name, "--runs", 5).stdout
    for expected in ("onnxruntime: ", "LiteRT: ", "GFLOP/s", "measured here", "stem"):
        assert expected in text
    assert max(map(len, text.splitlines())) <= 80


def test_the_time_inside_a_function_is_attributed(cli, tmp_path):
    text = """(float[64,64] x) => (float[64,64] y) { h = custom.Layer(x, w)  y = custom.Layer(h, w) }
        <domain: "custom", opset_import: ["" : 18]> Layer (a, b) => (c) { c = MatMul(a, b) }"""
    onnx.save(model(text, w=(64, 64)), tmp_path / "m.onnx")
    done = cli("profile", tmp_path / "m.onnx", "--peak-flops", "1T", "--bandwidth", "1G", "--format", "json")
    assert [row["flops"] for row in json.loads(done.stdout)["profile"]["layers"]] == [2 * 64**3] * 2


def test_a_model_that_cannot_run_says_so(cli, tmp_path):
    onnx.save(with_unknown_op(), tmp_path / "m.onnx")
    assert "cannot be profiled" in cli("profile", tmp_path / "m.onnx", status=2).stderr
