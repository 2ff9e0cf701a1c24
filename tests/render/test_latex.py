import os
import shutil
import string
import subprocess
from dataclasses import replace

import pytest

import onnxflops
from graphs import chain, dense, with_unknown_op
from onnxflops._render import render
from onnxflops._render.rows import View

NAMES = [
    "(first)",
    *(f"{char}a{char}{char}b" for char in string.punctuation),
    " [1cm]",
    r"\input{absent}\end{document}",
    "^^M^^5cundefined",
    "!`?`",
    "line\nbreak\x00\x7f\u202e",
    "naïve Ångström ç ő ą ß ð 頭 ж 🙂 e\u0301\u0301",
    "w" * 5000,
]


def compiled(folder, tables, preamble=""):
    """The log, in which TeX lists each character that it set."""
    if shutil.which("pdflatex") is None and not os.environ.get("CI"):
        pytest.skip("pdflatex is not on the PATH")
    start = rf"\documentclass{{article}}\usepackage{{booktabs}}{preamble}\begin{{document}}"
    (folder / "paper.tex").write_text("\n".join([start, *tables, r"\end{document}"]), encoding="ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout[-2000:]
    return (folder / "paper.log").read_text(errors="replace")


def test_every_table_compiles_whatever_the_names(tmp_path):
    report = chain([*NAMES, *map(str, range(100))])
    models = [replace(report, model=replace(report.model, name=name), notes=(name,)) for name in NAMES]
    views = [View(), View(by="op"), View(by="node"), View(depth=1), View(memory=True)]
    tables = [render(report, "latex", view) for view in views]
    tables += [render(replace(model, layers=()), "latex", View()) for model in models]
    tables.append(render(onnxflops.compare([*models, with_unknown_op(), "absent.onnx"]), "latex", View()))
    log = compiled(tmp_path, tables)
    assert "Missing character" not in log
    assert "Overfull \\vbox" not in log
    assert tables[0].count("w") >= 5000


def test_names_are_set_as_they_are_spelled(tmp_path):
    table = render(chain(["[a]", "*b", "c--d", "50%&#e", "f\\g{h}"]), "latex", View())
    log = compiled(tmp_path, [table], r"\showoutput")
    characters = "".join(line.split(" ", 1)[1] for line in log.splitlines() if line.lstrip(".").startswith("\\OT1/"))
    for name in ("[a]", "*b", "c--d", "50%&#e", "f\\g{h}"):
        assert f"{name}163220.0%16" in characters


def test_the_figures_are_exact_and_a_lower_bound_says_so(cli, tmp_path):
    cli("count", dense(tmp_path / "my_net.onnx", 100, 50), "-o", "table.tex", cwd=tmp_path)
    lines = (tmp_path / "table.tex").read_text().splitlines()
    assert r"fc & 5,000 & 10,000 & 100.0\% & 5,000 \\" in lines
    assert r"Total & 5,000 & 10,000 &  & 5,000 \\" in lines
    assert r"Total & $\geq$ 32 & $\geq$ 64 &  & 32 \\" in render(onnxflops.count(with_unknown_op()), "latex", View())
    compared = render(onnxflops.compare([tmp_path / "my_net.onnx", with_unknown_op()]), "latex", View())
    assert r"my\_net.onnx & 1$\times$100 & 5,000 & 10,000 & 5,000 \\" in compared
    assert r"$\geq$ 32 & $\geq$ 64 & 32 \\" in compared


def test_the_tools_own_figure_stands_beside_the_total(tmp_path):
    report = onnxflops.count(dense(tmp_path / "net.onnx", 100, 50), convention="thop")
    known = replace(report, totals=replace(report.totals, tool_flops=1234))
    assert r"thop MACs &  & 1,234 &  &  \\" in render(known, "latex", View())
    assert "prints &" not in render(report, "latex", View())
    comparison = onnxflops.compare([known, report], convention="thop")
    assert r"5,000 & 5,000 & 5,000 & 1,234 \\" in render(comparison, "latex", View())
    assert comparison.to_pandas()["tool_flops"].dropna().tolist() == [1234]
