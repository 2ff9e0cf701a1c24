"""The types and bytes in which a checkpoint keeps its weights, where they are not those that the model computes in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnxflops_converters.common.conversion import Conversion


class Stored(NamedTuple):
    dtype: str
    size: int  # in bytes, with its scales


@dataclass(frozen=True)
class Storage:
    weights: Mapping[str, Stored] = field(default_factory=dict)  # by the parameter's name
    notes: tuple[str, ...] = ()


def with_storage(conversion: Conversion, storage: Storage) -> Conversion:
    def repacked(one: Conversion) -> Conversion:
        weights = (
            replace(weight, dtype=stored.dtype, stored_bytes=stored.size, repacked=True)
            if (stored := storage.weights.get(weight.name))
            else weight
            for weight in one.weights
        )
        return replace(one, weights=tuple(weights))

    language = conversion.language and conversion.language.map(repacked)
    return replace(repacked(conversion), language=language, notes=(*conversion.notes, *storage.notes))
