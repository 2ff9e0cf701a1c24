"""The commands of docs/answers.md give the lines that the page shows, and the profiler what the page says it does."""

import re
import runpy
import shlex
import sys
from math import prod
from pathlib import Path

import pytest
import tensorflow as tf
from typer.testing import CliRunner

from count.conventions.tools import profile, traced
from onnxflops._api.running import Launcher
from onnxflops._cli.app import app

ROOT = Path(__file__).parents[3]
MODELS = ROOT / "fixtures" / "answers.py"
PAGE = (ROOT / "docs" / "answers.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```console\n\$ onnxflops (.+)\n((?:.+\n)+?)```", PAGE))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("answers")
    (path / "fixtures").symlink_to(MODELS.parent)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path)
        runpy.run_path(str(MODELS), run_name="__main__")
    return path


def test_no_example_is_overlooked():
    assert len(EXAMPLES) == PAGE.count("$ onnxflops") > 0


@pytest.mark.parametrize("command", EXAMPLES)
def test_example(command, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(Launcher, "_needs_worker", lambda *_: False)  # each worker would import TensorFlow again
    for name in ("argv", "path"):  # which loading FILE.py:NAME changes
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    result = CliRunner().invoke(app, [*shlex.split(command), "--no-cache"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    printed = [line.split() for line in result.stdout.splitlines()]
    assert [line for line in EXAMPLES[command].splitlines() if line.split() not in printed] == []


def test_the_profilers_recipes():
    build = runpy.run_path(str(MODELS))["conv1d_pool"]
    with tf.Graph().as_default() as with_unknown_batch:
        build()
    total = sum(profile(traced(build(), (1, 6, 1)).graph).values())
    stated = re.findall(r"^\| .+ \| ([\d,]+) \|", PAGE, re.MULTILINE)
    assert stated == [f"{flops:,}" for flops in (total, total // 2, sum(profile(with_unknown_batch).values()))]


def test_the_sum_of_a_checkpoints_tensors(folder):
    elements = sum(prod(shape) for _, shape in tf.train.list_variables(str(folder / "dense.ckpt")))
    assert f"gives {elements:,}," in PAGE
