"""What the recorded code read of its tensors' values. If that depends on the data, the count is measured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxflops_converters.pytorch.recording.callers import line_of_the_model
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.recording.expert_choices import ExpertChoices
from onnxflops_converters.pytorch.recording.python_values import NumbersRead


class Reads:
    def __init__(self, choices: ExpertChoices) -> None:
        self.seen: dict[Symbol, None] = {}
        self.measured_at = ""
        self.only_routing = True  # Python saw nothing of the data but which experts were chosen
        self.wanted_values = False  # the code may have gone another way than it does with real tensors
        self.has_numbers = False  # Python holds numbers from the data, and may make tensors and indices of them
        self.numbers = NumbersRead()
        self.only_checks: Any = None  # a module whose own code reads values only to see that they are valid
        self._choices = choices

    def note(self, symbols: Sequence[Symbol], module: Any, *, numbers: bool) -> None:
        """The module's code saw these values, or a shape that follows from them."""
        self.seen.update(dict.fromkeys(symbol for symbol in symbols if symbol.varies))
        is_check = module is not None and module is self.only_checks
        if not is_check and any(symbol.sampled for symbol in symbols):
            self.measured_at = self.measured_at or line_of_the_model()
            self.has_numbers |= numbers
            self.only_routing &= self._choices.note_read(symbols)

    def note_numbers(self, symbols: Sequence[Symbol], module: Any, value: Any) -> None:
        if not self.only_routing and any(symbol.sampled for symbol in symbols):
            self.numbers.add(value, in_module=module is not None)
