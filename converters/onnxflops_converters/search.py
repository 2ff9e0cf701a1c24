"""Find the models in a folder."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from onnxflops_converters.detect import NotAModelError, detect
from onnxflops_converters.errors import ConversionError

# A file with one of these endings is listed even if it is broken, so that it gets a row with its error.
_MODEL_SUFFIXES = (
    ".h5",
    ".hdf5",
    ".keras",
    ".lite",
    ".meta",
    ".onnx",
    ".pb",
    ".pbtxt",
    ".pt",
    ".pt2",
    ".pth",
    ".tflite",
)


def find_models(folder: Path) -> Iterator[Path]:
    """In order of name. A SavedModel's folder is one model, and so is the latest checkpoint of a training run."""
    kind = _kind(folder)
    if kind is not None:
        yield folder
    if kind not in (None, "checkpoint"):
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from (
                () if entry.is_symlink() and folder.resolve().is_relative_to(entry.resolve()) else find_models(entry)
            )
        elif _is_model_file(entry, beside_checkpoint=kind == "checkpoint"):
            yield entry


def _is_model_file(file: Path, beside_checkpoint: bool) -> bool:
    if beside_checkpoint and (file.suffix == ".meta" or file.name == "graph.pbtxt"):
        return False
    if file.suffix.lower() in _MODEL_SUFFIXES:
        return not file.name.endswith(".weights.h5")
    # Not by content alone for PyTorch: every pickle and safetensors file would be listed.
    return _kind(file) in ("graphdef", "keras", "onnx", "tflite") or file.name.lower().endswith(
        (".zip", ".tar", ".tar.gz", ".tgz")
    )


def _kind(path: Path) -> str | None:
    try:
        return detect(str(path)).kind
    except NotAModelError:
        return None
    except ConversionError:
        return "broken" if path.is_dir() else None
