"""Data that leaves PyTorch and comes back unannounced: as a Python number, or in memory that NumPy shares."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from onnxflops_converters.pytorch.internals import DispatchKey, is_key_excluded, no_dispatch_modes, no_function_modes
from onnxflops_converters.pytorch.recording.abstract import is_abstract
from onnxflops_converters.pytorch.recording.memory import has_storage, layout_of

_MOST_NUMBERS = 4096  # of one list
_MOST_SHARED_BYTES = 2**27

_Tensor = torch.Tensor
_TO_NUMBERS = {_Tensor.__bool__, _Tensor.__complex__, _Tensor.__float__, _Tensor.__index__, _Tensor.__int__}
_SPLITS = {torch.tensor_split, _Tensor.tensor_split}
_INDEXES = {_Tensor.__getitem__, _Tensor.__setitem__}
_FROM_LISTS = {torch.tensor, torch.as_tensor, torch.asarray, torch.sparse_coo_tensor, _Tensor.new, _Tensor.new_tensor}
MAY_READ_UNSEEN = _TO_NUMBERS | _SPLITS | _INDEXES | _FROM_LISTS


class NumbersRead:
    """An op on constants and one of these numbers does not give a constant."""

    def __init__(self) -> None:
        self._integers: set[int] = set()
        self._floats: set[float] = set()
        self._any_float = False

    def add(self, value: Any, *, in_module: bool) -> None:
        """A model computes with a float that it has read, whereas a loop round it only logs its loss."""
        if isinstance(value, np.ndarray):
            value = value.flat[:_MOST_NUMBERS].tolist()
        if isinstance(value, list):
            for item in value[:_MOST_NUMBERS]:
                self.add(item, in_module=in_module)
        elif type(value) is float:
            self._floats.add(value)
            self._any_float |= in_module
        elif type(value) is int:
            self._integers.add(value)

    def may_be_among(self, values: Sequence[Any], result: Any) -> bool:
        """Small integers are everywhere, so they are taken for data only where they make indices."""
        return any(
            self._any_float or value in self._floats
            if type(value) is float
            else type(value) is int and value in self._integers and not result.dtype.is_floating_point
            for value in values
        )


class SharedMemory:
    """A copy of each storage that an array can write to, which shows when one has."""

    def __init__(self) -> None:
        self.copies: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def watch(self, tensor: Any) -> bool:
        if not has_storage(tensor) or is_abstract(tensor) or not tensor.is_cpu or tensor.is_quantized:
            return False
        if (storage := tensor.untyped_storage()) not in self.copies and storage.nbytes() <= _MOST_SHARED_BYTES:
            with no_dispatch_modes():
                self.copies[storage] = storage.clone()
        return storage in self.copies

    def changed(self, tensor: Any) -> Any:
        """The stretch of memory in which the tensor lies, if that has changed since the last call; otherwise None."""
        if not has_storage(tensor) or (copy := self.copies.get(tensor.untyped_storage())) is None:
            return None
        layout, width = layout_of(tensor), tensor.element_size()
        with no_dispatch_modes(), no_function_modes():
            now, before = (
                torch.empty(0, dtype=torch.uint8, device="cpu").set_(
                    storage, layout.offset * width, (layout.span * width,)
                )
                for storage in (tensor.untyped_storage(), copy)
            )
            if torch.equal(now, before):
                return None
            before.copy_(now)
            return now.view(tensor.dtype)


def read_unseen(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Any]:
    """The tensors that one of `MAY_READ_UNSEEN` takes as numbers without dispatching an op."""
    if func in _TO_NUMBERS:  # the old constructors, such as FloatTensor, call these with dispatch turned off
        yield from args[:1] if is_key_excluded(DispatchKey.Python) else ()
    elif func in _SPLITS:
        yield from filter(torch.is_tensor, (*args[1:], kwargs.get("tensor_indices_or_sections")))
    else:
        for value in args[1] if func in _INDEXES and type(args[1]) is tuple else (*args, *kwargs.values()):
            yield from _listed(value) if isinstance(value, list | tuple) else ()


def _listed(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _listed(value)
        elif isinstance(value, _Tensor) and value.numel() == 1:
            yield value
