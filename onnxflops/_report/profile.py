"""A report's `profile`: measured times."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Timing:
    """Of one inference. The quartiles give the spread."""

    runtime: str
    runs: int
    median_seconds: float
    lower_quartile_seconds: float
    upper_quartile_seconds: float
    flops_per_second: float


@dataclass(frozen=True, slots=True)
class LayerTime:
    """One layer, or several that the runtime fused and so timed as one."""

    name: str
    fused_layers: tuple[str, ...]  # besides `name`
    flops: int
    bytes_moved: int
    median_seconds: float
    spread_seconds: float  # between the quartiles
    flops_per_second: float
    bound: Literal["compute", "memory"]


@dataclass(frozen=True, slots=True)
class Profile:
    threads: int
    timings: tuple[Timing, ...]
    peak_flops_per_second: float
    bytes_per_second: float
    peak_flops_given: bool  # or else measured on this machine
    bandwidth_given: bool
    layers: tuple[LayerTime, ...]
    unattributed_seconds: float  # of kernels that belong to no layer, such as changes of layout
    stall_seconds: float = 0.0  # by which all kernels of the median run exceed the sum of their own medians
