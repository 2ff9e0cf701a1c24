"""Formats that onnxflops recognises and cannot count. Each is converted from one that it can."""

from __future__ import annotations

import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_HEAD = 1024
_MOST_ENTRIES = 200  # that are looked at in a folder, which may be a whole data set


class _Format(NamedTuple):
    what: str
    sources: str
    suffixes: tuple[str, ...] = ()
    head: bytes = b""  # a pattern for the file's first bytes
    graph_suffix: str = ""  # of the file whose weights lie beside it, as NAME.bin


_FORMATS = (
    _Format(
        "an OpenVINO model",
        "ONNX, PyTorch or TensorFlow",
        head=rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--[^>]*>\s*)*<net\s",
        graph_suffix=".xml",
    ),
    _Format("a Core ML model", "PyTorch or TensorFlow", (".mlmodel", ".mlmodelc", ".mlpackage")),
    # Ultralytics puts its metadata first, as JSON behind its length.
    _Format("a TensorRT engine", "ONNX or PyTorch", (".engine", ".plan", ".trt"), rb'[fp]trt|...\0\{".*\}[fp]trt'),
    _Format("an ExecuTorch program", "PyTorch (a module, or the .pt2 of torch.export.save)", (), rb".{4}ET\d\d"),
    _Format("an ncnn model", "ONNX or PyTorch", head=rb"7767517\s|\xdd\x85\x76\0", graph_suffix=".param"),
)


def why_foreign(path: Path) -> str:
    """The format's name and the way out, or "" if the file or folder shows none of them."""
    for known in _FORMATS:
        is_weights = known.graph_suffix and path.suffix == ".bin"
        if path.suffix.lower() in known.suffixes or any(
            _starts_as(file, known.head)
            for file in (path, *([path.with_suffix(known.graph_suffix)] if is_weights else ()))
        ):
            return (
                f"{path} is {known.what}, which onnxflops cannot read. "
                f"Count the model that it was converted from, in {known.sources}."
            )
    return ""


def why_foreign_in(folder: Path) -> str:
    """The same for a folder, or else for the first such model in it."""
    return next(filter(None, map(why_foreign, [folder, *sorted(islice(folder.iterdir(), _MOST_ENTRIES))])), "")


def _starts_as(path: Path, pattern: bytes) -> bool:
    if not (pattern and path.is_file()):
        return False
    with path.open("rb") as file:
        return bool(re.match(pattern, file.read(_HEAD), re.DOTALL))
