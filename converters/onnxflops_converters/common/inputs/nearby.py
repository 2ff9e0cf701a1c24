"""Input sizes to try when a model refuses the given ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from onnxflops_ir.network import Input

_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_FARTHEST_STEP = 256


def nearby_sizes(inputs: Sequence[Input]) -> Iterator[list[Input]]:
    """The inputs with their open sizes rounded to the usual strides, halved and doubled, then moved one by one."""

    def rounded(size: int, stride: int, up: bool) -> int:
        return (size + up * (stride - 1)) // stride * stride

    def scaled(size: int, factor: float = 1, step: int = 0) -> int:
        return int(size * factor) + step

    changes = [partial(rounded, stride=stride, up=up) for stride in _STRIDES for up in (False, True)]
    changes += [partial(scaled, factor=factor) for factor in (0.5, 2)]
    changes += [partial(scaled, step=sign * step) for step in range(1, _FARTHEST_STEP) for sign in (-1, 1)]
    tried = {tuple(item.shape for item in inputs)}
    for change in changes:
        candidate = [item.with_open_sizes(change) for item in inputs]
        shapes = tuple(item.shape for item in candidate)
        if shapes not in tried and all(
            new.shape[axis] > 0 or not old.shape[axis]
            for old, new in zip(inputs, candidate, strict=True)
            for axis in old.open_axes
        ):
            tried.add(shapes)
            yield candidate
