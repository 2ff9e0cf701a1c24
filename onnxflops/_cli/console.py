"""Results go to standard output or a file, and everything else to standard error."""

from __future__ import annotations

import codecs
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from onnxflops._api.atomic import write_atomically
from onnxflops._cli.flags import Writing
from onnxflops._render import render
from onnxflops._render.rows import FILE_WIDTH, View
from onnxflops._render.words import printable
from onnxflops._report.results import Report
from onnxflops_ir.errors import ModelError

if TYPE_CHECKING:
    from onnxflops._report.comparison import Comparison
    from onnxflops._report.difference import Diff

_ASCII = {"≥": ">=", "≤": "<=", "×": "x", "−": "-", "–": "-", "─": "-", "…": "...", "→": "->"}
IN_ASCII = "onnxflops.ascii"  # an error handler for streams that cannot encode our signs


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_ASCII.get(char, "?") for char in error.object[error.start : error.end]), error.end


codecs.register_error(IN_ASCII, _in_ascii)


def say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


@contextmanager
def stage_line(subject: str) -> Iterator[Callable[[str], None]]:
    """Shows the stage while the block runs, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(subject))) as status:
        yield lambda stage: status.update(Text(printable(f"{subject}: {stage}")))


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, in_all: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Counting", total=None)
        yield lambda done, in_all: progress.update(task, completed=done, total=in_all)


def encode_for(format: str) -> None:
    """A redirected document is UTF-8, as with -o. The table, and whatever a terminal shows, follow the console."""
    if format != "table" and isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")


def show(result: Report | Comparison | Diff, writing: Writing, view: View) -> None:
    encode_for(writing.chosen_format)
    deliver(render(result, writing.chosen_format, fitted(view, writing.output)), writing.output)


def fitted(view: View, output: Path | None) -> View:
    on_terminal = output is None and sys.stdout.isatty()
    color = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return view._replace(color=color, width=FILE_WIDTH if output else max(shutil.get_terminal_size().columns, 72))


def check_output(output: Path | None, models: Iterable[str], *others: Path | None) -> None:
    """Before any work: a result that cannot be written would be lost."""
    if output is None:
        return
    target = output.resolve()
    if output.is_dir() or not target.parent.is_dir():
        problem = "is a folder" if output.is_dir() else "lies in a folder that does not exist"
        raise ModelError(f"{output} {problem}. Give -o a file in an existing folder.")
    if not output.exists():
        return
    from onnxflops._api.entries import input_files

    inputs = [*filter(None, others), *(file for model in models for file in input_files(model))]
    if any(file.exists() and output.samefile(file) for file in inputs):
        raise ModelError(f"-o {output} would overwrite an input. Choose another name.")


def deliver(content: str | bytes, output: Path | None) -> None:
    try:
        if output is None:
            print(content, end="", flush=True)
        else:
            write_atomically(output, content.encode(errors="replace") if isinstance(content, str) else content)
            say(f"Wrote {output}")
    except BrokenPipeError:
        raise  # the reader has seen enough, and typer ends quietly
    except OSError as error:
        raise ModelError(f"Cannot write {output or 'the result'}: {error.strerror}. Give -o another place.") from None
