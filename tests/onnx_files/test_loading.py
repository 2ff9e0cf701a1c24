"""Counting an ONNX file reads its structure and not its weights."""

import contextlib
import io
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxflops
from graphs import dense, ints, model
from onnxflops._onnx import wire
from onnxflops._onnx.load import _stored_tensors, load


@st.composite
def tensors(draw, name):
    dtype = draw(st.sampled_from([np.float32, np.float16, np.int64, np.int8, np.float64]))
    array = (np.arange(draw(st.sampled_from([0, 1, 100, 1020, 1024, 5000]))) % 99 - 7).astype(dtype)
    if draw(st.booleans()):
        return onnx.numpy_helper.from_array(array, name)
    return onnx.helper.make_tensor(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array)


@st.composite
def graphs(draw, depth=0):
    graph = onnx.GraphProto(name=draw(st.text(max_size=5)), doc_string="d" * draw(st.sampled_from([0, 5000])))
    for index in range(draw(st.integers(0, 3))):
        place, name = draw(st.sampled_from(["initializer", "constant", "subgraph"])), f"t{index}"
        if place == "initializer":
            graph.initializer.append(draw(tensors(name)))
        elif place == "constant":
            graph.node.append(onnx.helper.make_node("Constant", [], [name], value=draw(tensors(name))))
        elif depth < 2:
            graph.node.append(onnx.helper.make_node("If", ["c"], [name], then_branch=draw(graphs(depth + 1))))
    return graph


@settings(max_examples=60)
@given(graphs())
def test_the_skipping_reader_agrees_with_onnx_load(tmp_path_factory, graph):
    path = tmp_path_factory.getbasetemp() / "fuzzed.onnx"
    onnx.save(onnx.helper.make_model(graph), path)
    ours, theirs = load(path), onnx.load(path)
    for skipped, whole in zip(_stored_tensors(ours.proto), _stored_tensors(theirs), strict=True):
        assert skipped.ByteSize() <= wire.SMALL_MESSAGE
        np.testing.assert_array_equal(ours.read(skipped), onnx.numpy_helper.to_array(whole), strict=True)
        for tensor in (skipped, whole):
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
    assert ours.proto == theirs


def test_a_damaged_file_gives_a_count_or_a_clear_error(tmp_path):
    text = """(float[1,3,8,8] x) => (float[] y) {
        c = Conv<strides=[2,2]>(x, k)  p = MaxPool<kernel_shape=[2,2]>(c)  f = Reshape(p, shape)  y = Gemm(f, w) }"""
    sound = model(text, k=(4, 3, 2, 2), shape=ints(1, -1), w=(16, 20)).SerializeToString()
    random = np.random.default_rng(0)
    structure = [*range(330), *range(len(sound) - 130, len(sound))]
    refused = 0
    for attempt in range(600):
        damaged = bytearray(sound[: random.integers(1, len(sound))] if attempt % 6 == 0 else sound)
        for position in random.choice(structure, attempt % 3 + 1):
            with contextlib.suppress(IndexError):
                damaged[position] = random.integers(256)
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            onnxflops.count(tmp_path / "m.onnx")
        except onnxflops.ModelError:
            refused += 1
    assert 100 < refused < 600


def test_large_weights_are_seeked_past():
    serialized = model("(float[1,512] x) => (float[] y) { y = MatMul(x, w) }", w=(512, 512)).SerializeToString()
    sizes = []

    class Counting(io.BytesIO):
        def read(self, size=-1):
            sizes.append(len(data := super().read(size)))
            return data

    wire.without_weights(Counting(serialized), len(serialized))
    assert sum(sizes) < 1000


def varint(value):
    return bytes([value & 0x7F | 0x80]) + varint(value >> 7) if value > 0x7F else bytes([value])


def test_embedded_weights_above_2_gb(tmp_path):
    side, path = 30_000, tmp_path / "large.onnx"
    size = 4 * side * side
    head = onnx.TensorProto(name="w", dims=[side, side], data_type=1).SerializeToString() + b"\x4a" + varint(size)
    for tag in (b"\x2a", b"\x3a"):  # an initializer, in a second graph field that merges into the first
        head = tag + varint(len(head) + size) + head
    with path.open("wb") as file:
        file.write(model(f"(float[1,{side}] x) => (float[] y) {{ y = MatMul(x, w) }}").SerializeToString() + head)
        file.truncate(file.tell() + size)  # a hole, which takes no disk
    totals = onnxflops.count(path).totals
    assert (totals.macs, totals.params) == (side * side, side * side)


def test_external_data_may_be_absent_unless_a_shape_lies_in_it(tmp_path):
    text = "(float[2,8] x) => (float[] y) { h = MatMul(x, w)  r = Reshape(h, shape)  y = Relu(r) }"
    for threshold, certainty in ((100, "exact"), (0, "lower_bound")):
        proto = model(text, w=(8, 40), shape=ints(-1))
        onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=threshold)
        assert onnxflops.count(tmp_path / "m.onnx").totals.flops == 2 * 2 * 8 * 40 + 80
        (tmp_path / "data").unlink()
        report = onnxflops.count(tmp_path / "m.onnx")
        assert (report.totals.macs, report.totals.params, report.certainty) == (2 * 8 * 40, 8 * 40, certainty)


@pytest.mark.parametrize("location", ["../secret", "/etc/hostname", "..\\secret", "link"])
def test_external_data_cannot_lie_outside_the_folder(tmp_path, location):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "secret").write_bytes(ints(-1).tobytes())
    (folder / "link").symlink_to(tmp_path / "secret")
    proto = model("(float[2,8] x) => (float[] y) { y = Reshape(x, shape) }")
    stored = proto.graph.initializer.add(name="shape", dims=[1], data_type=7, data_location=1)
    stored.external_data.add(key="location", value=location)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(onnxflops.ModelError, match="outside the model's folder"):
        onnxflops.count(folder / "m.onnx")


def test_the_command_imports_only_what_a_plain_count_needs(cli, tmp_path):
    log = cli("count", dense(tmp_path / "m.onnx"), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = [line.rpartition("|")[2].strip() for line in log.splitlines()]
    assert "onnxflops._count.counting" in modules
    needless = ("_api.caching", "_api.entries", "_compare.findings", "_count.language", "_planning.devices")
    needless += ("_ops.microsoft", "_ops.tensorflow", "_passes.architecture")
    needless += ("_report.comparison", "_report.serving", "_report.training", ".dispatch", "files.worker")
    assert [name for name in modules if name.endswith(needless)] == []


def test_the_type_hints_of_a_report_resolve_in_a_fresh_process():
    code = "import onnxflops, typing; print(typing.get_type_hints(onnxflops.Report)['step'])"
    assert "TrainingStep" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout


def test_no_framework_and_no_runtime_is_imported(tmp_path):
    code = f"import onnxflops, sys; onnxflops.count({str(dense(tmp_path / 'm.onnx'))!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "onnx" in modules
    assert not {"tensorflow", "torch", "onnxruntime", "keras"} & set(modules)
