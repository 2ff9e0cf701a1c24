"""Find the models in a folder."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.files.detect import detect
from onnxflops_converters.files.kinds import KINDS, SAVED_MODEL_FILES

_CHECKPOINT_SUFFIXES = (".index", ".meta")


def find_models(folder: Path, visited: set[Path] | None = None) -> Iterator[Path]:
    """In order of name. A SavedModel's folder is one model, and so is the latest checkpoint of a training run."""
    visited = set() if visited is None else visited
    if folder.resolve() in visited:  # through a link
        return
    visited.add(folder.resolve())
    entries = [entry for entry in sorted(folder.iterdir()) if entry.name[0] != "." and entry.name != "__MACOSX"]
    if any(entry.name in SAVED_MODEL_FILES for entry in entries) or _kind(folder) not in (None, "checkpoint"):
        yield folder
        return
    stems = [{entry.stem for entry in entries if entry.suffix.lower() == suffix} for suffix in _CHECKPOINT_SUFFIXES]
    graphs = [entry for entry in entries if entry.suffix.lower() == ".meta"]
    is_training_run = bool(stems[0] & stems[1]) or any(_kind(graph) == "checkpoint" for graph in graphs)
    if is_training_run:
        yield folder
    for entry in entries:
        if entry.is_dir():
            yield from find_models(entry, visited)
        elif entry not in graphs and not (is_training_run and entry.name == "graph.pbtxt") and _is_model_file(entry):
            yield entry


def _is_model_file(file: Path) -> bool:
    if any(file.suffix.lower() in kind.suffixes for kind in KINDS.values()):
        return not file.name.endswith(".weights.h5")
    # Not by content alone for PyTorch and archives: every pickle, .npz and office file would be listed.
    return _kind(file) in ("graphdef", "keras", "onnx", "tflite")


def _kind(path: Path) -> str | None:
    try:
        return detect(str(path)).kind
    except ConversionError:
        return None
