"""Every file that a model consists of."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from onnxflops._api.running import user_errors
from onnxflops_converters.detect import detect

_CHECKPOINT_FILE = re.compile(r"checkpoint|.*\.(meta|index|data-\d+-of-\d+)")


def files_of(model: str | os.PathLike[str], *others: Path | None) -> Iterator[Path]:
    """In a fixed order, followed by those of `others` that are given."""
    with user_errors():
        file = detect(os.fspath(model))
    path = file.path
    if file.kind == "checkpoint":
        folder = path if path.is_dir() else path.parent
        yield from sorted(
            entry for entry in folder.iterdir() if entry == path or _CHECKPOINT_FILE.fullmatch(entry.name)
        )
    elif path.is_dir():
        parts = ("saved_model.pb*", "*.pb", "variables/**/*", "assets/**/*", "config.json", "metadata.json", "model.*")
        yield from sorted({entry for pattern in parts for entry in path.glob(pattern) if entry.is_file()})
    else:
        yield path
    if file.kind == "onnx":
        from onnxflops._graph.load import load

        yield from load(path).data_files()
    yield from (other for other in others if other is not None)
