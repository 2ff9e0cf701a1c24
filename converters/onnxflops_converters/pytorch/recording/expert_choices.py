"""A router's choices: told from other values that Python reads, and made up where there are no weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Literal

import torch

from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.recording.events import Event, Symbol
from onnxflops_converters.pytorch.recording.schemas import schema_of

# Made-up tokens take the experts in turn, or all take the same ones.
Spread = Literal["even", "same"]
_MOST_SYMBOLS_BETWEEN_CHOICES = 64
PRODUCTS = ("addmm", "baddbmm", "bmm", "convolution", "linear", "matmul", "mm", "mv")
RANKINGS = {"topk": 1, "sort": 1, "max": 1, "min": 1, "argmax": 0, "argmin": 0}  # with the place of the indices


class ExpertChoices:
    def __init__(self, callers: Callers) -> None:
        self.spread: Spread | None = None  # without one, nothing is made up
        self.made_up = False
        self._callers = callers
        self._counts: dict[Any, set[int]] = {}
        self._routed: set[Symbol] = set()  # known to follow from choices alone
        self._counts_read: set[int] = set()  # of the experts of each router whose choice Python read

    def holds_experts(self, weight: Any) -> bool:
        """One expert's slice of it is a weight like any other, although the data chose it."""
        return bool(weight.ndim > 2 and weight.shape[0] in self._counts_read)

    def note_read(self, symbols: Sequence[Symbol]) -> bool:
        """Whether they depend on the data only through which experts were chosen."""
        pending, visited = list(symbols), set()
        for symbol in pending:  # the nearest first, since a loop's own state leads back through all its trips
            if symbol in visited or self._ends_search(symbol):
                continue
            visited.add(symbol)
            event = symbol.event
            # The search ends early at a product, so that it does not go through the whole model at each read.
            if event is None or event.name in PRODUCTS or (event.func and schema_of(event.func).random):
                return False
            pending += event.operands
        self._routed |= visited
        return True

    def _ends_search(self, symbol: Symbol) -> bool:
        if not symbol.sampled or symbol in self._routed:
            return True
        event = symbol.event
        if event is None or (axis := self._axis(event)) is None or symbol is not event.results[RANKINGS[event.name]]:
            return False
        self._counts_read.add(event.operands[0].shape[axis])
        return True

    def results(self, event: Event) -> list[Any] | None:
        """Made-up results, if the event is a router's choice from scores that were never computed."""
        if self.spread is None or (axis := self._axis(event)) is None or not (scores := event.operands[0]).abstract:
            return None
        indices = event.results[RANKINGS[event.name]]
        assert indices is not None
        experts = scores.shape[axis]
        tokens = scores.size // experts
        chosen = indices.size // tokens
        step = 0 if self.spread == "same" else chosen % experts or 1
        starts = self._taken_before(scores) + step * torch.arange(tokens, device="cpu")
        places = starts[:, None] + torch.arange(chosen, device="cpu")
        self.made_up = True
        others = [size for index, size in enumerate(scores.shape) if index != axis]
        places = (places % experts).reshape(*others, chosen).movedim(-1, axis).reshape(indices.shape)
        return [torch.full_like(places, 1 / chosen, dtype=scores.dtype), places][-len(event.results) :]

    def _taken_before(self, scores: Symbol) -> int:
        """A router that hides its first choice and chooses again must get another expert."""
        pending, earlier = [scores], {}
        for symbol in islice(pending, _MOST_SYMBOLS_BETWEEN_CHOICES):
            if (event := symbol.event) is not None and event.name not in PRODUCTS:
                if (
                    self._axis(event) is not None
                    and symbol is event.results[-1]
                    and event.operands[0].size == scores.size
                ):
                    earlier[event] = symbol.size * scores.shape[-1] // scores.size
                pending += event.operands
        return sum(earlier.values())

    def _axis(self, event: Event) -> int | None:
        """Of the experts in the scores, if the event chooses among experts."""
        if len(event.results) != RANKINGS.get(event.name, -1) + 1 or not event.operands:
            return None
        scores, position = event.operands[0], 2 if event.name == "topk" else 1
        if not (scores.varies and scores.dtype.is_floating_point and scores.ndim and scores.size):
            return None
        axis = event.kwargs.get("dim", event.args[position] if len(event.args) > position else None)
        if axis is None and event.name.startswith("arg") and scores.size != scores.shape[-1]:
            return None
        axis = (-1 if axis is None else axis) % scores.ndim
        return axis if scores.shape[axis] in self._expert_counts(event.source.module) else None

    def _expert_counts(self, router: Any) -> set[int]:
        """How many there may be in the module that chooses, or beside it."""
        if not isinstance(router, torch.nn.Module):
            return set()
        if router not in self._counts:
            modules = (module for root in self._callers.roots for module in root.modules())
            parent = next((module for module in modules if router in module.children()), router)
            scope = router if isinstance(parent, torch.nn.ModuleList | torch.nn.Sequential) else parent
            self._counts[router] = {count for module in scope.modules() for count in _counts_in(module)} - {1}
        return self._counts[router]


def _counts_in(module: Any) -> Iterable[int]:
    if isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict):
        yield len(module)
    yield from (weight.shape[0] for weight in module.parameters(recurse=False) if weight.ndim == 3)
    yield from (value for name, value in vars(module).items() if "expert" in name and type(value) is int)
