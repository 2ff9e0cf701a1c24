"""The memory that a recorded step holds. A storage counts from the op that makes it until it is freed."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from onnxflops_converters.pytorch.internals import address_of
from onnxflops_converters.pytorch.recording.abstract import tensors_in
from onnxflops_converters.pytorch.recording.layouts import plain_parts
from onnxflops_converters.pytorch.recording.memory import has_storage
from onnxflops_converters.pytorch.recording.tape import Tape
from onnxflops_ir.origin import LayerPath, Phase
from onnxflops_ir.training import MemoryEvent, Part, StepTrace, block_in

_BLOCK_BYTES = 512  # to which CUDA's allocator rounds up
_SUM = torch.ops.aten.add.Tensor


class _Place(NamedTuple):
    phase: Phase
    module: Any


@dataclass(eq=False, slots=True)
class _Allocation:
    device: str
    part: Part
    place: _Place  # where it was made, or first read
    is_external: bool  # no recorded op made it
    size: int = 0
    storage: Any = None  # a weak reference

    @property
    def is_from_before(self) -> bool:
        """An input is taken to arrive when it is first read, as a loader's batches do."""
        is_input = self.part == "activation" and self.place.phase == "forward"
        return self.is_external and self.part != "buffer" and not is_input


class Allocations:
    def __init__(self, tape: Tape) -> None:
        self.has_backward = False
        self.differentiated: set[int] = set()  # the ids of the parameters that were read with gradients on
        self._tape = tape
        self._alive: dict[int, _Allocation] = {}
        self._log: list[tuple[_Place, _Allocation, int]] = []
        self._place = _Place("forward", None)
        self._parameters: dict[int, weakref.ref[Any]] = {}
        self._resizable: set[_Allocation] = set()  # FSDP frees and refills their storages, which no op shows
        self._sum: _Allocation | None = None

    def note(self, func: Any, given: Any, result: Any, *, moves_weights: bool) -> None:
        """Call it after each op."""
        source = self._tape.source
        if not (self._log or moves_weights or torch.is_grad_enabled() or (source and source.phase != "forward")):
            return  # no step has begun
        self._settle_sum()
        self._move_on(moves_weights)
        for tensor in filter(torch.is_tensor, tensors_in(given)):
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            if is_parameter and tensor.requires_grad:
                self._add_parameter(tensor)
            part = "buffer" if moves_weights else "weight" if is_parameter else self._usual_part()
            for allocation in self._add(tensor, part, is_external=True):
                self._measure(allocation)
        for tensor in filter(torch.is_tensor, tensors_in(result)):
            for allocation in self._add(tensor, "buffer" if moves_weights else self._usual_part(), is_external=False):
                if func is _SUM and self._place.phase == "backward":
                    self._sum = allocation
                else:
                    self._measure(allocation)

    def _add_parameter(self, parameter: Any) -> None:
        """A loop that clears its gradients after the forward pass holds the last step's until then."""
        if id(parameter) not in self._parameters and parameter.grad is not None:
            self.mark([parameter.grad], "gradient")
        self._parameters[id(parameter)] = weakref.ref(parameter)
        if torch.is_grad_enabled():
            self.differentiated.add(id(parameter))

    def _usual_part(self) -> Part:
        return "optimizer" if self._place.phase == "optimizer" else "activation"

    def _settle_sum(self) -> None:
        """Autograd adds gradients in place unless a mode is on, so a sum counts only once its terms are freed."""
        if self._sum is not None:
            self._measure(self._sum)
            self._sum = None

    def _move_on(self, moves_weights: bool) -> None:
        source, before = self._tape.source, self._place
        place = _Place(source.phase, source.module) if source else before
        if place == _Place("backward", None) and before.phase == "backward":
            place = before  # a gradient is accumulated for the layer that computed it
        if place != before or moves_weights:
            for allocation in list(self._resizable):
                self._measure(allocation)
        if before.phase == "backward" != place.phase:
            self._mark_gradients()
        self._place = place
        self.has_backward |= place.phase == "backward"

    def _add(self, tensor: Any, part: Part, *, is_external: bool) -> Iterator[_Allocation]:
        """Those of its storages that are not known yet."""
        for storage in _storages(tensor):
            if (key := address_of(storage)) not in self._alive:
                allocation = self._alive[key] = _Allocation(storage.device.type, part, self._place, is_external)
                allocation.storage = weakref.ref(storage, partial(self._free, key))
                if part == "buffer":
                    self._resizable.add(allocation)
                yield allocation

    def _measure(self, allocation: _Allocation) -> None:
        size = 0 if (storage := allocation.storage()) is None else storage.nbytes()
        if allocation.device != "cpu":
            size += -size % _BLOCK_BYTES
        if size != allocation.size:
            self._log.append((self._place, allocation, size - allocation.size))
            allocation.size = size

    def _free(self, key: int, _: Any) -> None:
        if (allocation := self._alive.pop(key, None)) is not None:
            self._resizable.discard(allocation)
            self._measure(allocation)

    def mark(self, tensors: Iterable[Any], part: Part) -> None:
        for tensor in tensors:
            for allocation in self._add(tensor, part, is_external=True):
                self._measure(allocation)
            for storage in _storages(tensor):
                self._alive[address_of(storage)].part = part

    def _mark_gradients(self) -> None:
        known = [reference() for reference in self._parameters.values()]
        parameters = (*known, *(x for root in self._tape.callers.roots for x in root.parameters()))
        self.mark((x.grad for x in parameters if x is not None and x.grad is not None), "gradient")

    def trace(self, device: str | None = None, copies: Mapping[LayerPath, int] | None = None) -> StepTrace:
        """End the recording, and give the step on `device`, by default the one that holds most weights.

        `copies` are the skipped blocks that each block stands for. What a block leaves behind is freed for them too.
        """
        self._settle_sum()
        self._mark_gradients()
        log, paths = self._log.copy(), self._tape.callers.paths()
        self._alive.clear()
        weights: Counter[str] = Counter()
        for _, allocation, size in log:
            weights[allocation.device] += max(size, 0) * (allocation.part == "weight")
        device = device or max(weights, key=weights.__getitem__)
        start: list[MemoryEvent] = []
        changes: list[MemoryEvent] = []
        saved: Counter[LayerPath] = Counter()
        is_first_pass = True
        for place, allocation, size in log:
            if allocation.device != device:
                continue
            path, maker = paths.get(place.module, ()), paths.get(allocation.place.module, ())
            is_first_pass &= place.phase == "forward"
            if is_first_pass and allocation.part == "activation":
                saved[maker] += size
            if size > 0 and allocation.is_from_before:
                start.append(MemoryEvent("forward", (), allocation.part, size))
                continue
            if copies and size < 0 and not allocation.is_external and not block_in(path):
                size *= 1 + copies.get(block_in(maker), 0)
            changes.append(MemoryEvent(place.phase, path, allocation.part, size))
        return StepTrace([*start, *changes], +saved)


def _storages(tensor: Any) -> list[Any]:
    return [part.untyped_storage() for part in plain_parts(tensor) if has_storage(part)]
