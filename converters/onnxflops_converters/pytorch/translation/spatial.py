"""Pools and resampling."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch

from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, translates
from onnxflops_converters.pytorch.translation.products import per_axis


def _batched(g: Emitter, x: Symbol, rank: int) -> tuple[str, tuple[int, ...]]:
    shape = x.shape if x.ndim == rank + 2 else (1, *x.shape)
    return g.reshape(x, shape), shape


def _unbatched(g: Emitter, result: str, rank: int) -> str:
    return result if g.out.ndim == rank + 2 else g.reshape(result, g.out.shape)


def _rank(g: Emitter) -> int:
    return next(rank for rank in (1, 2, 3) if f"{rank}d" in g.event.name)


def _window(
    rank: int, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], ceil_mode: bool
) -> dict[str, Any]:
    return {
        "kernel_shape": per_axis(kernel, rank),
        "strides": per_axis(stride or kernel, rank),
        "pads": 2 * per_axis(padding, rank),
        "ceil_mode": int(ceil_mode),
    }


@translates("max_pool2d_with_indices max_pool3d_with_indices max_pool2d max_pool1d")
def max_pool(
    g: Emitter,
    x: Symbol,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> list[str]:
    rank = _rank(g)
    data, shape = _batched(g, x, rank)
    count = 1 + (len(g.event.results) > 1 and g.wants(1))
    result, *places = g.several(
        count, "MaxPool", data, dilations=per_axis(dilation, rank), **_window(rank, kernel, stride, padding, ceil_mode)
    )
    # PyTorch counts the places within each channel, and ONNX within the whole tensor.
    places = [g("Mod", name, g.constant(prod(shape[2:]), torch.int64)) for name in places]
    return [_unbatched(g, name, rank) for name in (result, *places)]


@translates("avg_pool2d avg_pool3d")
def average_pool(
    g: Emitter,
    x: Symbol,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> str:
    rank = _rank(g)
    (data, shape), window = _batched(g, x, rank), _window(rank, kernel, stride, padding, ceil_mode)
    if divisor:  # the mean of whole windows, scaled; those that overhang are padded to the full size
        sides = zip(
            shape[2:], g.out.shape[-rank:], window["kernel_shape"], window["strides"], window["pads"], strict=False
        )
        after = [max((outputs - 1) * step + size - length - pad, 0) for length, outputs, size, step, pad in sides]
        window |= {"pads": [*window["pads"][:rank], *after], "ceil_mode": 0}
    result = g("AveragePool", data, count_include_pad=int(count_include_pad or bool(divisor)), **window)
    scaled = g("Mul", result, g.constant(prod(window["kernel_shape"]) / divisor, x.dtype)) if divisor else result
    return _unbatched(g, scaled, rank)


@translates("_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_pool(g: Emitter, x: Symbol, sizes: Sequence[int]) -> list[str]:
    rank, is_max = _rank(g), "max" in g.event.name
    data, shape = _batched(g, x, rank)
    windows = [
        [range(index * length // count, -(-(index + 1) * length // count)) for index in range(count)]
        for length, count in zip(shape[2:], g.out.shape[-rank:], strict=True)
    ]
    places = None
    if is_max and g.wants(1):
        counted = g.arange(0, prod(shape[2:]))
        places = g("Expand", g.reshape(counted, shape[2:]), shape)
    results = _pooled(g, "MaxPool" if is_max else "AveragePool", [data, places] if places else [data], windows, [])
    return [_unbatched(g, name, rank) for name in results]


def _pooled(
    g: Emitter, op_type: str, tensors: list[str], windows: list[list[range]], settled: list[tuple[int, int]]
) -> list[str]:
    """Axis by axis, windows of one length are laid side by side. `settled` has the earlier axes' length and stride.

    A second tensor holds each element's place, and is read at the maxima.
    """
    if not windows:
        kernel, strides = zip(*settled, strict=True)
        result, *chosen = g.several(len(tensors), op_type, tensors[0], kernel_shape=kernel, strides=strides)
        return [result, *(g("Gather", g.reshape(tensors[1], (-1,)), name) for name in chosen)]
    own, axis = windows[0], 2 + len(settled)
    steps = {later.start - earlier.start for earlier, later in itertools.pairwise(own)} or {len(own[0])}
    lengths = sorted({len(window) for window in own})
    if len(lengths) == len(steps) == 1 and 0 not in steps:
        return _pooled(g, op_type, tensors, windows[1:], [*settled, (lengths[0], steps.pop())])
    parts = []
    for length in lengths:
        elements = [element for window in own if len(window) == length for element in window]
        gathered = [g("Gather", tensor, elements, axis=axis) for tensor in tensors]
        parts.append(_pooled(g, op_type, gathered, windows[1:], [*settled, (length, length)]))
    order = np.argsort(np.argsort([len(window) for window in own], kind="stable")).tolist()
    return [g("Gather", g("Concat", *names, axis=axis), order, axis=axis) for names in zip(*parts, strict=True)]


_RESIZES = {
    **{f"upsample_nearest{rank}d": ("nearest", "asymmetric", "floor") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": ("nearest", "half_pixel", "round_prefer_ceil") for rank in (1, 2, 3)},
    **{f"upsample_{name}": ("linear", "half_pixel", None) for name in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": ("cubic", "half_pixel", None),
    "_upsample_bilinear2d_aa": ("linear", "half_pixel", None),
    "_upsample_bicubic2d_aa": ("cubic", "half_pixel", None),
}


@translates(" ".join(f"{name}.default" for name in _RESIZES))
def resize(g: Emitter, x: Symbol, sizes: Sequence[int], *options: Any) -> str:
    mode, coordinates, rounding = _RESIZES[g.event.name]
    aligned, scales = (False, options) if mode == "nearest" else (options[0], options[1:])
    # A given scale places the samples, even where the size is rounded.
    pairs = list(zip(x.shape[2:], sizes, scales, strict=False))
    by_scale = (
        not aligned
        and len(pairs) == len(sizes)
        and all(s and int(np.float32(old) * np.float32(s)) == new for old, new, s in pairs)
    )
    if by_scale and mode == "linear" and "_aa" not in g.event.name:  # this kernel copies an axis that keeps its size
        scales = tuple(1.0 if old == new else scale for old, new, scale in pairs)
    target = [g.constant((1.0, 1.0, *scales), torch.float32)] if by_scale else [None, g.name(g.out.shape)]
    antialiasing = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5} if "_aa" in g.event.name else {}
    return g(
        "Resize",
        x,
        None,
        *target,
        mode=mode,
        coordinate_transformation_mode="align_corners" if aligned else coordinates,
        nearest_mode=rounding,
        **antialiasing,
    )


@translates("grid_sampler_2d grid_sampler_3d")
def grid_sample(g: Emitter, x: Symbol, grid: Symbol, mode: int, padding: int, aligned: bool) -> str:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return g("GridSample", x, grid, mode=modes[mode], padding_mode=paddings[padding], align_corners=int(aligned))
