"""The HTML report in a real browser."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import onnxflops
from graphs import model
from onnxflops._render import render
from onnxflops._render.rows import View

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script><!--"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))

    def open_page(result):
        text = result if isinstance(result, str) else render(result, "html", View())
        (tmp_path / "report.html").write_text(text, encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    page.close()
    assert problems == []


def network(blocks, last="head"):
    nodes = " ".join(f"h{i} = MatMul(t{i}, w)  t{i + 1} = Relu(h{i})" for i in range(blocks))
    proto = model(f"(float[1,4] t0) => (float[] y) {{ {nodes}  y = MatMul(t{blocks}, v) }}", w=(4, 4), v=(4, 9000))
    for index, node in enumerate(proto.graph.node):
        node.name = f"stage{index // 500}/block{index // 2}/{node.op_type}"
    proto.graph.node[-1].name = proto.graph.name = last
    return onnxflops.count(proto)


def test_five_thousand_nodes_can_be_sorted_searched_and_explored(show):
    page = show(network(2500))
    rows = page.locator("#table tbody tr")
    assert f"{2500 * 16 + 4 * 9000:,}" in page.inner_text(".cards")
    assert (rows.count(), page.inner_text("#shown")) == (200, "5,001 of 5,001 rows")
    page.click("#table th button:text-is('MACs')")
    assert "9,000 outputs × 4 depth MACs" in rows.first.inner_text()
    page.fill("#search", "block1234 relu")
    assert rows.count() == 1
    assert page.locator("#families .family").count() == 2
    assert page.locator("#cumulative polyline").count() == 1
    page.click("#treemap .group >> nth=0", position={"x": 8, "y": 6})
    assert page.inner_text("#trail").endswith("stage0")
    page.click("#treemap .box >> nth=3")
    assert page.input_value("#search") == "stage0/block3"


def test_names_stay_text(show):
    report = network(1, HOSTILE)
    for result in (report, onnxflops.compare([report, network(2), f"{HOSTILE}.onnx"])):
        page = show(result)
        assert HOSTILE in page.inner_text("#table")
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_light_and_dark(show):
    page = show(network(2))

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    assert background() == light


def test_a_comparison_shows_each_model(show):
    page = show(onnxflops.compare([network(1, "small"), network(3, "large")]))
    assert page.locator("#cumulative polyline").count() == 2
    page.select_option("#model", "large")
    assert page.locator("#table tbody tr").count() == 2 * 3 + 1


def test_a_profile_has_a_roofline(show):
    stored = json.loads((Path(__file__).parents[2] / "fixtures" / "report_v1.json").read_text())
    working = [layer for layer in stored["profile"]["layers"] if layer["flops"]]
    assert show(onnxflops.Report.from_dict(stored)).locator(".roofline circle").count() == len(working) > 0


def test_a_report_shows_itself_in_a_notebook(show):
    frame = show(network(1, HOSTILE)._repr_html_()).frame_locator("iframe")
    assert HOSTILE in frame.locator("#table").inner_text()
