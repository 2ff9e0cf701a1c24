"""Unpack a zipped, tarred or compressed model, within limits and never outside the target folder."""

from __future__ import annotations

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.files.kinds import ZIP_START
from onnxflops_ir.errors import ModelError

MOST_MEMBERS = 10_000
MOST_UNPACKED_BYTES = 16 * 2**30
# Weights hardly compress, so only a small file may grow by more than this.
MOST_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 256 * 2**20
_CHUNK = 2**20
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}


def check_zip(path: Path) -> None:
    """Refuse a zip file that a framework is about to open itself, if it passes our limits."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_zip(path, archive)
    except zipfile.BadZipFile:
        return  # the converter knows better what the file should have been


def unpack(path: Path, target: Path) -> None:
    written = 0
    try:
        for number, (name, source) in enumerate(_members(path), 1):
            file = target.joinpath(*_safe_parts(path, name))
            file.parent.mkdir(parents=True, exist_ok=True)
            with source, file.open("wb") as sink:
                while chunk := source.read(_CHUNK):
                    written += sink.write(chunk)
                    _check_size(path, number, written)
    except (EOFError, OSError, RuntimeError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(
            f"{path} cannot be unpacked, so it may be truncated or corrupt ({first_line(error)}). "
            "Download it again, or unpack it yourself."
        ) from None


def _members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with path.open("rb") as file:
        head = file.read(16)
    if ZIP_START.match(head):
        with zipfile.ZipFile(path) as archive:
            _check_zip(path, archive)
            yield from ((item.filename, archive.open(item)) for item in archive.infolist() if not item.is_dir())
    elif (magic := head[:2]) in _DECOMPRESSORS and not tarfile.is_tarfile(path):
        yield path.stem, _DECOMPRESSORS[magic](path)
    else:
        with tarfile.open(path) as tar:
            for number, member in enumerate(tar, 1):
                _check_size(path, number, member.size)
                if not (member.isfile() or member.isdir()):
                    raise ModelError(
                        f"{path} holds the link or device '{member.name}', which could reach outside the model's "
                        "folder. Pack the model with its real files."
                    )
                if content := tar.extractfile(member):
                    yield member.name, content


def _check_zip(path: Path, archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    _check_size(path, len(members), sum(member.file_size for member in members))
    for member in members:
        _safe_parts(path, member.filename)


def _budget(path: Path) -> int:
    return min(MOST_UNPACKED_BYTES, max(_ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * path.stat().st_size))


def _check_size(path: Path, members: int, size: int) -> None:
    if members > MOST_MEMBERS:
        raise ModelError(f"{path} holds more than {MOST_MEMBERS:,} files, the limit. Unpack it yourself.")
    if size > _budget(path):
        raise ModelError(
            f"{path} unpacks to more than {_budget(path) >> 20:,} MiB, the limit for a file of its size. "
            "If you trust it, unpack it yourself."
        )


def _safe_parts(path: Path, name: str) -> tuple[str, ...]:
    member = PureWindowsPath(name)  # takes both kinds of slash
    if member.anchor or ".." in member.parts:
        raise ModelError(f"{path} holds '{name}', which lies outside the model's folder. Pack the model again.")
    return member.parts
