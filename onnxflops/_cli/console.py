"""Results go to standard output or a file, and everything else to standard error."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxflops._cli.flags import By, Format
from onnxflops._errors import ModelError
from onnxflops._files import write_atomically
from onnxflops._render.rows import View
from onnxflops._render.words import printable

_FORMATS = {".json": Format.json}
_FILE_WIDTH = 100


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


def chosen_format(format: Format | None, output: Path | None) -> Format:
    return format or _FORMATS.get(output.suffix.lower() if output else "", Format.table)


def view_for(output: Path | None, by: By = By.layer, depth: int | None = None) -> View:
    on_terminal = output is None and sys.stdout.isatty()
    color = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    width = _FILE_WIDTH if output else max(shutil.get_terminal_size().columns, 60)
    return View(by.value, depth, width, color)


def check_output(output: Path | None, models: Iterable[Path]) -> None:
    """Before any work: a result that cannot be written would be lost."""
    if output is None:
        return
    target = output.resolve()
    if output.is_dir() or not target.parent.is_dir():
        problem = "is a folder" if output.is_dir() else "lies in a folder that does not exist"
        raise ModelError(f"{output} {problem}. Give -o a file in an existing folder.")
    if output.exists() and any(model.exists() and output.samefile(model) for model in models):
        raise ModelError(f"-o {output} would overwrite an input. Choose another name.")


def deliver(content: str | bytes, output: Path | None) -> None:
    if output is None:
        assert isinstance(content, str)
        sys.stdout.write(content)
        sys.stdout.flush()
        return
    try:
        write_atomically(output, content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise ModelError(f"Cannot write {output}: {error.strerror}. Choose another place for -o.") from None
    say(f"Wrote {output}")
