"""Find the models in a folder."""

from __future__ import annotations

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from onnxflops_converters.common.torch_files import kind_of_file
from onnxflops_converters.files.detect import detect
from onnxflops_converters.files.kinds import KINDS, SAVED_MODEL_FILES, is_checkpoint_file, shards_of
from onnxflops_ir.errors import ModelError

_CHECKPOINT_SUFFIXES = (".index", ".meta")
_MOST_MEMBERS_READ = 100  # a tar has no index, and may be a whole data set


def find_models(folder: Path, visited: set[Path] | None = None, *, configs_first: bool = False) -> Iterator[Path]:
    """In order of name. A SavedModel's folder is one model, and so is the latest checkpoint of a training run.

    A Hugging Face folder is one with `configs_first`, or else if it holds no other model, such as an ONNX export.
    GGUF files come before it either way, since the config.json beside them is often a stub.
    """
    visited = set() if visited is None else visited
    if folder.resolve() in visited:  # through a link
        return
    visited.add(folder.resolve())
    entries = [entry for entry in sorted(folder.iterdir()) if entry.name[0] != "." and entry.name != "__MACOSX"]
    kind = _kind(folder)
    if kind == "huggingface" and not (configs_first and all(entry.suffix.lower() != ".gguf" for entry in entries)):
        yield from list(_models_among(folder, entries, visited, configs_first)) or [folder]
    elif any(entry.name in SAVED_MODEL_FILES for entry in entries) or kind not in (None, "checkpoint"):
        yield folder
    else:
        yield from _models_among(folder, entries, visited, configs_first)


def _models_among(folder: Path, entries: list[Path], visited: set[Path], configs_first: bool) -> Iterator[Path]:
    stems = [{entry.stem for entry in entries if entry.suffix.lower() == suffix} for suffix in _CHECKPOINT_SUFFIXES]
    graphs = [entry for entry in entries if entry.suffix.lower() == ".meta"]
    is_training_run = bool(stems[0] & stems[1]) or any(_kind(graph) == "checkpoint" for graph in graphs)
    if is_training_run:
        yield folder
    for entry in entries:
        if entry.is_dir():
            yield from find_models(entry, visited, configs_first=configs_first)
        elif not (is_training_run and entry.name == "graph.pbtxt") and _is_model_file(entry):
            yield entry


def _is_model_file(file: Path) -> bool:
    if file.suffix.lower() == ".gguf":  # an mmproj file is only a model's image projector
        return "mmproj" not in file.name.lower() and file == next(filter(Path.exists, shards_of(file)), file)
    if any(file.suffix.lower() in kind.suffixes for kind in KINDS.values()):
        return not file.name.endswith(".weights.h5")
    # Every pickle looks like PyTorch's, and every .npz or office file is an archive: these need a closer look.
    match kind := _kind(file):
        case "pytorch":
            return _holds_a_module(file)
        case "archive":
            return _lists_a_model(file)
        case "checkpoint":  # a training run's own files are listed as their folder
            return not (is_checkpoint_file(file.name) or file.name.startswith("checkpoint"))
    return kind not in (None, "huggingface", "report")


def _holds_a_module(file: Path) -> bool:
    try:
        kind_of_file(file, trust_code=True)  # loads nothing
    except ModelError:
        return False
    return True


def _lists_a_model(archive: Path) -> bool:
    suffixes = (".meta", *(suffix for name, kind in KINDS.items() if name != "archive" for suffix in kind.suffixes))
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                return any(name.lower().endswith(suffixes) for name in zipped.namelist())
        with tarfile.open(archive) as tarred:
            return any(member.name.lower().endswith(suffixes) for member in islice(tarred, _MOST_MEMBERS_READ))
    except (tarfile.TarError, EOFError, OSError, lzma.LZMAError, zlib.error):
        return False


def _kind(path: Path) -> str | None:
    try:
        return detect(str(path)).kind
    except ModelError:
        return None
