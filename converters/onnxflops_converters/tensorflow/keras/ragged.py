"""Ragged inputs, which are counted with rows of one length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def ranks(inputs: Sequence[Any]) -> dict[int, int]:
    """The number of ragged axes of each input that has some, by its position."""
    found = {}
    for index, tensor in enumerate(inputs):
        if isinstance(spec := getattr(tensor, "type_spec", None), tf.RaggedTensorSpec):
            found[index] = spec.ragged_rank
        elif getattr(tensor, "ragged", False):  # Keras 3
            found[index] = getattr(tensor, "ragged_rank", None) or 1
    return found


def wrapped(tensors: Sequence[Any], ragged_ranks: dict[int, int]) -> list[Any]:
    return [
        tf.RaggedTensor.from_tensor(tensor, ragged_rank=ragged_ranks[index]) if index in ragged_ranks else tensor
        for index, tensor in enumerate(tensors)
    ]


def values(result: Any) -> Any:
    return result.flat_values if isinstance(result, tf.RaggedTensor) else result
