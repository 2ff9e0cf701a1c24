"""A report's `step`: the memory of one training step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Held:
    """The bytes that a training step holds at one moment."""

    phase: Literal["forward", "backward", "optimizer"]
    layer: str
    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int  # with what its step makes for a moment
    activation_bytes: int  # with their gradients, autocast's copies of weights, and cuBLAS's workspaces
    buffer_bytes: int  # DDP's buckets, and the whole weights and gradients that FSDP holds for a while

    @property
    def total(self) -> int:
        return (
            self.weight_bytes + self.gradient_bytes + self.optimizer_bytes + self.activation_bytes + self.buffer_bytes
        )


@dataclass(frozen=True, slots=True)
class Saved:
    """What a layer made in the forward pass that is still held when the backward pass begins."""

    layer: str
    bytes: int


@dataclass(frozen=True, slots=True)
class Alternative:
    options: str  # to add to the command
    peak_bytes: int
    fits: bool


@dataclass(frozen=True, slots=True)
class TrainingStep:
    """The memory of any step after the first, on one device. Each part is given at its own largest."""

    optimizer: str
    precision: str
    gpus: int
    shard: str
    peak_bytes: int
    peak_phase: Literal["forward", "backward", "optimizer"]
    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int  # of its state
    activation_bytes: int
    communicated_bytes: int | None = 0  # that one device sends; None for a recording of several processes
    largest_batch: int | None = None
    gpu_hours: float | None = None
    source: Literal["recorded", "simulated", "graph"] = "simulated"
    checkpointing: bool = False
    lora: int | None = None
    train_tokens: int | None = None
    mfu: float | None = None  # that `gpu_hours` assumes
    timeline: tuple[Held, ...] = ()  # the step in even stretches, each at its fullest
    saved: tuple[Saved, ...] = ()  # from the largest down
    alternatives: tuple[Alternative, ...] = ()  # if it does not fit
