"""Whether a training step fits a device, at which batch it would, and with which other options."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from math import isqrt
from typing import Any

import numpy as np

from onnxflops._planning.training.timeline import Timeline
from onnxflops._report.training import Alternative
from onnxflops_ir.errors import ModelError
from onnxflops_ir.training import Recipe

Plan = Callable[[Recipe, int, int | None], Timeline]  # for a number of devices, and a batch other than the model's own
# On a T4, CUDA's context took this, and PyTorch's allocator reserved up to 13% more than it handed out.
_CONTEXT_BYTES = 141_000_000
_SLACK = 1.13
_MOST_GUESSES = 6  # then the search bisects
_MOST_SAMPLES = 2**40
_MOST_PROBED_ELEMENTS = 2**24  # of the inputs, since integer ones are really made
_USUAL_RANK = 16
_USUAL_GPUS = 8


def needed_bytes(peak: int) -> int:
    return round(peak * _SLACK) + _CONTEXT_BYTES


def largest_batch(at: Callable[[int], Timeline], batch: int, elements: int, memory: int) -> int | None:
    """A few counts give a guess. Counts at it and at the next confirm it, unless their inputs are too large to make.

    `elements` are those of one sample's inputs. The result is None if the step does not grow with the batch.
    """
    room = (memory - _CONTEXT_BYTES) / _SLACK
    known = {batch: at(batch)}
    if sum(max(known[batch].parts[part]) for part in ("weight", "gradient")) > room:
        return 0
    farthest = max(_MOST_PROBED_ELEMENTS // max(elements, 1), 4 * batch)
    guess: int | None = 2 * batch if known[batch].peak <= room else batch // 2
    while True:
        fitting = max((size for size, step in known.items() if step.peak <= room), default=0)
        failing = min((size for size, step in known.items() if step.peak > room), default=_MOST_SAMPLES)
        if failing <= fitting + 1:
            return fitting
        if guess is None or len(known) > _MOST_GUESSES:
            guess = isqrt(max(fitting, 1) * failing)
        if fitting < farthest:
            probe = min(max(guess, fitting + 1), failing - 1, farthest)
        elif (probe := farthest // 2) in known:
            return (limit := _limit(known, room)) and max(limit, fitting)
        known[probe] = at(probe)
        guess = _limit(known, room)
        (_, low), (_, high) = sorted(list(known.items())[-2:])
        if len(high.totals) > 1.5 * len(low.totals):  # the code loops over that axis, so a far probe would take long
            return guess and min(max(guess, fitting), failing - 1)


def _limit(known: Mapping[int, Timeline], room: float) -> int | None:
    """The batch at which some moment fills the room, on the parabola through the last two counts and the first.

    A moment's bytes are linear in the batch, unless the samples are compared with each other, as in CLIP's loss.
    """
    *earlier, before, last = known
    sizes = [last, before, *earlier[:1]]
    are_alike = len({len(known[size].totals) for size in sizes}) == 1
    held = np.array([known[size].totals if are_alike else [known[size].peak] for size in sizes], float)
    slope = (held[0] - held[1]) / (last - before)
    bend = np.zeros_like(slope)
    if earlier:
        bend = np.maximum((slope - (held[1] - held[2]) / (before - earlier[0])) / (last - earlier[0]), 0)
    if not (grows := slope > 0).any():
        return None

    def is_too_large(size: int) -> bool:
        return bool((held[0] + (size - last) * (slope + (size - before) * bend))[grows].max() > room)

    return bisect_left(range(1, _MOST_SAMPLES), True, key=is_too_large)


def alternatives(plan: Plan, recipe: Recipe, gpus: int, memory: int) -> tuple[Alternative, ...]:
    """Each usual remedy alone, or with checkpointing if it is not enough. One that the model refuses is left out."""

    def tried(options: str, changed: Recipe, devices: int) -> Alternative:
        peak = plan(changed, devices, None).peak
        return Alternative(options, peak, needed_bytes(peak) <= memory)

    found, now = [], plan(recipe, gpus, None).peak
    for options, changes, devices in _remedies(recipe, gpus):
        with suppress(ModelError):
            changed = recipe._replace(**changes)
            found.append(tried(options, changed, devices))
            if not found[-1].fits and not changed.checkpointing:
                both = tried(f"{options} --checkpointing", changed._replace(checkpointing=True), devices)
                found[-1] = both if both.fits else found[-1]
    return tuple(item for item in found if item.peak_bytes < now)


def _remedies(recipe: Recipe, gpus: int) -> Iterator[tuple[str, dict[str, Any], int]]:
    if not recipe.checkpointing:
        yield "--checkpointing", {"checkpointing": True}, gpus
    for precision in ("bf16-mixed", "bf16-true") if recipe.precision != "bf16-true" else ():
        yield f"--precision {precision}", {"precision": precision}, gpus
    for optimizer in ("adamw-8bit", "adafactor"):
        yield f"--optimizer {optimizer}", {"optimizer": optimizer}, gpus
    lora = "" if recipe.lora else f"--lora {_USUAL_RANK}"
    if lora:
        yield lora, {"lora": _USUAL_RANK}, gpus
    yield f"{lora} --weight-type nf4".lstrip(), {"lora": recipe.lora or _USUAL_RANK, "frozen_type": "nf4"}, gpus
    devices = 2 * gpus if recipe.shard == "fsdp" else gpus if gpus > 1 else _USUAL_GPUS
    yield f"--gpus {devices} --shard fsdp", {"shard": "fsdp"}, devices
