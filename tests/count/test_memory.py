import numpy as np
import onnx
import pytest

import onnxflops
from graphs import ints, model, scalar
from networks import CNN_MACS


def test_bytes_and_peak_of_a_residual_block():
    text = """(float[2,8] x) => (float[] y) {
        [up] a = MatMul(x, w)  [bias] b = Add(a, bias)  [view] v = Reshape(b, shape)
        [act] r = Relu(v)  [down] d = MatMul(r, u)  [skip] y = Add(d, x)
    }"""
    report = onnxflops.count(model(text, w=(8, 32), bias=(32,), u=(32, 8), shape=ints(2, 32)))
    narrow, wide, weight = 4 * 2 * 8, 4 * 2 * 32, 4 * 8 * 32
    memory = report.totals.memory
    assert memory.weight_bytes == 2 * weight + 4 * 32
    assert memory.bytes_read == (narrow + weight) + wide + (wide + weight) + 2 * narrow
    assert memory.bytes_written == 2 * wide + 2 * narrow
    assert memory.peak_activation_bytes == narrow + 2 * wide  # at the ReLU, with the skip still alive
    assert (report.peak.layer, [item.name for item in report.peak.tensors]) == ("act", ["a", "r", "x"])
    up = report.layers[0].memory
    assert up.arithmetic_intensity == pytest.approx(2 * 2 * 8 * 32 / (narrow + weight + wide), abs=1e-3)


def test_a_lookup_reads_only_its_rows():
    report = onnxflops.count(model("(int64[3] ids) => (float[] y) { y = Gather(table, ids) }", table=(1000, 16)))
    assert (report.totals.memory.weight_bytes, report.totals.memory.bytes_read) == (4 * 16000, 4 * 3 * 16 + 8 * 3)


PRECISIONS = {
    "float32": ("y = MatMul(x, w)", {"w": (32, 4)}, 4),
    "float16": ("h = Cast<to=10>(x)  p = MatMul(h, w)  y = Cast<to=1>(p)", {"w": np.ones((32, 4), np.float16)}, 2),
    "int8": ("f = DequantizeLinear(w, s)  y = MatMul(x, f)", {"w": np.ones((32, 4), np.uint8), "s": scalar(1)}, 1),
    "int4": (
        "y = com.microsoft.MatMulNBits<K=32, N=4, bits=4, block_size=32>(x, w, s)",
        {"w": np.ones((4, 1, 16), np.uint8), "s": (4,)},
        0.5,
    ),
}


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_macs_are_tagged_with_the_weights_stored_type(dtype):
    nodes, weights, width = PRECISIONS[dtype]
    totals = onnxflops.count(model(f"(float[1,32] x) => (float[] y) {{ {nodes} }}", **weights)).totals
    assert [(item.dtype, item.macs) for item in totals.macs_by_dtype] == [(dtype, 32 * 4)]
    assert totals.memory.weight_bytes == 32 * 4 * width


@pytest.mark.parametrize("then", ["Identity", "Transpose"])
def test_weights_that_are_only_stored_in_float16_are_multiplied_in_float32(then):
    text = f"(float[1,8] x) => (float[] y) {{ f = Cast<to=1>(w)  g = {then}(f)  y = MatMul(x, g) }}"
    totals = onnxflops.count(model(text, w=np.ones((8, 8), np.float16))).totals
    assert [(item.dtype, item.macs) for item in totals.macs_by_dtype] == [("float32", 8 * 8)]
    assert totals.memory.weight_bytes == 8 * 8 * 2


def test_an_int8_tflite_model_holds_int8_activations(small_cnn):
    totals = onnxflops.count(small_cnn / "int8.tflite", validate=False).totals
    assert [(item.dtype, item.macs) for item in totals.macs_by_dtype] == [("int8", CNN_MACS)]
    assert totals.memory.peak_activation_bytes == 16 * 16 * 3 + 14 * 14 * 8  # at the stem, whose ReLU is fused


PRUNED = np.array([[5, 5], [7, 5], [5, 9], [1, 5]], np.uint8)  # three differ from a zero point of 5
SPARSE = {
    "float": ("float", "y = MatMul(x, w)", {"w": PRUNED.astype(np.float32) - 5}),
    "dequantized": ("float", "f = DequantizeLinear(w, s, z)  y = MatMul(x, f)", {"w": PRUNED, "s": scalar(2)}),
    "integer": ("uint8", "y = MatMulInteger(x, w, z, z)", {"w": PRUNED}),
}


@pytest.mark.parametrize("form", SPARSE)
def test_zero_weights_are_skipped_on_request(form):
    dtype, nodes, weights = SPARSE[form]
    proto = model(f"({dtype}[6,4] x) => (float[] y) {{ {nodes} }}", z=np.uint8(5), **weights)
    totals = onnxflops.count(proto, skip_zeros=True).totals
    assert (totals.macs, totals.nonzero_macs) == (6 * 4 * 2, 6 * 3)
    assert onnxflops.count(proto).totals.nonzero_macs is None


def test_packed_zero_weights_are_found():
    nodes, weights, _ = PRECISIONS["int4"]
    packed = np.full((4, 1, 16), 0x88, np.uint8)  # 8 is the default zero point
    packed[0, 0, :3] = [0x18, 0x81, 0x11]
    proto = model(f"(float[5,32] x) => (float[] y) {{ {nodes} }}", **weights | {"w": packed})
    assert onnxflops.count(proto, skip_zeros=True).totals.nonzero_macs == 5 * 4


def test_changed_external_weights_are_read_again(tmp_path):
    proto = model("(float[1,32] x) => (float[] y) { y = MatMul(x, w) }", w=(32, 16))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    assert onnxflops.count(tmp_path / "m.onnx", skip_zeros=True).totals.nonzero_macs == 32 * 16
    (tmp_path / "m.data").write_bytes(bytes(4 * 32 * 16))
    assert onnxflops.count(tmp_path / "m.onnx", skip_zeros=True).totals.nonzero_macs == 0
    (tmp_path / "m.data").unlink()
    with pytest.raises(onnxflops.ModelError, match=r"missing file 'm\.data'"):
        onnxflops.count(tmp_path / "m.onnx", skip_zeros=True)


def test_zeros_in_a_vector_of_weights_are_skipped():
    proto = model("(float[2,4] x) => (float[] y) { y = MatMul(x, w) }", w=np.float32([0, 1, 0, 1]))
    assert onnxflops.count(proto, skip_zeros=True).totals.nonzero_macs == 2 * 2


def test_the_nodes_of_one_source_op_hand_nothing_through_memory():
    proto = model(
        "(float[2,8] x) => (float[] y) { a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, u) }", w=(8, 32), u=(32, 4)
    )
    peaks = []
    for sources in ("abc", "aab", "aaa"):
        for node, source in zip(proto.graph.node, sources, strict=True):
            onnx.helper.set_metadata_props(node, {"onnxflops.layer": "mlp", "onnxflops.source_node": source})
        peaks.append(onnxflops.count(proto).totals.memory.peak_activation_bytes)
    assert peaks == [4 * 2 * (32 + 32), 4 * 2 * (8 + 32), 4 * 2 * (8 + 4)]


def test_a_zero_state_is_read_but_is_no_weight():
    text = """(float[1,8] x) => (float[1,4] y) {
        state = Expand(zero, size)  joined = Concat<axis = 1>(x, state)  y = MatMul(joined, w)
    }"""
    totals = onnxflops.count(model(text, zero=scalar(0), size=ints(1, 4), w=(12, 4))).totals
    assert totals.params == 12 * 4
    assert totals.memory.weight_bytes_read == totals.memory.weight_bytes == 4 * 12 * 4
    assert totals.memory.bytes_read == 4 * (8 + 4) + 4 * (12 + 12 * 4)


def test_a_scan_over_stacked_weights_reads_each_once():
    text = """(float[1,4] x) => (float[1,4] y) {
        y = Scan(x, stack) <num_scan_inputs = 1, body = layer (float[1,4] h, float[4,4] w) => (float[1,4] next) {
            next = MatMul(h, w) }>
    }"""
    assert onnxflops.count(model(text, stack=(6, 4, 4))).totals.memory.weight_bytes_read == 4 * 6 * 4 * 4
