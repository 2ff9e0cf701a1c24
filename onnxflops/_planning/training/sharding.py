"""What PyTorch's DDP and FSDP2 add to a step: buffers, and the bytes that a device sends."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from onnxflops._planning.training.optimizers import bytes_of
from onnxflops_ir.origin import LayerPath, Phase
from onnxflops_ir.training import MemoryEvent, Parameter, Shard, block_of, blocks_among

_ROOT: LayerPath = ()  # the unit of all that lies in no block


def unit_bytes(parameters: Sequence[Parameter]) -> Counter[LayerPath]:
    """By the unit that is gathered and reduced as one."""
    blocks, sizes = blocks_among(item.path for item in parameters), Counter[LayerPath]()
    for item in parameters:
        sizes[block_of(item.path, blocks)] += bytes_of(item)
    return sizes


def communicated_bytes(parameters: Sequence[Parameter], shard: Shard, gpus: int) -> int:
    """In a ring, a reduce-scatter or an all-gather sends all but one's own share. An all-reduce is one of each."""
    gradients = sum(bytes_of(item) for item in parameters if item.trainable)
    weights = unit_bytes(parameters)
    # FSDP gathers each block for both passes, and keeps the root's weights between them.
    gathered = 2 * weights.total() - weights[_ROOT] if shard == "fsdp" else gradients
    return (gradients + gathered) * (gpus - 1) // gpus


def sharded(
    changes: Sequence[MemoryEvent], weights: Mapping[LayerPath, int], gathers: bool, share: float
) -> Iterator[MemoryEvent]:
    """The step with each unit's gradients reduced to a shard of `share` times their size, once it has them all.

    With `gathers`, a unit's weights are whole only while it runs, and the next unit's arrive meanwhile.
    """
    units = {path: block_of(path, weights) for path in {x.path for x in changes}}
    stretches = [(*key, list(items)) for key, items in groupby(changes, lambda x: (x.phase, units[x.path]))]
    whole = {unit: size * gathers for unit, size in weights.items()}
    coming = [whole[unit] for phase, unit, _ in reversed(stretches) if phase == "backward" and unit]
    in_flight = reducing = 0  # the results of the last all-gather, and the inputs of the last reduce-scatter
    gradients: Counter[LayerPath] = Counter()

    def reduce(unit: LayerPath) -> Iterator[MemoryEvent]:
        nonlocal reducing
        size = gradients.pop(unit, 0)
        yield MemoryEvent("backward", unit, "buffer", -whole.get(unit, 0))
        if size:
            yield from (MemoryEvent("backward", unit, "buffer", step) for step in (-reducing, size, -size))
            yield MemoryEvent("backward", unit, "gradient", round(size * share))
            reducing = size

    def gather(phase: Phase, unit: LayerPath, following: int) -> Iterator[MemoryEvent]:
        """The gathered bytes are copied out into the weights. In the backward pass they have arrived already."""
        nonlocal in_flight
        size = whole.get(unit, 0)
        steps = (size, -in_flight, size) if phase == "forward" else (size, following - in_flight)
        yield from (MemoryEvent(phase, unit, "buffer", step) for step in steps)
        in_flight = size if phase == "forward" else following

    yield from gather("forward", _ROOT, 0)
    has_turned = False
    for phase, unit, items in stretches:
        if phase == "backward" and not has_turned:
            has_turned, first = True, coming.pop() if coming else 0
            yield MemoryEvent(phase, _ROOT, "buffer", first - in_flight)
            in_flight = first
        if unit:
            yield from gather(phase, unit, coming.pop() if phase == "backward" and coming else 0)
        for change in items:
            gradients[unit] += change.size * (change.part == "gradient")
            yield change._replace(part="buffer") if change.part == "gradient" else change
        if unit:
            yield from reduce(unit) if phase == "backward" else [MemoryEvent(phase, unit, "buffer", -whole[unit])]
    yield from reduce(_ROOT)
    yield MemoryEvent("backward", _ROOT, "buffer", -reducing - in_flight)
