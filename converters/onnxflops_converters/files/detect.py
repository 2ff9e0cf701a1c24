"""What a file or folder is, by its content. Imports no framework, so that a bad file is refused at once."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from google.protobuf.internal import decoder
from google.protobuf.message import DecodeError

from onnxflops_converters.files.foreign import why_foreign, why_foreign_in
from onnxflops_converters.files.kinds import (
    CHECKPOINT_PART,
    KINDS,
    SAVED_MODEL_FILES,
    ZIP_START,
    Fields,
    first_kind,
    is_checkpoint_file,
)
from onnxflops_converters.files.names import advice_for_bare_name
from onnxflops_ir.errors import ModelError

_HEAD = 4096
_BARE_WEIGHTS = (".safetensors", "model.bin", "config.json", "model_index.json")
_KNOWN = "Keras (.keras, .h5), SavedModel, frozen graph (.pb, .pbtxt), checkpoint, TFLite, PyTorch (.pt2), GGUF or ONNX"


@dataclass(frozen=True)
class Detected:
    kind: str  # a key of KINDS
    path: Path  # what its front end opens
    source: str  # as the user wrote it
    member: str = ""  # the model's path inside an archive, if the user named one


def detect(source: str) -> Detected:
    path = Path(source)
    try:
        if path.is_dir():
            return Detected(_folder_kind(path), path, source)
        if path.is_file():
            kind = _file_kind(path)
            return Detected(kind, _saved_model_folder(path) if kind == "saved_model" else path, source)
        return _without_file(source, path)
    except OSError as error:
        raise ModelError(f"Cannot read {source}: {error.strerror}.") from None


def _without_file(source: str, path: Path) -> Detected:
    for name, kind in KINDS.items():
        if kind.resolve and (meant := kind.resolve(source)):
            return Detected(name, meant, source)
    if path.exists():
        raise ModelError(f"{source} is not a regular file or folder. Save the model to a file first.")
    archive = next((parent for parent in path.parents if parent.is_file()), None)
    if archive and ".." not in (member := path.relative_to(archive)).parts and _file_kind(archive) == "archive":
        return Detected("archive", archive, source, member.as_posix())
    script = source.rpartition(":")[0]
    missing = script if script.lower().endswith(".py") else source
    usual = "Give a model's file or folder, FILE.py:NAME, hf:ORG/NAME, timm:NAME or torchvision:NAME."
    raise ModelError(f"{missing} does not exist. {advice_for_bare_name(source) or usual}")


def _folder_kind(folder: Path) -> str:
    names = {entry.name for entry in folder.iterdir()}
    for part in (*folder.iterdir(), *folder.glob("variables/*")):
        if is_checkpoint_file(part.name) and part.is_file():
            with part.open("rb") as file:
                _refuse_failed_download(part, file.read(_HEAD))
    if "saved_model.pb" in names:
        _file_kind(folder / "saved_model.pb")  # names the cause if it is empty, truncated or a pointer
    if found := first_kind(lambda kind: kind.in_folder and kind.in_folder(names)) or _content_kind(folder):
        return found
    has_models = any(name.lower().endswith(kind.suffixes) for name in names for kind in KINDS.values())
    if why := not has_models and why_foreign_in(folder):
        raise ModelError(why)
    if not has_models and any(name.endswith(_BARE_WEIGHTS) for name in names):
        raise ModelError(
            f"{folder} has no config.json that names a model_type, so it is not a transformers model. For an adapter, "
            "count its base model. For any other, build it in a script and count FILE.py:NAME."
        )
    raise ModelError(
        f"{folder} is a folder without a saved_model.pb or a checkpoint. Name a model file in it, or count all of "
        "them with `onnxflops compare`."
    )


def _file_kind(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(_HEAD)
        _refuse_failed_download(path, head)
        if CHECKPOINT_PART.search(path.name):  # a shard of raw values can start with anything
            return "checkpoint"
        try:
            return (
                _zip_kind(path, head)
                or first_kind(lambda kind: kind.head and re.match(kind.head, head, re.DOTALL))
                or _content_kind(path)
                or _text_kind(path, head)
                or _protobuf_kind(path, head, file)
            )
        except ModelError as error:
            raise ModelError(why_foreign(path) or str(error)) from None


def _refuse_failed_download(path: Path, head: bytes) -> None:
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        raise ModelError(f"{path} is empty. Download or export the model again.")
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the model itself. Run `git lfs pull` to fetch it.")
    if start.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--")):
        if b"<net " in start and (why := why_foreign(path)):
            raise ModelError(why)
        raise ModelError(
            f"{path} is an HTML or XML page, not a model: probably the error page of a failed download. "
            "Download the raw file again."
        )


def _zip_kind(path: Path, head: bytes) -> str | None:
    if not ZIP_START.match(head):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise _truncated(path, "zip archive") from None
    return first_kind(lambda kind: kind.in_zip and kind.in_zip(names))


def _content_kind(path: Path) -> str | None:
    return first_kind(lambda kind: kind.content and kind.content(path))


def _text_kind(path: Path, head: bytes) -> str | None:
    if head.startswith(b"\x08"):  # an ONNX file starts so, and no text does
        return None
    text = head.decode("utf-16" if head.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", errors="replace")
    text = re.sub(r"(?m)^\s*#.*$", "", text).lstrip()
    if found := first_kind(lambda kind: kind.text and re.match(kind.text, text)):
        return found
    if path.suffix.lower() == ".py":
        raise ModelError(f"{path} is Python code. Name the model in it, as in {path}:NAME.")
    return None


def _protobuf_kind(path: Path, head: bytes, file: BinaryIO) -> str:
    """Tell the formats apart by their top-level fields; a field that ends past the file shows truncation."""
    file.seek(0)
    fields: Fields = []
    try:
        fields.extend(_top_level_fields(file, path.stat().st_size))
    except EOFError:
        if head[0] == 0x08 or (head[0] == 0x0A and re.match(rb"\n[\x80-\xff]*[\x00-\x7f][\n\x12]", head[:16])):
            raise _truncated(path, "protobuf file") from None
        fields.clear()
    except ValueError:
        fields.clear()
    found = first_kind(lambda kind: kind.protobuf and kind.protobuf(fields))
    # An ONNX file that is cut off after its producer's name has a SavedModel's fields, but not its version, 1.
    if found and (found != "saved_model" or head.startswith(b"\x08\x01\x12") or path.name == "saved_model.pb"):
        return found
    if (1, 0) in fields:
        raise _truncated(path, "protobuf file")
    raise ModelError(f"{path} is not a model file, or is corrupt. onnxflops reads {_KNOWN}.")


def _top_level_fields(file: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """Each field's number and wire type. These formats have only varints and byte strings at the top."""
    while file.tell() < size:
        number, wire_type = divmod(_next_number(file), 8)
        if not 0 < number < 32 or wire_type not in (0, 2):
            raise ValueError(number)
        value = _next_number(file)
        if wire_type == 2:
            if file.tell() + value > size:
                raise EOFError
            file.seek(value, 1)
        yield number, wire_type


def _next_number(file: BinaryIO) -> int:
    """Protobuf's public calls parse a whole message, and so would read all the weights."""
    start = file.tell()
    try:
        number, length = decoder._DecodeVarint(file.read(10), 0)  # type: ignore[attr-defined]
    except IndexError:
        raise EOFError from None
    except DecodeError as error:
        raise ValueError(error) from None
    file.seek(start + length)
    return int(number)


def _saved_model_folder(path: Path) -> Path:
    if path.name not in SAVED_MODEL_FILES:
        raise ModelError(
            f"{path} is the graph of a SavedModel. Name it saved_model.pb, in a folder with its variables/."
        )
    return path.parent


def _truncated(path: Path, what: str) -> ModelError:
    return ModelError(f"{path} is a truncated or corrupt {what}. Download or export the model again.")
