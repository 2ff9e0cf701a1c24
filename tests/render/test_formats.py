import csv
import io
import json
import runpy
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

import onnxflops
from graphs import chain, with_unknown_op
from onnxflops._render import render
from onnxflops._render.rows import View

ROOT = Path(__file__).parents[2]
NAMES = ["<script>alert(1)<\\script>", "[red]x[bold]", "a|b", "=1+1", "*a* _b_ `c` &amp; [l](u) :smile:", "@team"]


def test_names_stay_text_in_the_terminal():
    text = render(chain([*NAMES, "bell\x07\x1b[31m"]), "table", View())
    for name in [*NAMES, "bell\\x07\\x1b[31m"]:
        assert name in text


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt("commonmark").enable("table").parse(render(chain(NAMES), "markdown", View()))
    first_cells = [tokens[index + 2] for index, token in enumerate(tokens) if token.type == "tr_open"][1:]
    assert [[(part.type, part.content) for part in cell.children] for cell in first_cells] == [
        [("text", n)] for n in NAMES
    ]


def test_names_stay_text_in_csv():
    rows = list(csv.DictReader(io.StringIO(render(chain([*NAMES, 'a,"b"']), "csv", View()))))
    assert [row["name"] for row in rows] == [*NAMES[:3], "'=1+1", NAMES[4], "'@team", 'a,"b"']
    assert {(row["macs"], row["flops"], row["params"]) for row in rows} == {("16", "32", "16")}


@pytest.mark.parametrize("view", [View(), View(by="op"), View(by="node"), View(depth=1), View(memory=True)])
def test_every_view_fits_80_columns_and_loses_nothing(view):
    text = render(chain(["ж" * 135 + "/first", "encoder/second", "頭" * 60]), "table", view)
    assert max(map(cell_len, text.splitlines())) <= 80
    mentions = 2 if view.memory else 1  # the first layer is also named as the peak's
    assert (text.count("ж"), text.count("頭")) == ((0, 0) if view.by == "op" else (135 * mentions, 60))
    assert "…" not in text
    for expected in ("t0 1×4 float32", "FLOPs = 2 × MACs", "exact", "skipped"):
        assert expected in text


def test_rows_add_up_by_depth_and_op():
    report = chain(["a/x/one", "a/y/two", "b/three"])
    for view, expected in ((View(depth=1), {"a": "32", "b": "16"}), (View(by="op"), {"MatMul": "48"})):
        assert {
            row["name"]: row["macs"] for row in csv.DictReader(io.StringIO(render(report, "csv", view)))
        } == expected


def test_the_levels_are_those_of_the_path_not_of_the_name():
    report = chain(["a/b/one", "a/c/two"])
    paths = [("a/b", "one"), ("a/c", "two")]
    layers = tuple(replace(layer, path=path) for layer, path in zip(report.layers, paths, strict=True))
    report = onnxflops.Report.from_dict(replace(report, layers=layers).to_dict())
    assert [row["name"] for row in csv.DictReader(io.StringIO(render(report, "csv", View(depth=1))))] == ["a/b", "a/c"]
    assert '["a/b", "one"]' in render(report, "html", View())


def test_a_report_stored_without_paths_gets_them_when_it_is_read():
    stored = chain(["a.x/y", "b"]).to_dict() | {"layer_separator": "."}
    for layer in stored["layers"]:
        del layer["path"]
    (compared,) = onnxflops.Comparison.from_dict({"schema_version": 1, "models": [stored]}).models
    for report in (onnxflops.Report.from_dict(stored), compared):
        assert [layer.path for layer in report.layers] == [("a", "x/y"), ("b",)]


@pytest.mark.parametrize(
    ("format", "mark"), [("table", "≥ 32"), ("markdown", "≥ 32"), ("html", "≥ 32"), ("csv", "lower_bound")]
)
def test_a_lower_bound_says_so_in_every_format(format, mark):
    report = onnxflops.count(with_unknown_op())
    assert mark in render(report, format, View())
    assert mark in render(onnxflops.compare([report, "absent.onnx"]), format, View())


def test_the_output_follows_the_published_schema():
    schema = json.loads((ROOT / "docs" / "report.schema.json").read_text())
    assert schema == runpy.run_path(ROOT / "docs" / "make_schema.py")["schema"](), "run docs/make_schema.py"
    report = onnxflops.count(with_unknown_op(), convention="fvcore")
    for result in (report, onnxflops.compare([report, "absent.onnx"])):
        jsonschema.validate(json.loads(render(result, "json", View())), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(report.to_dict() | {"certainty": "roughly"}, schema)


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.mark.parametrize(("name", "kind"), [("report_v1.json", "Report"), ("comparison_v1.json", "Comparison")])
def test_stored_version_1_files_always_load_whole(name, kind):
    path = ROOT / "fixtures" / name
    stored = json.loads(path.read_text())
    loaded = getattr(onnxflops, kind).from_dict(stored)
    assert contains(loaded.to_dict(), stored)
    for format in ("table", "markdown", "csv", "html"):
        assert "small" in render(onnxflops.compare([path]), format, View())


def test_a_later_or_damaged_report_is_refused():
    stored = chain(["a"]).to_dict()
    with pytest.raises(onnxflops.ModelError, match="Upgrade"):
        onnxflops.Report.from_dict(stored | {"schema_version": 2})
    with pytest.raises(onnxflops.ModelError, match=r"totals\.macs"):
        onnxflops.Report.from_dict(stored | {"totals": {"macs": "many"}})
