"""The keys and the tensor table of a GGUF file, with all its shards."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFReader, GGUFValueType

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.files.kinds import shards_of
from onnxflops_ir.errors import ModelError

_MOST_READ = 4096  # items of an array; one with a value for each layer is shorter
_MOST_ITEMS = 2**24  # of an array, or bytes of a string
_MOST_ENTRIES = 2**17  # keys or tensors


class TensorEntry(NamedTuple):
    shape: tuple[int, ...]  # in PyTorch's order
    dtype: str
    size: int  # in bytes

    @property
    def elements(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Header:
    path: Path
    keys: Mapping[str, Any]  # a long array is only its length
    tensors: Mapping[str, TensorEntry]

    @property
    def architecture(self) -> str:
        return str(self.keys.get("general.architecture", ""))

    def get(self, key: str, default: Any = None) -> Any:
        value = self.keys.get(f"{self.architecture}.{key}", default)
        return value[0] if isinstance(value, list) and len(set(value)) == 1 else value  # the same in every layer

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise KeyError(f"{self.architecture}.{key}")
        return value

    def has(self, ending: str) -> bool:
        return any(name.endswith(ending) for name in self.tensors)

    def refusal(self, why: str) -> ModelError:
        return ModelError(
            f"{self.path} {why}. Count the original model's config.json or hf:ORG/NAME, with --weight-type."
        )


def read_header(path: Path) -> Header:
    shards = shards_of(path)
    if missing := next((shard for shard in shards if not shard.is_file()), None):
        raise ModelError(f"{path} is one of {len(shards)} shards, and {missing.name} is missing. Download it too.")
    parts = [_read(shard) for shard in shards]
    keys, tensors = parts[0].keys, {name: entry for part in parts for name, entry in part.tensors.items()}
    if (keys.get("split.count") or 1) != len(shards) or keys.get("split.tensors.count", len(tensors)) != len(tensors):
        raise ModelError(
            f"{path} is a shard of a model whose tensors are not all there. Keep all its shards in one folder, named "
            "as in NAME-00001-of-00003.gguf."
        )
    return Header(path, keys, tensors)


def _read(path: Path) -> Header:
    try:
        reader = _Reader(path)
        keys = {name: field.contents() for name, field in reader.fields.items() if _is_needed(name)}
    except (ValueError, LookupError, OverflowError, RecursionError, struct.error) as error:
        if "GGMLQuantizationType" in str(error) or "version" in str(error):
            raise ModelError(
                f"The gguf package cannot read {path} ({first_line(error)}). Run: pip install --upgrade gguf"
            ) from None
        raise ModelError(f"{path} is a truncated or corrupt GGUF file. Download it again.") from None
    tensors = {
        item.name: TensorEntry(tuple(item.shape.tolist()[::-1]), item.tensor_type.name.lower(), int(item.n_bytes))
        for item in reader.tensors
    }
    return Header(path, keys, tensors)


def _is_needed(name: str) -> bool:
    """Other text need not even be UTF-8."""
    return name in ("general.architecture", "general.type") or not name.startswith(("general.", "tokenizer."))


class _Reader(GGUFReader):  # type: ignore[misc]
    """It steps over a long array. Its base makes several NumPy arrays of each token, for many seconds."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != GGUFValueType.ARRAY or (length := self._get(orig_offs + 4, np.uint64))[0] <= _MOST_READ:
            return super()._get_field_parts(orig_offs, raw_type)
        kind, items = GGUFValueType(self._get(orig_offs, np.uint32)[0]), _at_most(length[0], _MOST_ITEMS)
        end = orig_offs + 12
        if kind == GGUFValueType.STRING:
            size_at = struct.Struct("<Q" if self.endianess.name == "LITTLE" else ">Q").unpack_from
            data = self.data.data
            for _ in range(items):
                end += 8 + size_at(data, end)[0]
        else:
            end += items * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
        return end - orig_offs, [length], [0], [GGUFValueType.UINT64]

    def _get_str(self, offset: int) -> Any:
        length, text = super()._get_str(offset)
        _at_most(length[0], 8 * _MOST_ITEMS)
        return length, text

    def _build_fields(self, offs: int, count: int) -> Any:
        return super()._build_fields(offs, _at_most(count, _MOST_ENTRIES))

    def _build_tensor_info(self, offs: int, count: int) -> Any:
        return super()._build_tensor_info(offs, _at_most(count, _MOST_ENTRIES))


def _at_most(count: Any, limit: int) -> int:
    if count > limit:
        raise ValueError(count)
    return int(count)
