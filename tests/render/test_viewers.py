"""The files for Netron and Model Explorer, each opened in the real viewer."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from graphs import model
from onnxflops._cli.app import app

netron = pytest.importorskip("netron")
flatbuffer_utils = pytest.importorskip("ai_edge_litert.tools.flatbuffer_utils")
HOST = "127.0.0.1"
# Two nodes without a name, a loop whose body has more, and a name that stands twice.
TANGLED = """(float[1,8] x) => (float[1,3] y) {
    [fc] a = MatMul(x, first)
    b = MatMul(a, second)
    [loop] c = Loop(n, "", b) <body = step (int64 i, bool go, float[1,4] h) => (bool more, float[1,4] next) {
        more = Identity(go)  next = MatMul(h, inner) }>
    d = MatMul(c, third)
    [twice] e = MatMul(d, fourth)
    [twice] f = MatMul(e, fifth)
    [odd] y = custom.Mystery(f)
}"""
TANGLED_MACS = {"a": 8 * 6, "b": 6 * 4, "c": 7 * 4 * 4, "d": 4 * 5, "e": 5 * 2, "f": 2 * 3}
# Its search for a newer release would leave the machine, and torch only slows its start.
EXPLORER = """
import sys
sys.modules["torch"] = None
from model_explorer import server
server._check_new_version = lambda *_: {}
server.start(host=sys.argv[1], port=int(sys.argv[2]), extensions=["model_explorer_onnx"], no_open_in_browser=True)
"""


def run(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments), "--no-validate"], catch_exceptions=False)
    assert done.exit_code == 0
    return done.stdout


def cost_file(path, viewer):
    return run("count", path, "--format", viewer)


@pytest.fixture
def tangled(tmp_path):
    shapes = {"first": (8, 6), "second": (6, 4), "inner": (4, 4), "third": (4, 5), "fourth": (5, 2), "fifth": (2, 3)}
    onnx.save(model(TANGLED, n=np.int64(7), **shapes), tmp_path / "tangled.onnx")
    return tmp_path / "tangled.onnx"


@pytest.fixture(scope="module")
def looping(tmp_path_factory):
    """A TFLite file of three subgraphs: a product of 8 × 4, and then five trips of one of 4 × 4."""
    import tensorflow as tf

    first, inner = (np.random.default_rng(0).normal(size=shape).astype("f") for shape in [(8, 4), (4, 4)])

    @tf.function(input_signature=[tf.TensorSpec([1, 8])], autograph=False)
    def network(x):
        return tf.while_loop(lambda i, h: i < 5, lambda i, h: (i + 1, h @ inner), (0, x @ first))[1]

    path = tmp_path_factory.mktemp("looping") / "looping.tflite"
    converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function()], network)
    path.write_bytes(converter.convert())
    return path


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.route(lambda url: urlsplit(url).hostname not in (HOST, None), lambda route: route.abort())
    page.set_default_timeout(60_000)
    yield page
    page.close()


@pytest.fixture
def in_netron(page):
    host, port = netron.start(None, (HOST, 0), browse=False)  # started with a file, it takes no other
    page.clock.set_system_time("2025-01-01")  # a release asks for an update after half a year
    page.goto(f"http://{host}:{port}")
    page.get_by_role("button", name="Accept").click()
    page.wait_for_selector("body.welcome:not(.spinner) #open-file-button")
    mouse = page.context.new_cdp_session(page)

    def open_model(path):
        (data := path.with_suffix(".json")).write_text(cost_file(path, "netron"))
        for file in (path, data):
            dragged = {"items": [], "files": [str(file)], "dragOperationsMask": 1}
            for step in ("dragEnter", "dragOver", "drop"):
                mouse.send("Input.dispatchDragEvent", {"type": step, "x": 200, "y": 200, "data": dragged})
            page.wait_for_selector("body.default .graph-node")

    yield open_model
    netron.stop()


def metrics(page):
    """Those in Netron's sidebar."""
    rows = page.locator(".sidebar-section:text-is('Metrics') ~ .sidebar-item")
    rows.first.wait_for()
    return {
        row.locator("input").input_value(): row.locator(".sidebar-item-value-line").inner_text() for row in rows.all()
    }


def metrics_of_node(page, op):
    page.locator(".graph-node .node-item-type", has_text=op).first.click()
    return metrics(page)


def test_netron_shows_the_cost_of_onnx_nodes(page, in_netron, tangled):
    in_netron(tangled)
    shown = metrics_of_node(page, "MatMul")
    assert (shown["macs"], shown["flops"], shown["formula"]) == ("48", "96", "6 outputs × 8 depth MACs")
    assert metrics_of_node(page, "Loop")["macs"] == str(TANGLED_MACS["c"])
    assert metrics_of_node(page, "Mystery")["flops"] == "≥ 0"
    for output in "bdef":
        edge = page.locator(f"#edge-{output}").last.bounding_box()
        page.mouse.click(edge["x"] + edge["width"] / 2, edge["y"] + edge["height"] / 2)
        assert metrics(page)["macs"] == str(TANGLED_MACS[output])
    page.click("#sidebar-model-button")
    assert metrics(page)["macs"] == f"≥ {sum(TANGLED_MACS.values())}"


def test_netron_shows_the_cost_of_tflite_operators(page, in_netron, looping):
    in_netron(looping)
    assert metrics_of_node(page, "FullyConnected")["macs in main"] == str(8 * 4)
    assert metrics_of_node(page, "While")["macs in main"] == str(5 * 4 * 4)


@pytest.fixture(scope="module")
def explorer():
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-u", "-c", EXPLORER, HOST, str(port)], stdout=subprocess.PIPE) as server:
        try:
            assert any(b"Starting Model Explorer server at" in line for line in server.stdout)
            yield f"http://{HOST}:{port}"
        finally:
            server.kill()


def in_explorer(page, explorer, path):
    """The table of node data, at the address that `model-explorer MODEL --node_data_paths FILE` opens."""
    (data := path.with_suffix(".json")).write_text(cost_file(path, "model-explorer"))
    opened = {"models": [{"url": str(path)}], "nodeData": [str(data)], "nodeDataTargets": [""]}
    page.goto(f"{explorer}/?data={quote(json.dumps(opened))}")
    rows = page.locator("table.results tbody tr")
    rows.first.wait_for()
    cells = [text.split()[1:] for text in rows.all_inner_texts()]
    return [(op, " ".join(value)) for op, *value in cells if value != ["-"]]


def test_model_explorer_shows_the_cost_of_onnx_nodes(page, explorer, tangled):
    products = [("Loop" if output == "c" else "MatMul", str(2 * macs)) for output, macs in TANGLED_MACS.items()]
    assert in_explorer(page, explorer, tangled) == [*products, ("custom::Mystery", "≥ 0")]


def test_model_explorer_shows_the_cost_of_tflite_operators(page, explorer, looping, tmp_path):
    lite = flatbuffer_utils.read_model(str(looping))
    lite.subgraphs[0].tensors[lite.subgraphs[0].inputs[0]].name = b"0"  # also the index of the first operator
    flatbuffer_utils.write_model(lite, str(tmp_path / "m.tflite"))
    shown = in_explorer(page, explorer, tmp_path / "m.tflite")
    assert shown == [("fully_connected", str(2 * 8 * 4)), ("while", str(2 * 5 * 4 * 4))]


def test_a_call_holds_the_cost_of_its_function(tmp_path):
    text = """(float[1,8] x) => (float[1,2] y) { [one] h = custom.Layer(x, v)  [two] y = custom.Layer(h, w) }
        <domain: "custom", opset_import: ["" : 18]> Layer (a, b) => (d) { c = MatMul(a, b)  d = Relu(c) }"""
    onnx.save(model(text, v=(8, 4), w=(4, 2)), tmp_path / "m.onnx")
    results = json.loads(cost_file(tmp_path / "m.onnx", "model-explorer"))["main"]["results"]
    assert results == {"one": {"value": 2 * 8 * 4 + 4}, "two": {"value": 2 * 4 * 2 + 2}}


def test_other_formats_are_keyed_to_the_file_that_convert_writes(cli, tmp_path):
    source = Path(__file__).parents[2] / "fixtures" / "small_cnn.pb"
    options = [source, "--input-shape", "1,16,16,3", "--no-validate"]
    cli("convert", *options, "-o", tmp_path / "m.onnx")
    results = json.loads(cli("count", *options, "--format", "model-explorer").stdout)["results"]
    assert results == json.loads(cost_file(tmp_path / "m.onnx", "model-explorer"))["results"]
    convolutions = [node.name for node in onnx.load(tmp_path / "m.onnx").graph.node if node.op_type == "Conv"]
    assert convolutions and all(results[name]["value"] for name in convolutions)


@pytest.mark.parametrize("command", ["compare", "profile"])
def test_only_count_writes_for_a_viewer(cli, tangled, command):
    assert "onnxflops count" in cli(command, tangled, "--format", "netron", status=2).stderr
