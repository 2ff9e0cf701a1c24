"""The key under which a count is cached. A stale answer is a wrong number, so the key holds all that matters."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import onnxflops
import onnxflops_converters
import onnxflops_ir
from onnxflops._api.cache import Cache
from onnxflops._api.model_files import files_of, info_of
from onnxflops._api.options import Options
from onnxflops._report.results import Report
from onnxflops_converters.files.detect import Detected
from onnxflops_ir.errors import ModelError

_TOOLS = (
    *("ai-edge-litert", "gguf", "h5py", "keras", "ml_dtypes", "numpy", "onnx", "onnx-ir", "onnxruntime", "onnxscript"),
    *("peft", "protobuf", "tensorflow", "tensorflow-cpu", "tf-keras", "tf2onnx", "timm", "torch", "transformers"),
)


@dataclass(frozen=True)
class Slot:
    """The place in the cache for one count."""

    key: str
    file: Detected
    stamps: list[tuple[Path, int, int, int]]

    def read(self) -> Report | None:
        report = Cache().get(self.key)
        return report and replace(report, model=replace(info_of(self.file), format=report.model.format))

    def write(self, report: Report) -> None:
        with contextlib.suppress(OSError, ModelError):
            if _stamps(self.file) == self.stamps:  # or else the model changed while it was being counted
                Cache().put(self.key, report)


def slot_for(model: Any, options: Options) -> Slot | None:
    """None if this count is not cached."""
    if not options.caches(model):
        return None
    try:
        stamps = _stamps(model)
        digest = hashlib.sha256()
        for part in (*_environment(), *_options(options), *_content(model, [stamp[0] for stamp in stamps])):
            digest.update(f"{len(part)}:{part}".encode(errors="backslashreplace"))
    except (ModelError, OSError):
        return None  # counting says what is wrong
    return Slot(digest.hexdigest(), model, stamps)


def _stamps(file: Detected) -> list[tuple[Path, int, int, int]]:
    stats = ((path, path.stat()) for path in files_of(file))
    return [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]


def _content(file: Detected, paths: list[Path]) -> Iterator[str]:
    yield file.member
    # Which checkpoint of a folder is meant depends on its name.
    if file.kind == "checkpoint":
        yield "" if file.path.is_dir() else file.path.name
    if file.kind in ("gguf", "huggingface"):  # to hash its gigabytes takes longer than to count it
        yield repr([(path.resolve(), *stamp) for path, *stamp in _stamps(file)])
        return
    for path in paths:
        yield "" if path == file.path else os.path.relpath(path, file.path)
        with path.open("rb") as content:
            yield hashlib.file_digest(content, "sha256").hexdigest()


def _options(options: Options) -> Iterator[str]:
    request, inputs = options.request, options.request.inputs
    yield repr((options.method, options.target, options.validate))
    yield repr((request.output_nodes, request.signature, request.tokens))
    yield repr((inputs.shapes, sorted(inputs.dims.items()), inputs.batch, inputs.shared))
    yield repr(list(_arrays(inputs.values)))
    yield repr(list(_arrays(inputs.data)))


def _arrays(named: Mapping[str, Any]) -> Iterator[tuple[object, ...]]:
    for name, array in sorted(named.items()):
        content = repr(array.tolist()).encode() if array.dtype.hasobject else np.ascontiguousarray(array).tobytes()
        yield name, array.shape, str(array.dtype), hashlib.sha256(content).hexdigest()


@cache
def _environment() -> tuple[str, ...]:
    """The tools' versions, and our own source, which an editable install changes without a new version."""
    from importlib import metadata

    parts = [sys.version, os.environ.get("TF_USE_LEGACY_KERAS", "")]
    for tool in _TOOLS:
        with contextlib.suppress(metadata.PackageNotFoundError):
            parts.append(f"{tool} {metadata.version(tool)}")
    source = hashlib.sha256()
    for package in (onnxflops, onnxflops_converters, onnxflops_ir):
        for path in sorted(Path(str(package.__file__)).parent.rglob("*.py")):
            source.update(path.read_bytes())
    return (*parts, source.hexdigest())
