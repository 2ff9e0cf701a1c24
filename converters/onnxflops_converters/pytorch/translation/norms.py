"""Normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, decomposition, translates


def _or_filled(g: Emitter, weight: Symbol | None, shape: Sequence[int], value: float, dtype: Any) -> str:
    return g.filled(shape, value, dtype) if weight is None else g.typed(weight, dtype)


@translates("native_layer_norm")
def layer_norm(
    g: Emitter, x: Symbol, shape: Sequence[int], weight: Symbol | None, bias: Symbol | None, eps: float
) -> list[str]:
    count = 3 if g.wants(1) or g.wants(2) else 1
    scale, shift = _or_filled(g, weight, shape, 1, x.dtype), bias and g.typed(bias, x.dtype)
    result, *statistics = g.several(count, "LayerNormalization", x, scale, shift, axis=-len(shape), epsilon=float(eps))
    kept = zip(statistics, g.event.results[1:], strict=False)
    return [result, *(g.cast(name, torch.float32, symbol.dtype) for name, symbol in kept if symbol)]


def _takes_statistics(g: Emitter) -> bool:
    return any(g.wants(index) for index in range(1, len(g.event.results)))


@translates("native_batch_norm cudnn_batch_norm miopen_batch_norm _native_batch_norm_legit.default")
def batch_norm(
    g: Emitter, x: Symbol, weight: Symbol | None, bias: Symbol | None, mean: Symbol | None, variance: Symbol | None,
    training: bool, momentum: float, eps: float,
) -> str:  # fmt: skip
    if training and _takes_statistics(g):
        raise UnsupportedError
    given = zip((weight, bias, mean, variance), (1, 0, 0, 1), strict=True)
    inputs = [_or_filled(g, tensor, x.shape[1:2], neutral, x.dtype) for tensor, neutral in given]
    return g.several(
        3 if training else 1, "BatchNormalization", x, *inputs, epsilon=float(eps), training_mode=int(training) or None
    )[0]


@translates("_native_batch_norm_legit_no_training")
def inference_batch_norm(
    g: Emitter, x: Symbol, weight: Any, bias: Any, mean: Symbol, variance: Symbol, momentum: float, eps: float
) -> str:
    return batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps)


def _normalized(x: Any, axes: Sequence[int], eps: float) -> tuple[Any, Any, Any]:
    """With the mean and the inverse deviation, which a backward pass reads."""
    mean = x.mean(axes, keepdim=True)
    centred = x - mean
    inverse = ((centred * centred).mean(axes, keepdim=True) + eps).rsqrt()
    return centred * inverse, mean, inverse


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    channels = (-1, *[1] * (x.ndim - 2))
    x = x if weight is None else x * weight.reshape(channels)
    return x if bias is None else x + bias.reshape(channels)


@decomposition("_batch_norm_with_update")
def updating_batch_norm(x: Any, weight: Any, bias: Any, *statistics: Any) -> Any:
    return batch_norm_with_statistics(x, weight, bias, None, None, True, *statistics[2:])


@decomposition("native_batch_norm cudnn_batch_norm miopen_batch_norm")
def batch_norm_with_statistics(
    x: Any, weight: Any, bias: Any, _mean: Any, _variance: Any, _training: bool, _momentum: float, eps: float
) -> Any:
    result, mean, inverse = _normalized(x, [0, *range(2, x.ndim)], eps)
    return _affine(result, weight, bias), mean.flatten(), inverse.flatten()


@translates("native_group_norm")
def group_norm(
    g: Emitter,
    x: Symbol,
    weight: Symbol | None,
    bias: Symbol | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> str:
    if _takes_statistics(g):
        raise UnsupportedError
    scale, shift = (
        _or_filled(g, tensor, (channels,), neutral, x.dtype) for tensor, neutral in ((weight, 1), (bias, 0))
    )
    return g("GroupNormalization", x, scale, shift, num_groups=groups, epsilon=float(eps))


@decomposition("native_group_norm")
def group_norm_with_statistics(
    x: Any, weight: Any, bias: Any, batch: int, _channels: int, _area: int, groups: int, eps: float
) -> Any:
    result, mean, inverse = _normalized(x.reshape(batch, groups, -1), [2], eps)
    return _affine(result.reshape(x.shape), weight, bias), mean.squeeze(2), inverse.squeeze(2)


@decomposition("_weight_norm_interface")
def weight_norm(direction: Any, length: Any, dim: int = 0) -> Any:
    others = [axis for axis in range(direction.ndim) if axis != dim]
    norm = torch.linalg.vector_norm(direction, dim=others, keepdim=True) if others else direction.abs()
    return direction * (length / norm), norm
