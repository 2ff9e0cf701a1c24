"""How much of a recorded block's tensors is kept for validation. It must not crowd out the user's own step."""

from __future__ import annotations

from typing import Any

import torch

MOST_WEIGHT_BYTES = 2**31
_MOST_INPUT_BYTES = 2**28
_MOST_STATE_BYTES = 2**24  # an optimizer's; later steps then go unchecked, and the first shows the same ops
_MOST_INDEX_BYTES = 2**20


class Retention:
    def __init__(self, *, validates: bool) -> None:
        self.validates = validates
        self.is_full = False  # some values were let go, so nothing that comes later can be compared
        self._weights, self._inputs, self._states = MOST_WEIGHT_BYTES, _MOST_INPUT_BYTES, _MOST_STATE_BYTES

    def add_weight(self, tensor: Any) -> None:
        self._weights -= _bytes(tensor)
        self.validates &= self._weights >= 0

    def keeps_input(self, tensor: Any, *, is_state: bool) -> bool:
        if is_state:
            self._states -= _bytes(tensor)
        else:
            self._inputs -= _bytes(tensor)
        self.is_full |= min(self._states, self._inputs) < 0
        return self.validates and not self.is_full


def may_be_read(tensor: Any) -> bool:
    """Code that runs without weights may still read its masks, lengths and counters."""
    is_index = tensor.dtype in (torch.bool, torch.int32, torch.int64)
    return tensor.numel() <= 1 or (is_index and _bytes(tensor) <= _MOST_INDEX_BYTES)


def _bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())
