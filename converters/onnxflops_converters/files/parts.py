"""The files that a model consists of."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from onnxflops_converters.files.detect import Detected
from onnxflops_converters.files.kinds import KINDS, MODELOPT_FILE, shards_of

_CHECKPOINT_FILE = re.compile(r"(?i)checkpoint|.*\.(meta|index|data-\d+-of-\d+)")


def parts_of(file: Detected) -> Iterator[Path]:
    """In a fixed order. An ONNX file's external data is not among them."""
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
