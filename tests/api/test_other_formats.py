import io
import json
import shutil
import zipfile

import numpy as np
import onnxruntime
import pytest

import onnxflops
from converters.tflite.flatbuffer import Op, W, X, options, write
from graphs import dense, model
from onnxflops import ModelError

OPENVINO = b'<?xml version="1.0"?>\n<net name="Model0" version="11">\n\t<layers>'
METADATA = b'{"author": "Ultralytics"}'


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"m.xml": OPENVINO}, "OpenVINO"),
        ({"m.bin": bytes(64), "m.xml": OPENVINO}, "OpenVINO"),
        ({"m.mlmodel": b"\x08\x04\x12\x05\n\x03\n\x01x\xa2\x1f\x00"}, "Core ML"),
        ({"m.mlpackage/Manifest.json": b"{}"}, "Core ML"),
        ({"m": b"ftrt" + bytes(64)}, "TensorRT"),
        ({"m": len(METADATA).to_bytes(4, "little") + METADATA + b"ptrt" + bytes(64)}, "TensorRT"),
        ({"m.pte": b"\x1c\0\0\0ET12" + bytes(64)}, "ExecuTorch"),
        ({"m.param": b"7767517\r\n2 2\r\nInput in0 0 1 in0"}, "ncnn"),
        ({"m.ncnn.bin": bytes(64), "m.ncnn.param": b"7767517\n2 2\n"}, "ncnn"),
    ],
)
def test_a_format_that_we_cannot_read_is_named_with_the_way_out(tmp_path, files, named):
    folder = tmp_path / "export"
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for path in (folder / next(iter(files)).partition("/")[0], folder):
        with pytest.raises(ModelError, match=f"{named}.*converted from"):
            onnxflops.count(path)
    assert named in onnxflops.compare([folder]).models[0].error


def test_a_name_alone_hides_no_model_and_no_failed_download(tmp_path):
    assert onnxflops.count(dense(tmp_path / "m.engine")).totals.macs == 8 * 4
    (tmp_path / "m.xml").write_text('<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>')
    with pytest.raises(ModelError, match="failed download"):
        onnxflops.count(tmp_path / "m.xml")


def test_an_ort_file_counts_as_its_onnx_model(tmp_path):
    text = """(float[N,3,8,8] x) => (float[N,4,4,4] y) {
        c = Conv <pads = [1,1,1,1], strides = [2,2]> (x, w)  r = LeakyRelu <alpha = 0.1> (c)
        y = Loop(trips, yes, r) <body = step (int64 i, bool go, float[N,4,4,4] h) => (bool more, float[N,4,4,4] next) {
            m = MatMul(h, u)  next = Tanh(m)  more = Identity(go) }>
    }"""
    proto = model(text, w=(4, 3, 3, 3), u=(4, 4), trips=np.int64(5), yes=np.array(True))
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(path := tmp_path / "m.ort")
    onnxruntime.InferenceSession(proto.SerializeToString(), settings)
    (tmp_path / "cut.ort").write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    cut, report = onnxflops.compare([tmp_path], dims={"N": 2}, jobs=1).models
    assert (report.totals.macs, report.totals.params, report.certainty) == (128 * (27 + 5 * 4), 108 + 16, "exact")
    assert report.totals.flops == onnxflops.count(proto, dims={"N": 2}).totals.flops
    assert "truncated" in cut.error


def bundle(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return b"\0\0" + content.getvalue()


@pytest.fixture
def task(tmp_path):
    def lite(units):
        layer = Op("FULLY_CONNECTED", [X(1, 8), W(units, 8), None], [X(1, units)], options("FullyConnected"))
        return write(tmp_path, [layer]).read_bytes()

    hands = bundle({"detector.tflite": lite(2), "landmarks.tflite": lite(3)})
    (path := tmp_path / "gestures.task").write_bytes(
        bundle({"hands.task": hands, "gesture.tflite": lite(5), "geometry.binarypb": b"\x08\x01"})
    )
    return path


def test_a_bundle_is_a_comparison_of_its_models(cli, task):
    rows = json.loads(cli("count", task, "--format", "json").stdout)["models"]
    expected = {"detector.tflite": 8 * 2, "landmarks.tflite": 8 * 3, "gesture.tflite": 8 * 5}
    assert {row["model"]["name"]: row["totals"]["macs"] for row in rows} == expected
    assert {row["validation"]["status"] for row in rows} == {"passed"}
    assert [onnxflops.count(row["model"]["path"]).totals.macs for row in rows] == [*expected.values()]  # cached


def test_one_model_of_an_archive_is_named_by_its_path(task, tmp_path):
    with pytest.raises(ModelError, match=r"gestures\.task/gesture\.tflite, or count them all with `compare`"):
        onnxflops.count(task)
    (zoo := tmp_path / "zoo").mkdir()
    dense(zoo / "a.onnx"), dense(zoo / "b.onnx", units=3)
    packed = shutil.make_archive(zoo, "gztar", tmp_path, "zoo")
    found, absent = onnxflops.compare([f"{packed}/zoo/b.onnx", f"{packed}/zoo/c.onnx"], jobs=1).models
    assert found.totals.macs == 8 * 3
    assert f"{packed}/zoo/c.onnx does not exist" in absent.error
