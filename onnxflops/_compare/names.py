"""A distinct name for each row of a comparison."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxflops._report.comparison import Failure
from onnxflops._report.results import ModelInfo, Report
from onnxflops._report.summaries import sizes_text


def with_distinct_names(rows: Sequence[Report | Failure]) -> list[Report | Failure]:
    """Files of one name are told apart by their folders, one model by its input sizes, and the rest by place."""
    paths: dict[str, set[str | None]] = {}
    for row in rows:
        paths.setdefault(row.model.name, set()).add(row.model.path)
    names = [_distinguishing_path(row.model, paths[row.model.name]) for row in rows]
    sizes: dict[str, set[str]] = {}
    for row, name in zip(rows, names, strict=True):
        sizes.setdefault(name, set()).update([sizes_text(row)] if isinstance(row, Report) else [])
    names = [
        f"{name} ({sizes_text(row)})" if len(sizes[name]) > 1 and isinstance(row, Report) else name
        for row, name in zip(rows, names, strict=True)
    ]
    uses = Counter(names)
    names = [f"{name} ({place})" if uses[name] > 1 else name for place, name in enumerate(names, 1)]
    return [replace(row, model=replace(row.model, name=name)) for row, name in zip(rows, names, strict=True)]


def _distinguishing_path(model: ModelInfo, namesakes: set[str | None]) -> str:
    """The shortest end of a model's path that differs from its namesakes'. The rest may be private."""
    if model.path is None or len(namesakes) == 1 or Path(model.path).name not in model.name:  # a label stays
        return model.name
    parts, others = Path(model.path).parts, [Path(path).parts for path in namesakes - {model.path} if path]
    lengths = (n for n in range(1, len(parts)) if all(other[-n:] != parts[-n:] for other in others))
    return Path(*parts[-next(lengths, len(parts)) :]).as_posix()
