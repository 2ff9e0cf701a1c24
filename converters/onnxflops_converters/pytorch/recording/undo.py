"""What a run changed outside itself, so that `count` can leave the model as it was."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from onnxflops_converters.pytorch.internals import address_of
from onnxflops_converters.pytorch.recording.memory import Contents


@dataclass
class Undo:
    saved: list[tuple[Any, Contents]] = field(default_factory=list)  # the storages that were written to
    assigned: list[tuple[Any, Any]] = field(default_factory=list)  # each tensor with its earlier `data`
    generators: dict[Any, Any] = field(default_factory=dict)  # each with its earlier state

    def keep_generators(self, generators: Iterable[Any]) -> None:
        for generator in generators:
            if address_of(generator) not in map(address_of, self.generators):
                self.generators[generator] = generator.get_state()

    def restore(self) -> None:
        for storage, contents in self.saved:
            if storage.nbytes() != contents.saved.nbytes():
                storage.resize_(contents.saved.nbytes())
            storage.copy_(contents.saved)
            contents.saved = None
        self.saved.clear()
        for tensor, data in reversed(self.assigned):
            tensor.data = data
        self.assigned.clear()
        for generator, state in self.generators.items():
            generator.set_state(state)
