"""Find the work that follows the backward pass, and give it to the layer of the parameter that it is for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.events import Event, Symbol
from onnxflops_converters.pytorch.recording.phases import note_gradients
from onnxflops_converters.pytorch.recording.schemas import schema_of
from onnxflops_converters.pytorch.recording.tape import Tape

_Layer = tuple[Any, str]  # a SourceCall's module and row
_SHARED: _Layer = (None, "optimizer")  # such as the norm of all gradients


def place_updates(tape: Tape) -> None:
    if all(event.source.phase == "forward" for event in tape.events):
        return
    if tape.events[-1].source.phase == "backward":
        note_gradients(tape)
    layers = dict(_layers_of_parameters(tape))
    _mark_work_on_gradients(tape, set(layers))
    layers |= {gradient: layers[weight] for gradient, weight in tape.gradients.items() if weight in layers}
    updates = []
    for event in tape.events:
        source = event.source
        if source.phase == "optimizer":
            updates.append(event)
            _place(event, {layers[x] for x in event.operands if x in layers}, layers)
        elif source.phase == "backward" and not source.row and event.results and event.results[0] in layers:
            source.module, source.row = layers[event.results[0]]  # it adds to `grad`, and has no forward op
    # What reads only the optimizer's state belongs to whatever reads it in turn.
    readers: defaultdict[Symbol | None, set[_Layer]] = defaultdict(set)
    for event in reversed(updates):
        if not any(x in layers for x in event.operands):
            _place(event, {layer for x in event.results for layer in readers[x]}, {})
        for operand in event.operands:
            readers[operand].add((event.source.module, event.source.row))


def _place(event: Event, candidates: set[_Layer], layers: dict[Symbol, _Layer]) -> None:
    own = candidates - {_SHARED}
    event.source.module, event.source.row = layer = own.pop() if len(own) == 1 else _SHARED
    if candidates:
        layers.update((symbol, layer) for symbol in event.results if symbol)


def _layers_of_parameters(tape: Tape) -> Iterator[tuple[Symbol, _Layer]]:
    """As in the report, one of the root module goes with the first op that reads it."""
    holders: dict[int, _Layer] = {}
    for module, path in tape.callers.paths().items():
        for parameter in module.parameters(recurse=False) if path else ():
            holders.setdefault(id(parameter), (module, path[-1]))
    readers = {
        operand: (event.source.module, event.source.row or event.source.name)
        for event in reversed(tape.events)
        if event.source.phase == "forward"
        for operand in event.operands
        if operand.event is None
    }
    for symbol, leaf in tape.leaves.items():
        if isinstance(leaf.tensor, torch.nn.Parameter):
            yield symbol, holders.get(id(leaf.tensor)) or readers.get(symbol, _SHARED)


def _mark_work_on_gradients(tape: Tape, weights: set[Symbol]) -> None:
    """Clipping, unscaling and an update written by hand run outside any optimizer, and are its work all the same."""
    derived: set[Symbol] = set()
    for event in tape.events:
        source = event.source
        if source.module is not None or source.phase == "backward":
            derived.clear()
        elif source.phase == "optimizer" or any(x in derived or x in tape.gradients for x in event.operands):
            source.phase = "optimizer"
            (weights if _writes_to(event, weights) else derived).update(filter(None, event.results))


def _writes_to(event: Event, weights: set[Symbol]) -> bool:
    return bool(event.func and schema_of(event.func).written and event.operands and event.operands[0] in weights)
