"""The terminal's tree, and the tables for papers."""

from dataclasses import replace

import pytest

import onnxflops
from graphs import chain, with_unknown_op
from onnxflops import ModelError
from onnxflops._render import render
from onnxflops._render.rows import TREE_ROWS, View

LAYER = 16  # the MACs and the parameters of each layer of a chain


def rows(report, **view):
    table = render(report, "table", View(tree_rows=TREE_ROWS, **view)).split("\n\n")[1].splitlines()[2:]
    return [
        line[:2] + line[2:].split("   ")[0].rstrip() if line.startswith("  ") else line.split("  ")[0] for line in table
    ]


def blocks(numbers, *layers):
    return [f"body/layers/{number}/{layer}" for number in numbers for layer in layers]


def test_like_blocks_fold_into_one_with_their_sum():
    report = chain([*blocks(range(12), "up", "down"), "head"])
    assert rows(report) == ["body/layers/0–11 × 12", "  up", "  down", "head"]
    assert f"{24 * LAYER}" in str(report).split("× 12")[1].split()


def test_blocks_of_another_form_stay_apart():
    names = [*blocks([0], "dense"), *(name for n in range(1, 9) for name in blocks([n], "a", "b" if n % 2 else "c"))]
    assert [row.strip() for row in rows(chain(names)) if "×" in row] == ["1,3,…,7 × 4", "2,4,…,8 × 4"]


def test_a_wide_flat_model_is_grouped_by_its_names():
    names = [f"stage{stage}_{kind}" for stage in range(4) for kind in "abcdefghijklmnopqrstuvwxyz"]
    assert rows(chain(names)) == [f"stage{stage}_*" for stage in range(4)]


def test_what_does_not_fit_is_gathered_and_still_adds_up():
    names = [first + second for first in "abcdef" for second in "abcdefghij"]
    shown = rows(chain(names))
    assert (len(shown), shown[-1]) == (TREE_ROWS, f"({60 - 24} others)")
    assert str((60 - 24) * LAYER) in str(chain(names)).split("others)")[1].split()


def test_the_tree_gives_way_to_notes_and_the_answer_stands_last():
    report = replace(chain([first + second for first in "abcdef" for second in "abcdefghij"]), notes=("Noted.",) * 25)
    lines = render(report, "table", View(tree_rows=TREE_ROWS)).splitlines()
    assert len(lines) == 60
    assert lines[-2].startswith("Parameters")


def scaled(**totals):
    report = chain(["a"])
    return replace(report, totals=replace(report.totals, **totals))


def test_labels_columns_and_rounding():
    small, large = scaled(params=25_557_032, macs=999_600_000), scaled(params=8_030_261_248, macs=4_089_184_256)
    comparison = onnxflops.compare({"R_50": small, "Big": large})
    table = comparison.to_latex(columns=["params", "macs"], round=True)
    assert [line for line in table.splitlines() if "&" in line] == [
        r"Model & Params & MACs \\",
        r"R\_50 & 25.6 M & 1.00 G \\",
        r"Big & 8.03 B & 4.09 G \\",
    ]
    view = View(columns=("macs",))
    assert render(comparison, "csv", view) == "name,macs\nR_50,999600000\nBig,4089184256\n"
    assert render(comparison, "markdown", view).splitlines()[2] == "| R_50 | 999,600,000 |"
    assert r"Total & 25.6 M \\" in small.to_latex(columns="params", round=True)


def test_a_lower_bound_shows_in_any_choice_of_columns():
    comparison, view = onnxflops.compare([with_unknown_op()]), View(columns=("macs",), round=True)
    assert r"$\geq$" in comparison.to_latex(columns="macs", round=True)
    assert render(comparison, "csv", view).endswith(",lower_bound\n")


def test_a_tools_column_has_the_tools_own_word():
    assert "& thop MACs" in onnxflops.compare([replace(scaled(tool_flops=5), convention="thop")]).to_latex()


def test_a_model_that_the_tool_cannot_read_says_so_in_its_column():
    known, unknown = (replace(scaled(tool_flops=figure), convention="thop") for figure in (5, None))
    assert r"B & n/a \\" in onnxflops.compare({"A": known, "B": unknown}).to_latex(columns="tool_flops")
    with pytest.raises(ModelError, match="whose tool reads these models"):
        onnxflops.compare([unknown]).to_latex(columns="tool_flops")


def test_markdown_keeps_the_warnings_under_chosen_columns():
    small = chain(["a"])
    large = replace(small, inputs=(replace(small.inputs[0], shape=(1, 8)),))
    comparison = onnxflops.compare([small, large])
    assert comparison.warnings
    assert "**Warning:**" in render(comparison, "markdown", View(columns=("macs",)))


@pytest.mark.parametrize(("column", "message"), [("speed", "no column 'speed'"), ("cache_bytes", "No row has")])
def test_a_column_that_is_not_there(column, message):
    with pytest.raises(ModelError, match=message):
        chain(["a"]).to_latex(columns=[column])
