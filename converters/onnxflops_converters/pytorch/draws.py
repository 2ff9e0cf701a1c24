"""onnxruntime is given the random numbers that a recorded block drew, so that validation goes past them."""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.abstract import is_abstract
from onnxflops_converters.pytorch.recording.events import Event, Symbol
from onnxflops_converters.pytorch.recording.schemas import schema_of
from onnxflops_converters.pytorch.recording.tape import Leaf, Tape

_MOST_KEPT_BYTES = 2**28


class Draws:
    def __init__(self) -> None:
        self._room = _MOST_KEPT_BYTES
        self._drawn: dict[Event, Any] = {}
        self._wanted: set[Event] = set()

    @property
    def are_kept(self) -> bool:
        return all(values is not None for event, values in self._drawn.items() if event in self._wanted)

    def watch(self, event: Event, tensor: Any, *, keep: bool) -> None:
        if event.func and not event.operands and schema_of(event.func).random:
            dtype = torch.bool if event.name == "bernoulli" else tensor.dtype
            keep &= not is_abstract(tensor)
            self._room -= tensor.numel() * dtype.itemsize
            self._drawn[event] = tensor.detach().to("cpu", dtype, copy=True) if keep and self._room >= 0 else None
            self._wanted.update([event] if keep else [])

    def feed(self, tape: Tape) -> set[Symbol]:
        """What the block draws before any work is an input. In a training step each later draw becomes one too, and
        these are returned: the op stays, with a result that nothing reads, and so it still counts.
        """
        first = set(takewhile(lambda event: not event.operands and event.source.module is None, tape.events))
        if all(event.source.phase == "forward" for event in tape.events):
            # An input takes memory from the start, which a sampler's noise for all its steps does not.
            self._drawn = {event: drawn for event, drawn in self._drawn.items() if event in first}
        later = set()
        for event, drawn in self._drawn.items():
            (symbol,) = filter(None, event.results)
            event.results, symbol.event = [None if event in first else replace(symbol)], None
            values = torch.empty(symbol.shape, device="meta") if drawn is None else drawn
            tape.leaves[symbol] = Leaf(values.to(symbol.dtype), None)
            if event not in first:
                later.add(symbol)
        return later
