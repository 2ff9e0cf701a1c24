"""What a file or folder is, by its content. Imports no framework, so that a bad file is refused at once."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from onnxflops_converters.common.errors import ConversionError

Kind = Literal[
    "keras", "saved_model", "graphdef", "checkpoint", "tflite", "pytorch", "onnx", "code", "archive", "report"
]

_HEAD = 4096
_HDF5 = b"\x89HDF\r\n\x1a\n"
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_CHECKPOINT_PART = re.compile(r"(?i)\.(index|data-\d+-of-\d+)$")
_KERAS_MEMBERS = ("config.json", "metadata.json", "model.weights", "assets", "variables.h5")
_KNOWN = "Keras (.keras, .h5), SavedModel, frozen graph (.pb, .pbtxt), checkpoint, TFLite, PyTorch (.pt2) or ONNX"


@dataclass(frozen=True)
class Detected:
    kind: Kind
    path: Path
    attribute: str = ""  # the NAME of FILE.py:NAME


def detect(source: str) -> Detected:
    path = Path(source)
    try:
        if path.is_dir():
            return Detected(_folder_kind(path), path)
        if path.is_file():
            kind = _file_kind(path)
            return Detected(kind, path.parent if kind == "saved_model" else path)
        return _without_file(source, path)
    except OSError as error:
        raise ConversionError(f"Cannot read {source}: {error.strerror}.") from None


def _without_file(source: str, path: Path) -> Detected:
    script, _, attribute = source.rpartition(":")
    if script.lower().endswith(".py") and Path(script).is_file():
        return Detected("code", Path(script), attribute)
    if any(Path(f"{path}{suffix}").is_file() for suffix in (".meta", ".index")):
        return Detected("checkpoint", path)
    if path.exists():
        raise ConversionError(f"{source} is not a regular file or folder. Save the model to a file first.")
    missing = script if script.lower().endswith(".py") else source
    raise ConversionError(f"{missing} does not exist. Give the path of a model file or folder, or FILE.py:NAME.")


def _folder_kind(folder: Path) -> Kind:
    names = {entry.name for entry in folder.iterdir()}
    for part in (*folder.iterdir(), *folder.glob("variables/*")):
        if (part.suffix.lower() == ".meta" or _CHECKPOINT_PART.search(part.name)) and part.is_file():
            with part.open("rb") as file:
                _refuse_failed_download(part, file.read(_HEAD))
    if names & {"saved_model.pb", "saved_model.pbtxt"}:
        if "saved_model.pb" in names:
            _file_kind(folder / "saved_model.pb")  # names the cause if it is empty, truncated or a pointer
        return "saved_model"
    if {"config.json", "metadata.json"} <= names and any(name.startswith("model.weights.") for name in names):
        return "keras"
    if any(name.lower().endswith(".meta") or _CHECKPOINT_PART.search(name) for name in names):
        return "checkpoint"
    raise ConversionError(
        f"{folder} is a folder without a saved_model.pb or a checkpoint. Name a model file in it, or count all of "
        "them with `onnxflops compare`."
    )


def _file_kind(path: Path) -> Kind:
    with path.open("rb") as file:
        head = file.read(_HEAD)
        _refuse_failed_download(path, head)
        if _CHECKPOINT_PART.search(path.name) or head.startswith(b"model_checkpoint_path"):
            return "checkpoint"
        if head.startswith(_HDF5):
            return "keras"
        if head[8:10] == b'{"' and not any(head[4:8]):  # safetensors: the length of its JSON header, and that header
            return "pytorch"
        if head[4:8] == b"TFL3":
            return "tflite"
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return _zip_kind(path)
        if head.startswith(_COMPRESSED) or head[257:262] == b"ustar":
            return "archive"
        if head[0] == 0x80:  # a pickle
            return "pytorch"
        return _text_kind(path, head) or _protobuf_kind(path, file)


def _refuse_failed_download(path: Path, head: bytes) -> None:
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        raise ConversionError(f"{path} is empty. Download or export the model again.")
    if start.startswith(b"version https://git-lfs"):
        raise ConversionError(f"{path} is a Git LFS pointer, not the model itself. Run `git lfs pull` to fetch it.")
    if start.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--")):
        raise ConversionError(
            f"{path} is an HTML or XML page, not a model: probably the error page of a failed download. "
            "Download the raw file again."
        )


def _zip_kind(path: Path) -> Kind:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise _truncated(path, "zip archive") from None
    if "config.json" in names and all(name.startswith(_KERAS_MEMBERS) for name in names):
        return "keras"
    members = {name.rpartition("/")[2] for name in names}
    return "pytorch" if members & {"data.pkl", "archive_format", "serialized_exported_program.json"} else "archive"


def _text_kind(path: Path, head: bytes) -> Kind | None:
    text = head.decode("utf-16" if head.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", errors="replace")
    text = re.sub(r"(?m)^\s*#.*$", "", text).lstrip()
    if re.match(r"(node|versions|library)\s*:?\s*[{<]", text):
        return "graphdef"
    if re.match(r"(saved_model_schema_version\s*:|meta_graphs\s*:?\s*\{)", text):
        return _in_saved_model_folder(path)
    if re.match(r"meta_info_def\s*:?\s*\{", text):
        return "checkpoint"
    if re.match(r'\{\s*"', text):
        return "report"
    if path.suffix.lower() == ".py":
        raise ConversionError(f"{path} is Python code. Name the model in it, as in {path}:NAME.")
    return None


def _protobuf_kind(path: Path, file: BinaryIO) -> Kind:
    """Tell the formats apart by their top-level fields; a field that ends past the file shows truncation."""
    file.seek(0)
    head = file.read(16)
    file.seek(0)
    fields: list[tuple[int, int]] = []
    try:
        fields.extend(_top_level_fields(file, path.stat().st_size))
    except EOFError:
        if head[0] == 0x08 or (head[0] == 0x0A and re.match(rb"\n[\x80-\xff]*[\x00-\x7f][\n\x12]", head)):
            raise _truncated(path, "protobuf file") from None
        fields.clear()
    except ValueError:
        fields.clear()
    kinds = set(fields)
    if (7, 2) in kinds and (1, 2) not in kinds:
        return "onnx"
    if kinds - {(1, 0)} == {(2, 2)} and (head.startswith(b"\x08\x01\x12") or path.name == "saved_model.pb"):
        return _in_saved_model_folder(path)
    if (1, 2) in kinds:
        return "checkpoint" if fields.count((1, 2)) == 1 and (2, 2) in kinds else "graphdef"
    if (1, 0) in kinds:
        raise _truncated(path, "protobuf file")
    raise ConversionError(f"{path} is not a model file, or is corrupt. onnxflops reads {_KNOWN}.")


def _top_level_fields(file: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """Each field's number and wire type. These formats have only varints and byte strings at the top."""
    while file.tell() < size:
        number, wire_type = divmod(_varint(file), 8)
        if not 0 < number < 32 or wire_type not in (0, 2):
            raise ValueError(number)
        value = _varint(file)
        if wire_type == 2:
            if file.tell() + value > size:
                raise EOFError
            file.seek(value, 1)
        yield number, wire_type


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise EOFError
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError(value)


def _in_saved_model_folder(path: Path) -> Kind:
    if path.name not in ("saved_model.pb", "saved_model.pbtxt"):
        raise ConversionError(
            f"{path} is the graph of a SavedModel. Name it saved_model.pb, in a folder with its variables/."
        )
    return "saved_model"


def _truncated(path: Path, what: str) -> ConversionError:
    return ConversionError(f"{path} is a truncated or corrupt {what}. Download or export the model again.")
