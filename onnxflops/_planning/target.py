"""Where and how the user means to run the model."""

from __future__ import annotations

from dataclasses import dataclass

from onnxflops._planning.devices import Device
from onnxflops_ir.errors import ModelError


@dataclass(frozen=True)
class Target:
    device: Device | None = None
    tokens_per_second: float | None = None

    def __post_init__(self) -> None:
        if (rate := self.tokens_per_second) is not None:
            if not (isinstance(rate, int | float) and 0 < rate < 1e18):
                raise ModelError(f"--tokens-per-second must be a positive number, not {rate!r}.")
            if not (self.device and self.device.peaks):
                raise ModelError("--tokens-per-second is set against a peak. Add --device or --peak-flops.")
