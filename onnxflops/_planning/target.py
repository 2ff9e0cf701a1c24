"""Where and how the user means to run the model."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING

from onnxflops_ir.errors import ModelError
from onnxflops_ir.training import Recipe

if TYPE_CHECKING:
    from onnxflops._planning.devices import Device


@dataclass(frozen=True)
class Target:
    device: Device | None = None
    tokens_per_second: float | None = None
    gpus: int = 1
    recipe: Recipe = field(default_factory=Recipe)
    train_tokens: int | None = None
    mfu: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.gpus, Integral) and 0 < self.gpus <= 2**20):
            raise ModelError(f"--gpus takes a whole number from 1 up, not {self.gpus!r}.")
        if (rate := self.tokens_per_second) is not None:
            if not (isinstance(rate, int | float) and 0 < rate < 1e18):
                raise ModelError(f"--tokens-per-second must be a positive number, not {rate!r}.")
            if not (self.device and self.device.peaks):
                raise ModelError("--tokens-per-second is set against a peak. Add --device or --peak-flops.")
        if self.train_tokens is not None and not (self.device and self.device.peaks):
            raise ModelError("--train-tokens needs a device's peak. Add --device or --peak-flops.")
        if self.mfu is not None and self.train_tokens is None:
            raise ModelError("--mfu gives the hours for a number of tokens. Add --train-tokens, or leave it out.")
