"""Time stretches of a device's work without waiting for it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Mark(NamedTuple):
    time: float
    event: Any  # in CUDA's queue, which stamps it once all earlier work is done


def mark(device: Any) -> Mark:
    """Only CUDA's events need no waiting."""
    if device.type == "cuda":
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(device))
        return Mark(time.perf_counter(), event)
    if device.type not in ("cpu", "meta") and hasattr(torch, device.type):
        getattr(torch, device.type).synchronize()
    return Mark(time.perf_counter(), None)


def between(start: Mark, end: Mark) -> Callable[[], float]:
    """The seconds, for when somebody asks."""
    if end.event is None:
        return lambda: end.time - start.time
    if start.event is None:  # the model has moved to the GPU since
        end.event.synchronize()
        return between(start, Mark(time.perf_counter(), None))

    def seconds() -> float:
        end.event.synchronize()
        return float(start.event.elapsed_time(end.event)) / 1000

    return seconds


def gpu_name(device: Any) -> str | None:
    return str(torch.cuda.get_device_name(device)) if device.type == "cuda" else None
