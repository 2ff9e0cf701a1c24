"""The backward ops that hold products. PyTorch has no decomposition for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, decomposition, translates
from onnxflops_converters.pytorch.translation.products import (
    attention_weights,
    for_each_head,
    grouped_product,
    per_axis,
)


@translates("convolution_backward")
def convolution_gradients(
    g: Emitter, gradient: Symbol, x: Symbol, weight: Symbol, _bias_sizes: Any, stride: Sequence[int],
    padding: Sequence[int], dilation: Sequence[int], transposed: bool, _output_padding: Any, groups: int,
    wanted: Sequence[bool],
) -> list[str | None]:  # fmt: skip
    """Each of the two has the MACs of the forward pass."""
    rank = x.ndim - 2
    strides, pads, dilations = (per_axis(sizes, rank) for sizes in (stride, padding, dilation))
    # A kernel slides over the image, and stops at each element of the other.
    image, stops = (gradient, x) if transposed else (x, gradient)
    axes = zip(image.shape[2:], stops.shape[2:], weight.shape[2:], strides, pads, dilations, strict=True)
    # How far the last window reaches past the image; below zero, it stops short.
    after = [(count - 1) * step + (kernel - 1) * gap + 1 - size - pad for size, count, kernel, step, pad, gap in axes]
    sides = [*pads, *(max(side, 0) for side in after)]
    results: list[str | None] = [None] * 3
    if wanted[0] and transposed:
        reached = _cropped(g, image, after)
        results[0] = g("Conv", reached, weight, group=groups, strides=strides, pads=sides, dilations=dilations)
    elif wanted[0]:
        spread = g("ConvTranspose", gradient, weight, group=groups, strides=strides, pads=sides, dilations=dilations)
        short = [0] * (rank + 4) + [max(-side, 0) for side in after]
        results[0] = g("Pad", spread, short) if any(short) else spread
    if wanted[1]:  # the batch takes the place of the channels, and the stride that of the dilation
        batch, channels = x.shape[0], weight.shape[1]
        sizes = [size + min(side, 0) for size, side in zip(image.shape[2:], after, strict=True)]
        grouped = g.reshape(_cropped(g, image, after), (batch, groups, channels, *sizes))
        data = g.reshape(g.transpose(grouped, [2, 1, 0, *range(3, rank + 3)]), (channels, groups * batch, *sizes))
        swap = [1, 0, *range(2, rank + 2)]
        product = g(
            "Conv", data, g.transpose(stops, swap), group=groups, strides=dilations, pads=sides, dilations=strides
        )
        results[1] = g.transpose(product, swap)
    if wanted[2]:
        results[2] = g("ReduceSum", gradient, [0, *range(2, rank + 2)], keepdims=0)
    return results


def _cropped(g: Emitter, image: Symbol, after: Sequence[int]) -> str:
    if min(after) >= 0:
        return g.name(image)
    ends = [size + min(side, 0) for size, side in zip(image.shape[2:], after, strict=True)]
    return g("Slice", image, [0] * len(ends), ends, range(2, image.ndim))


_KERNELS = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")


@translates(" ".join(f"_scaled_dot_product_{name}_backward" for name in (*_KERNELS, "fused_attention_overrideable")))
def attention_gradients(
    g: Emitter, gradient: Symbol, query: Symbol, key: Symbol, value: Symbol, *_: Any, **__: Any
) -> list[str | None]:
    """Five products: a fused kernel does not keep the scores, and computes them again."""
    given, dtype, rank = g.arguments, query.dtype, query.ndim
    mask, scale, rate = given.get("attn_mask") or given.get("attn_bias"), given.get("scale"), given["dropout_p"]
    weights = attention_weights(g, query, key, mask, given.get("is_causal", False), scale)
    kept, of_weights = weights, g("MatMul", gradient, g.matrix_transpose(for_each_head(g, value, query), rank))
    if rate:
        dropping = g.constant(rate, torch.float32), g.constant(True, torch.bool)
        kept, of_weights = (g("Dropout", name, *dropping) for name in (kept, of_weights))
    of_scores = g("Mul", weights, g("Sub", of_weights, g("ReduceSum", g("Mul", gradient, given["out"]), [-1])))
    factor = g.constant(query.shape[-1] ** -0.5 if scale is None else scale, dtype)

    def by_group(name: str, like: Symbol) -> str:
        *batch, heads, length, width = like.shape
        if heads == query.shape[-3]:
            return name
        return g("ReduceSum", g.reshape(name, (*batch, heads, -1, length, width)), [-3], keepdims=0)

    return [
        g("Mul", g("MatMul", of_scores, for_each_head(g, key, query)), factor),
        by_group(g("Mul", g("MatMul", g.matrix_transpose(of_scores, rank), query), factor), key),
        by_group(g("MatMul", g.matrix_transpose(kept, rank), gradient), value),
        of_scores,  # that of the mask, for the kernels that give it
    ]


@translates("_grouped_mm.default")
def grouped_product_or_gradient(
    g: Emitter, x: Symbol, y: Symbol, offs: Symbol | None = None, *args: Any, **options: Any
) -> str:
    """Groups along the contracted axis give the gradient of the experts' weights."""
    if offs is None or (x.ndim, y.ndim) != (2, 2):
        return grouped_product(g, x, y, offs, *args, **options)
    return g.cast(g.function("RoutedMatMulWeightGradient", x, y, offs), x.dtype, g.out.dtype)


@decomposition("_cdist_backward")
def distance_gradient(gradient: Any, x: Any, y: Any, p: float, distances: Any) -> Any:
    """One MAC for each pair and feature, as in the forward pass."""
    if p == 0 or p == math.inf:
        raise UnsupportedError
    slopes = x.unsqueeze(-2) - y.unsqueeze(-3)
    if p != 2:
        slopes = slopes.sign() if p == 1 else slopes.sign() * slopes.abs() ** (p - 1)
    if p != 1:
        gradient = torch.where(distances == 0, 0.0, gradient / (distances if p == 2 else distances ** (p - 1)))
    return (gradient.unsqueeze(-2) @ slopes).squeeze(-2)
