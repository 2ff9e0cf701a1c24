import json
import os
import subprocess
import sys

import onnx
import pytest

import onnxflops
from graphs import dense, model, with_unknown_op


def test_version_and_help(cli):
    assert cli("--version").stdout == f"onnxflops {onnxflops.__version__}\n"
    for command in ("count", "compare", "convert", "validate", "profile", "ops"):
        assert f"  onnxflops {command} " in cli(command, "--help").stdout


def test_ops_gives_the_formula(cli):
    assert "I × kernel volume" in cli("ops", "convtranspose").stdout
    assert "Conv" in cli("ops", "Conf", status=2).stderr


@pytest.mark.parametrize(
    ("name", "start"),
    [("r.json", "{"), ("r.CSV", "name,"), ("r.md", "- **Model"), ("r.html", "<!doctype"), ("r", "Model")],
)
def test_the_ending_of_the_output_chooses_the_format(cli, tmp_path, name, start):
    done = cli("count", dense(tmp_path / "m.onnx"), "-o", tmp_path / name)
    assert done.stdout == ""
    assert (tmp_path / name).read_text().startswith(start)


def test_an_ending_of_a_format_that_we_lack_is_refused(cli, tmp_path):
    dense(tmp_path / "m.onnx")
    assert "no .pdf output" in cli("count", tmp_path / "m.onnx", "-o", tmp_path / "m.pdf", status=2).stderr
    assert not (tmp_path / "m.pdf").exists()


def test_compare_says_how_to_give_one_model_its_shape(cli, tmp_path):
    dense(tmp_path / "fixed.onnx")
    onnx.save(model("(float[1,N] x) => (float[] y) { y = Relu(x) }"), tmp_path / "open.onnx")
    assert "MODEL@1,3" in cli("compare", tmp_path / "fixed.onnx", tmp_path / "open.onnx", status=1).stderr


def test_the_output_never_replaces_an_input(cli, tmp_path):
    proto = model("(float[1,32] x) => (float[] y) { y = MatMul(x, w) }", w=(32, 16))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "link").symlink_to("m.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for command in (
        "count m.onnx -o link",
        "count m.onnx -o m.data",
        "compare . -o m.onnx",
        "compare m.onnx@1,32 -o m.onnx",
    ):
        assert "overwrite an input" in cli(*command.split(), cwd=tmp_path, status=2).stderr
    assert "does not exist" in cli("count", "m.onnx", "-o", "no/r.json", cwd=tmp_path, status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_write_that_fails_keeps_the_old_file(cli, tmp_path):
    resource = pytest.importorskip("resource")
    dense(tmp_path / "m.onnx")
    (tmp_path / "r.html").write_text("old")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    assert "Cannot write" in cli("count", "m.onnx", "-o", "r.html", cwd=tmp_path, status=2, **limit).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "r.html"]
    assert (tmp_path / "r.html").read_text() == "old"


def on_a_terminal(*arguments, **environment):
    pty = pytest.importorskip("pty")
    screen, device = pty.openpty()
    command = [sys.executable, "-m", "onnxflops", *map(str, arguments)]
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"} | environment
    with subprocess.Popen(command, stdout=device, stderr=device, env=env):
        os.close(device)
        shown = b""
        try:
            while chunk := os.read(screen, 4096):
                shown += chunk
        except OSError:  # Linux's way of saying that the other side is closed
            pass
    os.close(screen)
    return shown.decode()


def test_a_terminal_gets_progress_and_colour_and_a_pipe_neither(cli, small_cnn):
    tflite = small_cnn / "cnn.tflite"
    assert "cnn.tflite: " in on_a_terminal("count", tflite, COLUMNS="200")
    assert "\x1b[32mexact" in on_a_terminal("count", tflite)
    assert "\x1b[32m" not in on_a_terminal("count", tflite, NO_COLOR="1")
    assert "Counting" in on_a_terminal("compare", tflite)
    piped = cli("count", tflite)
    assert "\x1b" not in piped.stdout
    assert piped.stderr == ""


def test_an_ascii_terminal_and_a_closed_pipe(cli, tmp_path):
    onnx.save(with_unknown_op(), tmp_path / "m.onnx")
    assert ">= 32" in cli("count", tmp_path / "m.onnx", env={"PYTHONIOENCODING": "ascii"}).stdout
    command = [sys.executable, "-m", "onnxflops", "ops"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.close()
        assert run.stderr.read() == b""


@pytest.mark.parametrize(
    ("format", "encoding"), [("html", "cp1252"), ("markdown", "ascii"), ("csv", "cp1252"), ("json", "utf-16")]
)
def test_a_redirected_document_is_utf_8_whatever_the_console(cli, tmp_path, format, encoding):
    proto = model("(float[1,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    proto.graph.node[0].name = "é层"
    onnx.save(proto, tmp_path / "é层.onnx")
    arguments = ["count", tmp_path / "é层.onnx", "--format", format]
    cli(*arguments, "-o", tmp_path / "written")
    redirected = cli(*arguments, env={"PYTHONIOENCODING": encoding}, encoding="utf-8").stdout
    assert redirected == (tmp_path / "written").read_text(encoding="utf-8")
    assert "é层" in (json.loads(redirected)["layers"][0]["name"] if format == "json" else redirected)


def test_the_flags_reach_the_count(cli, tmp_path):
    text = """(float[batch,t,8] x, bool twice) => (float[] y) { [fc] h = MatMul(x, w)
        y = If(twice) <then_branch = a () => (float[] p) { p = MatMul(h, w) },
                       else_branch = b () => (float[] q) { q = Relu(h) }> }"""
    onnx.save(model(text, w=(8, 8)), tmp_path / "m.onnx")
    arguments = ["count", tmp_path / "m.onnx", "--format", "json", "--dim", "t=5", "--batch", 3]
    for more, products in ((["--input-value", "twice=true"], 2), (["--output-node", "fc"], 1)):
        assert json.loads(cli(*arguments, *more).stdout)["totals"]["macs"] == products * 3 * 5 * 8 * 8


def test_rules_apply_to_a_file_that_is_converted_in_a_worker(small_cnn):
    report = onnxflops.count(small_cnn / "cnn.tflite", rules={"Conv": lambda node: onnxflops.Cost(macs=1)})
    assert (report.totals.macs, report.validation.status) == (2 + 16 * 10, "passed")
