"""The bytes of each optimizer, as PyTorch and bitsandbytes run it on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from onnxflops_ir.training import Optimizer, Parameter

_LEAST_8_BIT_ELEMENTS = 4096  # bitsandbytes keeps the state of a smaller tensor in float32
_8_BIT_BLOCK = 256  # elements that share a float32 scale


class OptimizerBytes(NamedTuple):
    state: int
    temporary: int  # the most that its step adds for a moment


def optimizer_bytes(optimizer: Optimizer, trained: Sequence[Parameter]) -> OptimizerBytes:
    sizes = [bytes_of(item) for item in trained]
    match optimizer:
        case "adamw":  # its `foreach` form takes the root of every second moment at once
            return OptimizerBytes(2 * sum(sizes), sum(sizes))
        case "adamw-8bit":
            counts = (prod(item.shape) for item in trained)
            moments = (4 * n if n < _LEAST_8_BIT_ELEMENTS else n + 4 * -(-n // _8_BIT_BLOCK) for n in counts)
            return OptimizerBytes(2 * sum(moments), 0)
        case "adafactor":  # it goes tensor by tensor, and holds one's update while it makes the next
            state = sum(_factored(item.shape) * item.itemsize for item in trained)
            return OptimizerBytes(int(state), max(map(sum, pairwise([0, *sizes])), default=0))
        case "momentum":
            return OptimizerBytes(sum(sizes), 0)
        case "sgd":
            return OptimizerBytes(0, 0)


def bytes_of(parameter: Parameter) -> int:
    return int(prod(parameter.shape) * parameter.itemsize)


def _factored(shape: tuple[int, ...]) -> int:
    """A matrix has a variance for each row and for each column."""
    return prod(shape[:-2]) * sum(shape[-2:]) if shape else 1
