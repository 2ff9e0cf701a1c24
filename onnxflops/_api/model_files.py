"""What a model is called, and the files that it consists of."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxflops._report.results import ModelInfo
from onnxflops_converters.files.detect import Detected, detect
from onnxflops_converters.files.kinds import HUB_PREFIX
from onnxflops_converters.files.names import in_catalog, in_package
from onnxflops_ir.errors import ModelError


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
    """Every file that counting the model reads, in a fixed order."""
    from onnxflops_converters.files.parts import parts_of

    yield from parts_of(file)
    if file.kind == "onnx":
        from onnxflops._onnx.load import load

        yield from load(file.path).data_files()


def holds_several(file: Detected) -> bool:
    """Whether it is a MediaPipe bundle of several models."""
    if file.kind != "archive":
        return False
    from onnxflops_converters.files.bundle import bundled_sources

    return len(bundled_sources(file)) > 1
