"""Read what a `.keras` or `.h5` file holds, without Keras."""

from __future__ import annotations

import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx

from onnxflops_converters.common.errors import first_line
from onnxflops_ir.errors import ModelError

_WEIGHTS = "model.weights.h5"
_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


@dataclass(frozen=True)
class Archive:
    path: Path
    config: dict[str, Any]
    major_version: int
    is_h5: bool
    weights_file: Path | None
    sizes: dict[str, tuple[tuple[int, ...], Any]]  # the shape and type of each stored weight, by its path


def read(path: Path, scratch: Path) -> Archive:
    try:
        return (
            _read_folder(path, path) if path.is_dir() else _read_zip(path, scratch) if _is_zip(path) else _read_h5(path)
        )
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(
            f"{path} is truncated or damaged ({first_line(error, 160)}). Copy or download it again."
        ) from None


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _weights_only(path: Path) -> ModelError:
    return ModelError(
        f"{path} holds only weights, not the model's architecture. Save the whole model with `model.save`, or give "
        "the code that builds it as FILE.py:NAME."
    )


def _read_zip(path: Path, scratch: Path) -> Archive:
    with zipfile.ZipFile(path) as archive:
        for name in {"config.json", "metadata.json", _WEIGHTS}.intersection(archive.namelist()):
            archive.extract(name, scratch)
    return _read_folder(path, scratch)


def _read_folder(path: Path, folder: Path) -> Archive:
    if not (folder / "config.json").is_file():
        raise _weights_only(path)
    config = _config(path, (folder / "config.json").read_bytes())
    metadata = json.loads(file.read_bytes()) if (file := folder / "metadata.json").is_file() else {}
    version = _major(metadata.get("keras_version"), config)
    try:
        with h5py.File(folder / _WEIGHTS) as weights:
            _refuse_other_files(path, weights)
            return Archive(path, config, version, False, folder / _WEIGHTS, _sizes(weights))
    except OSError:
        return Archive(path, config, version, False, None, {})


def _read_h5(path: Path) -> Archive:
    with h5py.File(path) as file:
        _refuse_other_files(path, file)
        if "model_config" not in file.attrs:
            raise _weights_only(path)
        config = _config(path, file.attrs["model_config"])
        sizes = _sizes(file["model_weights"]) if "model_weights" in file else {}
        return Archive(path, config, _major(file.attrs.get("keras_version"), config), True, path, sizes)


def _refuse_other_files(path: Path, file: Any) -> None:
    """HDF5 can link to other files, or keep a dataset's bytes in them. Keras writes neither."""

    def leads_outside(name: bytes, link: Any) -> bytes | None:
        if link.type == h5py.h5l.TYPE_HARD:
            item = file[name]
            return name if isinstance(item, h5py.Dataset) and (item.is_virtual or item.external) else None
        return None if link.type == h5py.h5l.TYPE_SOFT else name

    if name := file.id.links.visit(leads_outside, info=True):
        raise ModelError(
            f"'{name.decode(errors='replace')}' in {path} refers to another file, which is never read. "
            "Save the model again with `model.save`."
        )


def _config(path: Path, text: str | bytes) -> dict[str, Any]:
    config = json.loads(text)
    if not isinstance(config, dict) or "class_name" not in config or "config" not in config:
        raise ModelError(f"{path} does not describe a Keras model. Save it again with `model.save`.")
    return config


def _major(version: str | bytes | None, config: dict[str, Any]) -> int:
    text = version.decode() if isinstance(version, bytes) else version or ""
    if text[:1].isdigit():
        return int(text[0])
    return 3 if '"batch_shape"' in json.dumps(config) else 2


def _sizes(group: Any) -> dict[str, tuple[tuple[int, ...], Any]]:
    sizes = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            sizes[portable(name)] = (item.shape or (), _type_of(item))

    group.visititems(note)
    return sizes


def _type_of(dataset: Any) -> Any:
    """HDF5 has no bfloat16, and stores it as two opaque bytes."""
    return _BFLOAT16 if dataset.dtype == "V2" else dataset.dtype


def with_portable_paths(weights_file: Path, copy: Path) -> Path:
    """Some releases wrote Windows paths, or named the list of layers after an internal attribute."""
    with h5py.File(weights_file) as old, h5py.File(copy, "w") as new:

        def transfer(name: str, item: Any) -> None:
            name = portable(name)
            if isinstance(item, h5py.Dataset):
                new[name] = (
                    np.asarray(item).view(_BFLOAT16).astype(np.float32) if _type_of(item) == _BFLOAT16 else item[()]
                )
            else:
                new.require_group(name)

        old.visititems(transfer)
    return copy


def portable(name: str) -> str:
    return name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
