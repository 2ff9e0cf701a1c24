"""The command that opens each task's page prints the lines that the page shows, and every link leads somewhere."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TASKS = ["files", "live-code", "tables", "serving", "training", "ci"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("task", TASKS)
def test_the_opening_example(task, cli, tmp_path):
    page = (ROOT / "docs" / f"{task}.md").read_text(encoding="utf-8")
    command, shown = re.match(r"# .+\n\n```console\n\$ onnxflops (.+)\n((?s:.+?))```", page).groups()
    if "timm:" in command:
        pytest.importorskip("timm")
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    done = cli(*shlex.split(command), cwd=tmp_path, status=int("gate failed" in shown))
    printed = [line.split() for line in (done.stdout + done.stderr).splitlines()]
    assert [line for line in shown.splitlines() if line.split() not in [*printed, [], ["…"]]] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor
