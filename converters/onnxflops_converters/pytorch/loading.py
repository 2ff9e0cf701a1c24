"""Load a PyTorch file whose kind is known, and which is trusted if its kind needs that."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.common.torch_files import OTHER_WAYS, FileKind, needs_trust
from onnxflops_converters.pytorch.internals import load_torchscript
from onnxflops_converters.pytorch.pt2_archive import read_archive
from onnxflops_converters.pytorch.pt2_graph import NotPlainError
from onnxflops_ir.errors import ModelError


def load(path: Path, kind: FileKind, trust_code: bool) -> Any:
    try:
        if kind == "exported":
            return _exported(path, trust_code)
        with path.open("rb") as file:
            if kind == "torchscript":
                return load_torchscript(file)
            if kind == "pickled_module":
                return _module_in(pickle.load(file), path)
            return _module_in(torch.load(file, map_location="cpu", weights_only=False), path)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"PyTorch cannot load {path} ({type(error).__name__}: {first_line(error)}). The file is corrupt, or needs "
            f"code that is not installed. Save it again, or {OTHER_WAYS}."
        ) from error


def _exported(path: Path, trust_code: bool) -> Any:
    try:
        return read_archive(path)
    except NotPlainError as error:
        if not trust_code:
            raise needs_trust(path, f"holds {error}") from None
    with path.open("rb") as file:
        return torch.export.load(file)


def _module_in(loaded: Any, path: Path) -> Any:
    """A training checkpoint keeps its module in a dict, beside the optimizer."""
    if isinstance(loaded, torch.nn.Module):
        return loaded
    entries = loaded if isinstance(loaded, Mapping) else {}
    modules = {key: value for key, value in entries.items() if isinstance(value, torch.nn.Module)}
    if "model" in modules:
        return modules["model"]
    if len(modules) == 1:
        return next(iter(modules.values()))
    raise ModelError(f"{path} holds a {type(loaded).__name__}, not one module. Instead, {OTHER_WAYS}.")
