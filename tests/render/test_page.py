"""The HTML report in a real browser."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

import onnxflops
from graphs import chain, model, with_unknown_op
from onnxflops._render import render
from onnxflops._render.rows import View
from onnxflops._report.profile import LayerTime, Profile, Timing
from onnxflops._report.serving import CacheGroup, Context, OnDevice, Speed, Tokens, Work

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script><!--"
PHONE = {"width": 390, "height": 800}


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


def box(page, name):
    return page.locator(f"#treemap .box[aria-label^='{name}:']")


def column(page, table, place):
    return page.locator(f"{table} tbody td:nth-child({place})").all_inner_texts()


def profiled():
    """10 ms, of which the layers take 5. The dot of `beside` lies within that of `slow`."""
    times = [("beside", 1020, 100, 1e-5), ("slow", 400_000, 40_000, 4e-3), ("apart", 100, 1000, 0.99e-3)]
    layers = tuple(
        LayerTime(name, (), flops, size, time, 0, flops / time, "memory") for name, flops, size, time in times
    )
    profile = Profile(1, (Timing("onnxruntime", 9, 0.01, 0.01, 0.01, 1e6),), 1e10, 1e8, True, True, layers, 0)
    return replace(chain([layer.name for layer in layers]), profile=profile)


def test_five_thousand_nodes_can_be_sorted_searched_and_explored(show):
    page = show(network(2500))
    page.uncheck("#fold")
    rows = page.locator("#table tbody tr")
    assert f"{2500 * 16 + 4 * 9000:,}" in page.inner_text(".cards")
    assert (rows.count(), page.inner_text("#shown")) == (200, "5,001 of 5,001 rows")
    page.click("#table th button:text-is('MACs')")
    assert "9,000 outputs × 4 depth MACs" in rows.first.inner_text()
    page.fill("#search", "block1234 relu")
    assert rows.count() == 1
    assert page.locator("#families .family").count() == 2
    assert page.locator("#cumulative .plot polyline").count() == 1
    page.click("#treemap .group >> nth=0", position={"x": 8, "y": 6})
    assert page.inner_text("#trail").endswith("stage0")
    page.click("#treemap .box >> nth=3")
    assert page.inner_text("#shown") == "2 of 5,001 rows, in stage0/block3"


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
    assert page.locator("#cumulative .plot polyline").count() == 2
    page.select_option("#model", "#2 large")
    assert page.locator("#table tbody tr").count() == 2 * 3 + 1
    dashes = [line.get_attribute("stroke-dasharray") for line in page.locator("#cumulative .plot polyline").all()]
    assert dashes[0] == "none" != dashes[1]  # so that twins do not hide each other


def test_a_profile_has_a_roofline(show):
    stored = json.loads((Path(__file__).parents[2] / "fixtures" / "report_v1.json").read_text())
    working = [layer for layer in stored["profile"]["layers"] if layer["flops"]]
    assert show(onnxflops.Report.from_dict(stored)).locator(".roofline circle").count() == len(working) > 0


def test_a_report_shows_itself_in_a_notebook(show):
    frame = show(network(1, HOSTILE)._repr_html_()).frame_locator("iframe")
    assert HOSTILE in frame.locator("#table").inner_text()


@pytest.mark.parametrize("come_back", ["go_back", "reload"])
def test_after_back_the_menus_and_the_page_agree(show, tmp_path, come_back):
    page = show(onnxflops.compare([network(1, "small"), network(3, "large")]))
    page.select_option("#model", "#2 large")
    page.select_option("#measure", "Parameters")
    page.select_option("#rows", "Layers")
    page.fill("#search", "block")
    if come_back == "go_back":
        (tmp_path / "other.html").write_text("elsewhere")
        page.goto((tmp_path / "other.html").as_uri())
    getattr(page, come_back)()
    assert page.locator("option:checked").all_inner_texts() == ["#2 large", "Parameters", "Layers"]
    assert page.input_value("#search") == "block"
    assert "36 K parameters" in box(page, "large").inner_text()
    assert column(page, "#table", 2) == [f"stage0/block{index}" for index in range(3)]
    assert page.locator("[data-model]:visible").get_attribute("data-model") == "1"


def test_a_box_selects_its_subtree_and_the_zoom_outlasts_the_measure(show):
    page = show(chain(["re_lu", "re_lu_1", "block/a", "block/b", "block", "block_1/a"]))
    box(page, "re_lu").click()
    assert column(page, "#table", 2) == ["re_lu"]
    box(page, "block").click(position={"x": 8, "y": 6})
    assert column(page, "#table", 2) == ["block/a", "block/b", "block (itself)"]
    assert page.inner_text("#selection") == "block: 48 MACs · 96 FLOPs · 48 parameters · 50.0% by FLOPs"
    page.select_option("#measure", "Bytes of weights")
    assert page.locator("#treemap .box").all_inner_texts() == [
        f"{name}\n64 B of weights · 16.7%" for name in ("a", "b", "(itself)")
    ]
    box(page, "block (itself)").click()
    assert column(page, "#table", 2) == ["block (itself)"]
    page.click("#everything")
    assert page.inner_text("#shown") == "6 of 6 rows"


def test_the_time_of_each_layer_and_the_remainder(show):
    page = show(profiled())
    page.locator(".roofline circle[aria-label^=slow]").scroll_into_view_if_needed()
    small = page.locator(".roofline circle[aria-label^=beside]").bounding_box()
    page.mouse.move(small["x"] + small["width"] / 2, small["y"] + small["height"] / 2)
    assert page.locator(".roofline .readout div").all_inner_texts() == [
        "slow: 4.000 ms, 40.0% of the time, 100 MFLOP/s, bound by memory",
        "beside: 0.010 ms, 0.1% of the time, 102 MFLOP/s, bound by memory",
    ]
    page.click(".times th button:text-is('ms')")
    assert column(page, ".times", 4) == ["4.000", "0.990", "0.010"]
    assert page.inner_text(".times tfoot").split() == ["(remainder)", "5.000", "50.0%", "latency", "10.000", "100.0%"]
    page.select_option("#measure", "Time")
    assert box(page, "slow").inner_text() == "slow\n4.000 ms · 40.0%"


def test_eleven_models_show_the_failed_one_and_the_lower_bound(show):
    page = show(onnxflops.compare([*[network(1)] * 9, with_unknown_op(), "missing.onnx"]))
    assert "1 failed" in page.inner_text("header")
    assert page.locator("#totals tbody tr").count() == 11
    assert page.eval_on_selector("#totals .scroll", "box => box.scrollHeight === box.clientHeight")
    bars = page.locator("#families .family").first.locator(".track").all_inner_texts()
    assert ["≥" in bar for bar in bars] == [False] * 9 + [True]
    assert "≥" in page.locator("#cumulative .legend > span").last.inner_text()
    page.select_option("#model", index=9)
    assert "≥ 32 MACs" in page.inner_text("#selection")


def test_all_is_within_reach_of_the_keyboard(show):
    page = show(replace(chain(["block/a", "block/b", "head"]), profile=profiled().profile))
    focused = page.locator(":focus")

    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("#cumulative circle")
    page.keyboard.press("End")
    assert page.inner_text("#cumulative .readout") == "head: 96 FLOPs so far"
    tab_to(".roofline circle")
    page.keyboard.press("ArrowRight")
    assert page.inner_text(".roofline .readout").startswith("apart: 0.990 ms")
    tab_to(".box")
    for key in ("Enter", "ArrowRight", "Enter"):  # into the block, and to its second layer
        page.keyboard.press(key)
    assert focused.get_attribute("aria-label").startswith("block/b:")
    assert column(page, "#table", 2) == ["block/b"]
    tab_to("#everything")
    page.keyboard.press("Enter")
    tab_to("#table th:nth-child(2) button")
    for order in (["block/a", "block/b", "head"], ["head", "block/b", "block/a"]):
        page.keyboard.press("Enter")
        assert (focused.inner_text(), column(page, "#table", 2)) == ("Layer", order)


def test_on_a_phone_names_stay_whole_and_the_page_fits(show):
    name = "expanded_conv_project"
    report = replace(chain([name, "head"]), profile=profiled().profile)
    report = replace(report, model=replace(report.model, name="mobilenet_v2_140.tflite"))
    lines = """cell => { const range = new Range(); range.selectNode(cell.firstChild);
        return range.getClientRects().length }"""
    page = show(onnxflops.compare([report, network(2)]))
    page.set_viewport_size(PHONE)
    expect(page.locator("#cumulative .plot")).to_have_attribute("width", "344")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert [page.eval_on_selector(f"{table} td.name", lines) for table in ("#totals", "#table")] == [1, 1]
    edges = page.locator("td, th, .box").evaluate_all("all => all.map(one => one.getBoundingClientRect().right)")
    assert max(edges) <= PHONE["width"]


def test_memory_is_plotted_for_one_of_several_devices(show):
    report = network(1)
    cache = 4 * 10**6 - report.totals.memory.weight_bytes
    contexts = (Context(2, 0, 0, Work(5, 10)), Context(4000, cache, 0, Work(500, 1000), (CacheGroup(8, cache),)))
    device = OnDevice("h100", None, "", None, 2 * 10**6, 1, gpus=4)
    page = show(replace(report, tokens=Tokens(1, 9, 1, 7, Work(), Work(), contexts=contexts), device=device))
    page.locator("#context-memory circle").last.focus()
    expect(page.locator("#context-memory .readout")).to_contain_text("4,000 tokens: 1 MB")


def test_memory_and_cost_are_plotted_against_the_context(show):
    report = network(1)
    weights = report.totals.memory.weight_bytes
    contexts = (Context(2, 0, 0, Work(5, 10)), Context(4000, 10**6 - weights, 0, Work(500, 1000)))
    decoder = replace(
        report,
        tokens=Tokens(1, 9, 1, 7, Work(), Work(), contexts=contexts),
        device=OnDevice(HOSTILE, None, "", None, 2 * 10**6, 1, fits=True, longest_context=4000, context_limit="memory"),
    )
    page = show(onnxflops.compare([decoder, report]))
    expect(page.get_by_role("row", name="Longest context")).to_contain_text("4,000")
    for plot, figure in (("#context-memory", "1 MB"), ("#context-cost", "1 KFLOPs")):
        page.locator(f"{plot} circle").last.focus()
        expect(page.locator(f"{plot} .readout")).to_contain_text(f"4,000 tokens: {figure}")
    expect(page.locator("#context-memory .legend")).to_contain_text(f"{HOSTILE}: 2 MB")


def nested(blocks=12):
    return chain([*(f"body/{n}/{name}" for n in range(blocks) for name in ("mix/q", "mix/k", "mix", "mlp")), "head"])


def test_back_goes_one_zoom_up(show):
    page = show(nested())
    for name in ("body/0–11 × 12", "body/0–11 × 12/mix"):
        box(page, name).click()
    page.go_back()
    expect(page.locator("#trail button").last).to_have_text("0–11 × 12")
    page.go_forward()
    expect(page.locator("#trail button").last).to_have_text("mix")


def test_other_rows_are_read_from_the_top_and_numbers_sort_as_numbers(show):
    page = show(nested(40))
    page.uncheck("#fold")
    for change in ("#table th button:text-is('Layer')", "#free"):
        page.eval_on_selector("#listing", "rows => rows.scrollTop = 900")
        page.click(change)
        assert page.eval_on_selector("#listing", "rows => rows.scrollTop") == 0
    assert [name.split("/")[1] for name in column(page, "#table", 2)[:48:4]] == [str(n) for n in range(12)]


def test_like_blocks_fold_and_areas_are_true(show):
    page = show(nested())
    deep, shallow = (box(page, name).bounding_box() for name in ("body/0–11 × 12/mix/q", "head"))
    assert deep["width"] * deep["height"] == pytest.approx(12 * shallow["width"] * shallow["height"], rel=0.01)
    page.click("#table th button:text-is('MACs')")
    assert column(page, "#table", 6) == [str(12 * 16)] * 4 + ["16"]
    assert "body/0–11 × 12/mix (itself)" in column(page, "#table", 2)


def test_a_closed_box_has_each_familys_colour_by_its_share(show):
    page = show(network(1))
    stripes = box(page, "stage0/block0").evaluate("box => box.style.backgroundImage")
    assert f"0% {100 * 32 // 36}.88" in stripes  # 16 MACs and 4 comparisons
    assert {"matmul", "activation"} <= set(page.inner_text("#treemap .legend").split())


def test_a_search_finds_rows_that_cost_nothing(show):
    proto = model("(int64[7] i) => (float[] y) { e = Gather(t, i)  y = Relu(e) }", t=(3, 4096))
    proto.graph.node[0].name = "embed_tokens/Gather"
    page = show(onnxflops.count(proto))
    assert page.inner_text("#shown") == "1 of 2 rows; 1 that cost nothing are hidden"
    for words, found in (("embed_tokens", 1), ("4096", 2), ("28672", 1)):
        page.fill("#search", words)
        assert page.locator("#table tbody tr").count() == found


def test_the_share_follows_the_measure_and_the_formula_is_in_view(show):
    page = show(network(1, "a_layer_whose_name_is_long/" * 4))
    page.set_viewport_size({"width": 1280, "height": 900})
    assert page.eval_on_selector("#listing", "rows => rows.scrollWidth <= rows.clientWidth")
    page.select_option("#measure", "Parameters")
    assert page.inner_text("#table th:nth-child(5)") == "Share of parameters"
    assert "Live is" in page.inner_text("#key")


def test_dots_above_the_roof_are_explained(show):
    profile = replace(profiled().profile, bytes_per_second=2e6, peak_flops_given=False, bandwidth_given=False)
    page = show(replace(profiled(), profile=profile))
    assert page.inner_text(".roofline .remark").startswith("2 of 3 dots lie above the roof")


def point_at(page, plot, tick):
    page.locator(plot).scroll_into_view_if_needed()
    place = page.locator(f"{plot} text:text-is('{tick}')").last.bounding_box()
    page.mouse.move(place["x"] + place["width"] / 2, place["y"] - 60)
    return page.inner_text(f"{plot} .readout")


def test_the_plots_for_serving_answer_anywhere_and_have_round_ticks(show):
    contexts = (Context(1, 0, 0, Work(1, 1)), Context(47, 0, 0, Work(47, 47)))
    device = OnDevice("gpu", None, "", None, None, 1, speeds=(Speed(1, 10, 5, 20), Speed(9, 90, 45, 180)))
    page = show(replace(network(1), tokens=Tokens(1, 9, 1, 7, Work(), Work(), contexts=contexts), device=device))
    ticks = page.locator("#context-cost .plot text").all_text_contents()
    assert ticks[:-1] == [str(tick) for tick in range(0, 60, 10)] * 2
    assert point_at(page, "#context-cost", 30) == "30 tokens: 30 FLOPs"
    assert point_at(page, "#speed-all", 4) == "batch 4: about 40 (20 to 80)"


def test_memory_is_drawn_over_a_training_step(show):
    proto = model("(float[64,8] x) => (float[] y) { h = MatMul(x, w)  y = Relu(h) }", w=(8, 32))
    page = show(onnxflops.count(proto, training=True))
    assert page.inner_text(".step-memory .legend").split() == ["weights", "gradients", "optimizer", "activations"]
    assert "weights 1.024 KB" in point_at(page, ".step-memory", "backward")
