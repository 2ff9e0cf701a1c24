"""The bytes that one device holds at each moment of a training step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import get_args

from onnxflops._count.memory.precision import bytes_as
from onnxflops._planning.training.optimizers import bytes_of, optimizer_bytes
from onnxflops._planning.training.sharding import communicated_bytes, sharded, unit_bytes
from onnxflops._report.training import Held
from onnxflops_ir.training import MemoryEvent, Parameter, Part, Recipe, Shard, StepTrace

_MOST_POINTS = 200
_NF4_BLOCK = 64  # values that share a scale, which QLoRA stores in one byte


@dataclass(frozen=True)
class Timeline:
    changes: Sequence[MemoryEvent]
    communicated_bytes: int | None = 0

    @cached_property
    def totals(self) -> list[int]:
        return list(accumulate(change.size for change in self.changes))

    @cached_property
    def parts(self) -> dict[Part, list[int]]:
        return {part: list(accumulate(x.size * (x.part == part) for x in self.changes)) for part in get_args(Part)}

    @property
    def peak(self) -> int:
        return max(self.totals)

    def outline(self, separator: str) -> tuple[Held, ...]:
        """The fullest moment of each of some even stretches. The peak is among them."""
        moments = len(self.changes)
        start = next((i for i, x in enumerate(self.changes) if x.part == "activation" or x.phase != "forward"), 0)
        width = -(-(moments - start) // _MOST_POINTS)
        stretches = (range(first, min(first + width, moments)) for first in range(start, moments, width))
        fullest = {max(stretch, key=self.totals.__getitem__) for stretch in stretches}
        turns = {i for i in range(start + 1, moments) if self.changes[i].phase != self.changes[i - 1].phase}
        kept = sorted({*fullest, *(turns if len(turns) < _MOST_POINTS else ()), self.totals.index(self.peak)})
        return tuple(
            Held(self.changes[i].phase, separator.join(self.changes[i].path), *(x[i] for x in self.parts.values()))
            for i in kept
        )


def timeline_of(trace: StepTrace, recipe: Recipe, gpus: int, packed: Mapping[str, float], workspace: int) -> Timeline:
    """`packed` has the bytes of an element, for the weights that a checkpoint stores in another type."""
    running = [_stored(item, recipe, packed) for item in trace.parameters]
    # FSDP's mixed precision keeps float32 shards of the weights that it gathers in 16 bits.
    widens = recipe.is_mixed and not recipe.autocasts
    held = [x._replace(itemsize=4) if widens and x.itemsize == 2 else x for x in running]
    trained = [item for item in held if item.trainable]
    gradients = sum(map(bytes_of, trained))
    state, temporary = optimizer_bytes(recipe.optimizer, [item for item in trained if not item.is_idle])
    # A packed weight is unpacked whole for each product.
    unpacked = max((bytes_of(x) for x, y in zip(trace.parameters, running, strict=True) if x != y), default=0)

    stage = get_args(Shard).index(recipe.shard) if gpus > 1 or recipe.shard == "fsdp" else 0
    changes = trace.changes
    if stage >= 2:
        share = gradients / max(sum(bytes_of(x) for x in running if x.trainable), 1) / gpus
        changes = list(sharded(changes, unit_bytes(running), recipe.shard == "fsdp", share))
    state, temporary = (size // (gpus if stage >= 1 else 1) for size in (state, temporary))
    start = [
        MemoryEvent("forward", (), "weight", sum(map(bytes_of, held)) // (gpus if stage == 3 else 1)),
        MemoryEvent("forward", (), "optimizer", state),
        MemoryEvent("forward", (), "buffer", gradients if gpus > 1 and stage < 2 else 0),  # DDP's buckets
        MemoryEvent("forward", (), "activation", workspace + unpacked),
    ]
    end = [MemoryEvent("backward", (), "activation", -unpacked)] if unpacked else []
    end += [MemoryEvent("optimizer", (), "optimizer", size) for size in (temporary, -temporary)]
    return Timeline([*start, *changes, *end], communicated_bytes(running, recipe.shard, gpus))


def _stored(parameter: Parameter, recipe: Recipe, packed: Mapping[str, float]) -> Parameter:
    """Only a frozen weight can stay packed."""
    if parameter.trainable or not prod(parameter.shape):
        return parameter
    if recipe.frozen_type and parameter.is_matrix and parameter.name not in packed:
        scales = 1 / _NF4_BLOCK if recipe.frozen_type == "nf4" else 0
        return parameter._replace(itemsize=bytes_as(256, recipe.frozen_type) / 256 + scales)
    return parameter._replace(itemsize=packed.get(parameter.name, parameter.itemsize))
