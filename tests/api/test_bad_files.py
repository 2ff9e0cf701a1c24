import gzip
import io
import os
import shutil
import tarfile
import zipfile

import onnx
import pytest

import onnxflops
from graphs import dense, ints, model
from networks import CNN_MACS
from onnxflops import ModelError

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
FILES = ["cnn.keras", "cnn.h5", "cnn.pb", "cnn.tflite", "saved/saved_model.pb", "m.onnx", "m.pt2", "run/m.meta"]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "is empty"), (LFS_POINTER, "git lfs pull"), (b"\n<!DOCTYPE html><html>404", "HTML")]
)
def test_a_failed_download_is_named(tmp_path, name, content, cause):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        onnxflops.count(path.parent if "/" in name else path)


@pytest.mark.parametrize("part", ["variables.data-00000-of-00001", "variables.index"])
def test_a_pointer_among_a_saved_models_variables_is_named(small_cnn, tmp_path, part):
    folder = shutil.copytree(small_cnn / "saved", tmp_path / "saved")
    (folder / "variables" / part).write_bytes(LFS_POINTER)
    with pytest.raises(ModelError, match="git lfs pull"):
        onnxflops.count(folder)


@pytest.mark.parametrize("name", FILES[:6])
def test_a_truncated_file_is_named(small_cnn, tmp_path, name):
    whole = (dense(tmp_path / name) if name == "m.onnx" else small_cnn / name).read_bytes()
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(ModelError, match="truncated"):
        onnxflops.count(path)


def test_a_saved_model_without_its_variables(small_cnn, tmp_path):
    with pytest.raises(ModelError, match="variables"):
        onnxflops.count(shutil.copy(small_cnn / "saved" / "saved_model.pb", tmp_path))


@pytest.mark.parametrize(
    ("nodes", "cause"), [("a = Add(x, y)  y = Relu(a)", "cycle"), ("y = Add(x, ghost)", "'ghost'.*dangling")]
)
def test_a_broken_graph(nodes, cause):
    with pytest.raises(ModelError, match=cause):
        onnxflops.count(model(f"(float[2] x) => (float[2] y) {{ {nodes} }}"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.pb", None, "does not exist"),
        ("notes.pb", b"Some notes", "not a model"),
        ("m.py", b"a = 1", "m.py:NAME"),
    ],
)
def test_what_is_no_model_gets_exit_2(cli, tmp_path, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    done = cli("count", tmp_path / name, status=2)
    assert cause in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("other = 1", "no 'net'.*other"),
        ("def net():\n    1 / 0", "line 2 raised ZeroDivisionError"),
        ("net = 3", "not a model"),
    ],
)
def test_a_script_that_gives_no_model(tmp_path, code, message):
    (tmp_path / "m.py").write_text(code)
    with pytest.raises(ModelError, match=message):
        onnxflops.count(f"{tmp_path}/m.py:net")


@pytest.mark.parametrize("name", ["MODEL.TFLITE", "model.onnx", "modèle [v2] @1,2 (final)"])
def test_a_name_does_not_matter_and_the_folder_is_left_alone(small_cnn, tmp_path, name):
    (folder := tmp_path / "mes modèles [1]@2").mkdir()
    path = shutil.copy(small_cnn / "cnn.tflite", folder / name)
    folder.chmod(0o555)
    assert onnxflops.compare([path, folder]).to_dict()["models"][1]["totals"]["macs"] == CNN_MACS
    assert onnxflops.count(path).totals.macs == CNN_MACS
    assert [entry.name for entry in folder.iterdir()] == [name]


def test_packed_models(small_cnn, tmp_path):
    packed = [
        shutil.make_archive(tmp_path / "flat", "zip", small_cnn / "saved"),
        shutil.make_archive(tmp_path / "nested", "gztar", small_cnn, "saved"),
        tmp_path / "cnn.tflite.gz",
        shutil.copy(small_cnn / "cnn.keras", tmp_path / "keras.ZIP"),
        shutil.copy(small_cnn / "cnn.h5", tmp_path / "really h5.keras"),
    ]
    packed[2].write_bytes(gzip.compress((small_cnn / "cnn.tflite").read_bytes()))
    reports = onnxflops.compare(packed, jobs=1, validate=False).models
    assert [report.model.format for report in reports] == ["saved_model", "saved_model", "tflite", "keras", "keras"]
    assert {report.totals.macs for report in reports} == {CNN_MACS}


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
def test_an_archive_cannot_reach_outside(tmp_path, kind):
    path, target = tmp_path / "packed", tmp_path / "escaped"
    if kind == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("../" * 12 + str(target), "x")
    else:
        member = tarfile.TarInfo(str(target) if kind == "tar" else "saved_model.pb")
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, str(target)
        with tarfile.open(path, "w") as archive:
            archive.addfile(member, io.BytesIO())
    with pytest.raises(ModelError, match="outside the model's folder"):
        onnxflops.count(path)
    assert not target.exists()


def nested_ifs(depth):
    graph = model("(bool c) => (bool y) { y = Not(c) }")
    for _ in range(depth):
        inner = onnx.GraphProto(node=graph.graph.node, output=graph.graph.output)
        other = onnx.GraphProto(output=graph.graph.input)
        del graph.graph.node[:]
        graph.graph.node.append(onnx.helper.make_node("If", ["c"], ["y"], then_branch=inner, else_branch=other))
    return graph.SerializeToString()


def doubling_functions(levels):
    header = '<domain: "custom", opset_import: ["" : 18, "custom" : 1]>'
    calls = [f"{header} F{n} (a) => (b) {{ h = custom.F{n + 1}(a)  b = custom.F{n + 1}(h) }}" for n in range(levels)]
    last = f"{header} F{levels} (a) => (b) {{ b = Relu(a) }}"
    return model(" ".join(["(float[1] x) => (float[1] y) { y = custom.F0(x) }", *calls, last])).SerializeToString()


def zip_bomb(member):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, archive.open(member, "w") as f:
        for _ in range(300):
            f.write(bytes(2**20))
    return buffer.getvalue()


FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
PLACEHOLDER = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'


def doubling_tensorflow_functions(levels):
    def function(level):
        calls = [("p", "a"), ("q", "p:b:0")] if level < levels else []
        body = " ".join(f'node_def {{ name: "{name}" op: "f{level + 1}" input: "{x}" }}' for name, x in calls)
        return f'function {{ signature {{ name: "f{level}" }} {body} }}'

    library = " ".join(map(function, range(levels + 1)))
    return f'{PLACEHOLDER} node {{ name: "y" op: "f0" input: "x" }} library {{ {library} }}'.encode()


def huge_constant():
    tensor = "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 100000 } dim { size: 100000 } } float_val: 1 }"
    constant = f'node {{ name: "w" op: "Const" attr {{ key: "value" value {{ {tensor} }} }} }}'
    return f'{PLACEHOLDER} {constant} node {{ name: "y" op: "MatMul" input: "x" input: "w" {FLOAT} }}'.encode()


def huge_keras_layer():
    import keras

    config = keras.Sequential([keras.Input((7777,)), keras.layers.Dense(3)]).to_json()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", config.replace('"units": 3', '"units": 30000000'))
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
    return buffer.getvalue()


def capped():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2500 * 2**20,) * 2)


BEYOND_LIMITS = {
    "nesting": (lambda: nested_ifs(30), "more than 24 deep"),
    "nodes": (lambda: doubling_functions(22), "more than 1,000,000 nodes"),
    "nodes of TensorFlow": (lambda: doubling_tensorflow_functions(22), "more than 1,000,000 nodes"),
    "a constant": (huge_constant, "10,000,000,000 elements"),
    "a Keras layer": (huge_keras_layer, "233,310,000,000 elements"),
    "unpacked size": (lambda: zip_bomb("saved_model.pb"), "unpacks to more than"),
    "unpacked size of a .keras file": (lambda: zip_bomb("config.json"), "unpacks to more than"),
}


@pytest.mark.skipif(os.name != "posix", reason="sets a memory cap")
@pytest.mark.parametrize("limit", BEYOND_LIMITS)
def test_limits_hold_under_a_memory_cap(cli, tmp_path, limit):
    make, message = BEYOND_LIMITS[limit]
    (tmp_path / "model").write_bytes(make())
    (line,) = cli("count", tmp_path / "model", status=2, preexec_fn=capped).stderr.splitlines()
    assert message in line


@pytest.mark.skipif(os.name != "posix", reason="sets a memory cap")
def test_a_huge_tensor_is_never_allocated(cli, tmp_path):
    text = """(float[1] x) => (float[] y) {
        wide = Expand(x, huge)  found = NonZero(wide)  cast = Cast<to=1>(found)  y = Relu(cast) }"""
    onnx.save(model(text, huge=ints(10**6, 10**6)), tmp_path / "m.onnx")
    report = " ".join(cli("count", tmp_path / "m.onnx", preexec_fn=capped).stdout.split())
    assert "lower bound" in report
    assert "too large to compute" in report
