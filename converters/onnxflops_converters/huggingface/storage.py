"""The types and bytes in which a checkpoint keeps its weights, where they are not those that the model computes in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnxflops_converters.common.conversion import Conversion
from onnxflops_converters.pytorch.training.adapters import BASE_LAYER


class StoredWeight(NamedTuple):
    dtype: str
    size: int  # in bytes, with its scales
    product_type: str = ""  # the type that it is multiplied in, if that is not the model's


@dataclass(frozen=True)
class CheckpointStorage:
    weights: Mapping[str, StoredWeight] = field(default_factory=dict)  # by the parameter's name
    notes: tuple[str, ...] = ()
    cache_type: str = ""  # of the keys and values
    is_known: bool = True


def with_storage(conversion: Conversion, storage: CheckpointStorage) -> Conversion:
    def repacked(one: Conversion) -> Conversion:
        weights = (
            replace(weight, dtype=own.dtype, stored_bytes=own.size, repacked=True, product_type=own.product_type)
            if (own := storage.weights.get(weight.name.replace(BASE_LAYER, "")))
            else weight
            for weight in one.weights
        )
        return replace(one, weights=tuple(weights), weight_bytes_known=storage.is_known, from_configuration=True)

    language = conversion.language and conversion.language.map(repacked)
    if language and language.decoder:
        language = replace(language, decoder=replace(language.decoder, cache_type=storage.cache_type))
    return replace(repacked(conversion), language=language, notes=(*conversion.notes, *storage.notes))
