"""How a model is to be counted and timed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from onnxflops_ir.cost import Cost
from onnxflops_ir.errors import ModelError

if TYPE_CHECKING:
    from onnxflops_ir.graph import Node

ConventionName = Literal[
    "default", "tf-profiler", "torch", "fvcore", "tflite-flops", "thop", "ultralytics", "ptflops", "torchinfo"
]


@dataclass(frozen=True)
class Method:
    convention: str = "default"
    training: bool = False
    skip_zeros: bool = False
    rules: Mapping[str, Callable[[Node], Cost]] = field(default_factory=dict)
    skip_masked: bool = False
    weight_type: str | None = None
    cache_type: str | None = None
    checkpointing: bool = False
    for_device: bool = False  # also find what a fused kernel neither multiplies nor holds

    def __post_init__(self) -> None:
        if self.convention not in get_args(ConventionName):
            listed = ", ".join(get_args(ConventionName))
            raise ModelError(f"There is no convention '{self.convention}'. Choose one of: {listed}.")
        if self.training and self.skip_zeros:
            raise ModelError("--skip-zeros counts the forward pass. Give it without --training.")

    @property
    def is_by_shapes(self) -> bool:
        """Whether ops with the same shapes and arguments cost the same, so that one can stand for another."""
        return self.convention == "default" and not (self.skip_zeros or self.rules)

    @property
    def needs_calls(self) -> bool:
        return self.convention in ("fvcore", "thop", "ultralytics", "ptflops", "torchinfo")


class ProfileSettings(NamedTuple):
    threads: int
    runs: int | None = None  # by default, as many as fit in a second or two
    peak_flops: int | None = None  # of a target device, in place of this machine's
    bandwidth: int | None = None
