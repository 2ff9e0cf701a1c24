"""What a model is called, and the files that it consists of."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxflops._report.results import ModelInfo
from onnxflops_converters.files.detect import Detected, detect
from onnxflops_converters.files.kinds import HUB_PREFIX, KINDS, MODELOPT_FILE, shards_of
from onnxflops_converters.files.names import in_catalog, in_package
from onnxflops_ir.errors import ModelError

_CHECKPOINT_FILE = re.compile(r"(?i)checkpoint|.*\.(meta|index|data-\d+-of-\d+)")


def is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def is_onnx(model: Any) -> bool:
    """By the class's name, so that a parent need not import onnx."""
    return model.kind == "onnx" if isinstance(model, Detected) else type(model).__name__ == "ModelProto"


def identified(model: Any) -> Any:
    """A path as a `Detected`, which is passed along from here on. Anything else stays as it is."""
    try:
        return detect(os.fspath(model)) if is_path(model) else model
    except ModelError as error:
        raise ModelError(str(error)) from None


def bundled_sources(file: Detected) -> list[str]:
    """The models of a MediaPipe bundle, each as a user would name it."""
    if file.kind != "archive" or file.member:
        return []
    from onnxflops_converters.files.bundle import bundled_models

    try:
        return [f"{file.source}/{member}" for member in bundled_models(file.path)]
    except ModelError as error:
        raise ModelError(str(error)) from None


def info_of(model: Any) -> ModelInfo:
    """Its path and name. The format is for the converter to say."""
    model = model.source if isinstance(model, Detected) else model
    if not is_path(model):
        name = getattr(getattr(model, "graph", model), "name", None) or getattr(model, "__name__", None)
        return ModelInfo(None, None, name if isinstance(name, str) and name else type(model).__name__)
    if (name := os.fspath(model)).startswith(HUB_PREFIX):
        return ModelInfo(name, None, name.removeprefix(HUB_PREFIX))
    if not os.path.lexists(name) and (in_catalog(name) or in_package(name)):
        return ModelInfo(name, None, name.partition(":")[2])
    path = Path(os.path.normpath(Path(model).absolute()))
    is_part = (path.stem == "saved_model" and path.suffix) or path.name == "config.json"
    return ModelInfo(os.fspath(model), None, (path.parent if is_part else path).name)


def files_of(file: Detected) -> Iterator[Path]:
    """In a fixed order."""
    path = file.path
    if file.kind == "checkpoint":
        folder = path if path.is_dir() else path.parent
        parts = {entry for entry in folder.iterdir() if entry == path or _CHECKPOINT_FILE.fullmatch(entry.name)}
        # Before TensorFlow 0.12, the values lay in one file that is named as the prefix.
        yield from sorted(file for file in {*parts, *(part.with_suffix("") for part in parts)} if file.is_file())
    elif file.kind == "gguf":
        yield from shards_of(path)
    elif file.kind == "huggingface":
        config = path / "config.json" if path.is_dir() else path
        others = (config.with_name(MODELOPT_FILE), *sorted(config.parent.glob("*.safetensors"))[:1])
        yield from (part for part in (config, *others) if part.is_file())
    elif path.is_dir():
        patterns = KINDS[file.kind].parts
        yield from sorted({entry for pattern in patterns for entry in path.glob(pattern) if entry.is_file()})
    else:
        yield path
    if file.kind == "onnx":
        from onnxflops._onnx.load import load

        yield from load(path).data_files()
