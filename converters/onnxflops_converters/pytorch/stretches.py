"""Cut one stretch out of a recorded run, as a run of its own."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace

from onnxflops_converters.pytorch.program import Run
from onnxflops_converters.pytorch.recording.events import Event, Symbol, behind


def stretch_of(run: Run, start: int, end: int, outputs: Mapping[str, Symbol]) -> Run:
    """Its inputs are the data from before it. A constant from before is computed again where it is first read."""
    events: list[Event] = []
    known: set[Symbol | None] = set()
    inputs: dict[str, Symbol] = {}
    for event in run.tape.events[start:end]:
        earlier = [symbol for symbol in event.operands if symbol not in known]
        for constant in behind(earlier, lambda symbol: symbol in known or symbol.varies) if earlier else ():
            events.append(constant)
            known.update(constant.results)
        for symbol in earlier:
            if symbol.varies and symbol not in known:
                inputs[f"held_{len(inputs)}"] = symbol
                known.add(symbol)
        events.append(event)
        known.update(event.results)
    tape = copy.copy(run.tape)
    tape.events, tape.calls = events, tape.calls and tape.calls.between(start, end)
    kept = [symbol for symbol in run.kept if symbol.event and symbol in known and symbol not in inputs.values()]
    return replace(run, tape=tape, inputs=inputs, outputs=outputs, kept=kept)
