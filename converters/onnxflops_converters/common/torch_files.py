"""Tell PyTorch's kinds of file apart, without PyTorch and without unpickling."""

from __future__ import annotations

import pickletools
import zipfile
import zlib
from pathlib import Path
from typing import IO, Literal

from onnxflops_ir.errors import ModelError

FileKind = Literal["exported", "torchscript", "saved_module", "pickled_module"]

OTHER_WAYS = (
    "give the model as FILE.py:NAME, where NAME is a function that builds it, or as a .pt2 from torch.export.save"
)
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C  # the first pickle of what torch.save wrote before it used zip files
_MODULE_STATE = {"_modules", "_parameters"}


def kind_of_file(path: Path, trust_code: bool) -> FileKind:
    """Refuses a file that holds no graph, and one that is code by its nature unless it is trusted."""
    try:
        with path.open("rb") as file:
            head = file.read(9)
            file.seek(0)
            if head.startswith(b"PK"):
                kind = _zip_kind(file)
            else:
                is_safetensors = head.endswith(b"{") and not any(head[4:8])
                kind = None if is_safetensors else _pickle_kind(file)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise ModelError(f"{path} is truncated or corrupt. Download or save the model again.") from None
    if kind is None:
        raise ModelError(
            f"{path} holds no graph, only weights (a state dict) or other data. Counting needs the model's "
            f"code: {OTHER_WAYS}."
        )
    if kind != "exported" and not trust_code:
        raise needs_trust(path, "is TorchScript" if kind == "torchscript" else "is a pickled module")
    return kind


def needs_trust(path: Path, why: str) -> ModelError:
    return ModelError(f"{path} {why}, so loading it can run code. If you trust the file, pass --trust-code.")


def _zip_kind(file: IO[bytes]) -> FileKind | None:
    with zipfile.ZipFile(file) as archive:
        members = {name.rpartition("/")[2]: name for name in archive.namelist()}
        if "archive_format" in members or "serialized_exported_program.json" in members:
            return "exported"
        if "constants.pkl" in members:
            return "torchscript"
        with archive.open(members["data.pkl"]) as pickled:
            return "saved_module" if _literals(pickled) >= _MODULE_STATE else None


def _pickle_kind(file: IO[bytes]) -> FileKind | None:
    first = _literals(file)
    if first != {_LEGACY_MAGIC}:
        return "pickled_module" if first >= _MODULE_STATE else None
    _version, _system, content = (_literals(file) for _ in range(3))
    return "saved_module" if content >= _MODULE_STATE else None


def _literals(file: IO[bytes]) -> set[object]:
    """Those of the telling literals that the next pickle in `file` holds."""
    telling = {_LEGACY_MAGIC, *_MODULE_STATE}
    return {value for _, value, _ in pickletools.genops(file) if isinstance(value, int | str) and value in telling}
