"""A training step: how the user means to run it, and what it allocates and frees."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from onnxflops_ir.origin import LayerPath, Phase

Optimizer = Literal["adamw", "adamw-8bit", "sgd", "momentum", "adafactor"]
Precision = Literal["32-true", "bf16-mixed", "16-mixed", "bf16-true"]
Shard = Literal["ddp", "zero1", "zero2", "fsdp"]
# A buffer holds what devices send each other: DDP's buckets, and the weights and gradients that FSDP gathers.
Part = Literal["weight", "gradient", "optimizer", "activation", "buffer"]
AttentionKernel = Literal["flash", "efficient", "math"]
_NUMBER = re.compile(r"[._]\d+$")
_NUMBERED = re.compile(r"(.*[._])?\d+")


class Recipe(NamedTuple):
    optimizer: Optimizer = "adamw"
    precision: Precision | None = None  # None is the model's own type throughout
    checkpointing: bool = False
    lora: int | None = None  # the adapters' rank
    shard: Shard = "ddp"
    frozen_type: str | None = None  # in which frozen matrices are packed, as in QLoRA
    attention: AttentionKernel = "flash"  # the best that the device has

    @property
    def compute_type(self) -> str | None:
        return self.precision and {"32": "float32", "16": "float16", "bf": "bfloat16"}[self.precision[:2]]

    @property
    def is_mixed(self) -> bool:
        return self.precision is not None and self.precision.endswith("mixed")

    @property
    def autocasts(self) -> bool:
        """FSDP mixes precisions in its own way: it gathers float32 shards into 16-bit weights."""
        return self.is_mixed and self.shard != "fsdp"


class Parameter(NamedTuple):
    """As the forward pass reads it."""

    name: str
    path: LayerPath
    shape: tuple[int, ...]
    itemsize: float
    trainable: bool
    is_matrix: bool = False  # of a linear layer other than the head, which quantizers pack
    is_idle: bool = False  # it is never read with gradients on, so PyTorch's optimizers keep no state for it


class MemoryEvent(NamedTuple):
    """One allocation, or with a negative size its release."""

    phase: Phase
    path: LayerPath  # of the layer that is running
    part: Part
    size: int


class StepTrace(NamedTuple):
    """A simulated step leaves out its parameters and the optimizer, which the planner adds. A recorded one is whole."""

    changes: Sequence[MemoryEvent]
    saved: Mapping[LayerPath, int]  # the activations that the forward pass leaves, by the layer that made them
    parameters: Sequence[Parameter] = ()
    optimizer: str = ""  # the class of a recorded one
    processes: int = 1
    shard: Shard = "ddp"
    batch_axis: int | None = 0  # of the inputs; None if it cannot be told


# Runs the step without weights, at the batch size that was counted unless another is given. Raises ModelError.
Simulate = Callable[[Recipe, int | None], StepTrace]


@lru_cache(4096)
def block_in(path: LayerPath) -> LayerPath:
    """The outermost numbered layer on the path, such as `model.layers.7`; no path if there is none."""
    return next((path[: depth + 1] for depth, level in enumerate(path) if _NUMBERED.fullmatch(level)), ())


def blocks_among(layers: Iterable[LayerPath]) -> set[LayerPath]:
    """What is checkpointed and sharded as one: the outermost numbered layers that have layers inside.

    Keras gives the first of a series no number. One with most of the layers, as `mobilenetv2_1.00_224` or the encoder
    in `Sequential(encoder, head)`, only wraps the model.
    """
    paths = set(layers)
    blocks = {block for path in paths if (block := block_in(path)) and block != path}
    stems = {(*block[:-1], _NUMBER.sub("", block[-1])) for block in blocks}
    firsts = stems & {path[:depth] for path in paths for depth in range(len(path))}
    blocks |= firsts - {block[:depth] for block in blocks for depth in range(len(block))}
    inside: defaultdict[LayerPath, list[LayerPath]] = defaultdict(list)
    for path in paths:
        if (block := block_of(path, blocks)) and 1 in (len(block), len(blocks)):
            inside[block].append(path[len(block) :])
    inner = {block: {block + part for part in blocks_among(own)} for block, own in inside.items()}
    if len(blocks) == 1 and not (only := next(iter(blocks)))[-1].isdigit():
        return inner[only] or {block for block in blocks if block[-1].endswith("_0")}
    stacks = [block for block, parts in inner.items() if len(parts) > 1]
    is_wrapper = len(stacks) == 1 and 2 * len(inside[stacks[0]]) > len(paths)
    return blocks - {stacks[0]} | inner[stacks[0]] if is_wrapper else blocks


def block_of(path: LayerPath, blocks: Container[LayerPath]) -> LayerPath:
    """The outermost of the blocks that the layer lies in; no path if there is none."""
    return next((path[:depth] for depth in range(1, len(path) + 1) if path[:depth] in blocks), ())
