"""The backward ops of pools, resampling and padding."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from onnxflops_converters.pytorch.internals import native_schema
from onnxflops_converters.pytorch.recording.events import Event, Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, numpy_type, translates


def _in_ranks(names: str, ranks: str) -> str:
    return " ".join(name.format(rank) + "_backward" for name in names.split() for rank in ranks)


def _rank(event: Event) -> int:
    return next(rank for rank in (1, 2, 3) if f"{rank}d" in event.name)


@translates(_in_ranks("max_pool{}d_with_indices adaptive_max_pool{}d fractional_max_pool{}d", "23"))
def to_maxima(g: Emitter, gradient: Symbol, x: Symbol, *args: Any) -> str:
    planes = prod(x.shape[: -_rank(g.event)])
    places, updates = (g.reshape(symbol, (planes, gradient.size // planes)) for symbol in (args[-1], gradient))
    zeros = g.filled((planes, x.size // planes), 0, x.dtype)
    return g.reshape(g("ScatterElements", zeros, places, updates, axis=1, reduction="add"), x.shape)


class _Taps(NamedTuple):
    """The nonzero entries of a linear map along one axis."""

    targets: NDArray[Any]
    sources: NDArray[Any]
    weights: NDArray[Any]


@translates(_in_ranks("avg_pool{}d _adaptive_avg_pool{}d", "23"))
@translates(_in_ranks("upsample_nearest{}d _upsample_nearest_exact{}d replication_pad{}d reflection_pad{}d", "123"))
@translates(_in_ranks("upsample_bilinear{}d upsample_bicubic{}d _upsample_bilinear{}d_aa _upsample_bicubic{}d_aa", "2"))
@translates("upsample_linear1d_backward upsample_trilinear3d_backward _upsample_lanczos2d_aa_backward")
def along_each_axis(g: Emitter, gradient: Symbol, *_: Any, **__: Any) -> str:
    """These are linear, and work on each axis apart, so PyTorch's own kernel can say which element goes where."""
    rank, dtype = _rank(g.event), gradient.dtype
    result, shape = g.name(gradient), list(gradient.shape)
    everything = float(_on_planes(g.event, torch.ones(1, 1, *shape[-rank:], dtype=torch.float64, device="cpu")).sum())
    scale = everything ** (1 - rank)  # each axis's weights were added up over the other axes
    for axis in range(-rank, 0):
        targets, sources, weights = _taps(g.event, axis)
        scale *= (largest := weights.max())
        along = (-1, *[1] * (-axis - 1))
        result, shape[axis] = g("Gather", result, g.array(sources), axis=axis), len(sources)
        if not np.allclose(weights, largest):
            result = g("Mul", result, g.array((weights / largest).astype(numpy_type(dtype)).reshape(along)))
        places, shape[axis] = g("Expand", g.array(targets.reshape(along)), shape), g.out.shape[axis]
        if not np.array_equal(targets, np.arange(shape[axis])):
            reduction = "add" if len(set(targets)) < len(targets) else "none"
            result = g("ScatterElements", g.filled(shape, 0, dtype), places, result, axis=axis, reduction=reduction)
    return result if np.isclose(scale, 1) else g("Mul", result, g.constant(float(scale), dtype))


def _on_planes(event: Event, planes: Any) -> Any:
    """The event's op on other gradients, each of one channel."""
    rank = _rank(event)
    assert event.results[0] is not None
    shape = (len(planes), 1, *event.results[0].shape[-rank:])
    args = [
        planes.new_empty(shape) if isinstance(value, Symbol) else shape if argument.name == "input_size" else value
        for argument, value in zip(native_schema(event.func).arguments[1:], event.args[1:], strict=False)
    ]
    return event.func.overloadpacket(planes, *args)


def _taps(event: Event, axis: int) -> _Taps:
    """Sends every n-th element through at once: as 1 for the weights, and as its own index for where they are from."""
    rank = _rank(event)
    sizes = event.args[0].shape[-rank:]
    indices = torch.arange(sizes[axis], dtype=torch.float64, device="cpu")

    def through(lines: Any) -> Any:
        planes = lines.reshape(len(lines), 1, *[1] * (rank + axis), -1, *[1] * (-axis - 1))
        results = _on_planes(event, planes.expand(-1, 1, *sizes).contiguous()).movedim(axis, 1)
        return results.flatten(2).sum(2)

    period, check = 1, indices.sin()
    while True:  # until no two that are sent together meet
        combs = (indices % period == indices[:period, None]).double()
        weights = through(combs).T
        targets, comb = (weights.abs() > 1e-9 * weights.abs().max()).nonzero().T
        weights = weights[targets, comb]
        sources = (through(combs * indices).T[targets, comb] / weights).round().long().clamp(0, len(indices) - 1)
        wanted = through(check[None])[0]
        found = torch.zeros_like(wanted).index_add(0, targets, weights * check[sources])
        if period >= len(indices) or torch.allclose(found, wanted, atol=1e-7 * float(weights.abs().max())):
            return _Taps(targets.numpy(), sources.numpy(), weights.numpy())
        period *= 2
