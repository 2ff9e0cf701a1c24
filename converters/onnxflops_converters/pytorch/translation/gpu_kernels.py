"""Kernels that only CUDA, ROCm or MPS has, each as the ops that compute the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.pytorch.translation.emitter import decomposition, decomposition_by_name

_aten = torch.ops.aten
_CONVOLUTIONS = (
    "cudnn_convolution cudnn_convolution_transpose cudnn_convolution_relu cudnn_convolution_add_relu "
    "miopen_convolution miopen_convolution_transpose miopen_convolution_relu miopen_convolution_add_relu "
    "miopen_depthwise_convolution _mps_convolution _mps_convolution_transpose _conv_depthwise2d conv_depthwise3d "
    "_slow_conv2d_forward slow_conv_dilated2d slow_conv_dilated3d slow_conv_transpose2d slow_conv_transpose3d"
)


def _window(name: str, given: dict[str, Any]) -> list[Any]:
    """The arguments that `convolution` takes after its tensors."""
    defaults = {
        "stride": [1],
        "padding": [0],
        "dilation": [1],
        "transposed": "transpose" in name,
        "output_padding": [0],
    }
    groups = given.get("groups", given["self"].shape[1] if "depthwise" in name else 1)
    return [*(given.get(option, default) for option, default in defaults.items()), groups]


@decomposition_by_name(_CONVOLUTIONS)
def convolution(name: str, given: dict[str, Any]) -> Any:
    result = torch.convolution(given["self"], given["weight"], given.get("bias"), *_window(name, given))
    if "z" in given:
        result = result.add(given["z"], alpha=1 if given["alpha"] is None else given["alpha"])
    return result.relu() if "relu" in name else result


@decomposition_by_name("mps_convolution_backward mps_convolution_transpose_backward _slow_conv2d_backward")
def convolution_gradients(name: str, given: dict[str, Any]) -> Any:
    gradient, wanted = given["grad_output"], [*given["output_mask"], False][:3]
    tensors = gradient, given["self"], given["weight"]
    return _aten.convolution_backward(*tensors, [gradient.shape[1]], *_window(name, given), wanted)


@decomposition("linear_backward")
def linear_gradients(x: Any, gradient: Any, weight: Any, _wanted: Sequence[bool]) -> Any:
    """Only the results that the kernel gave are translated."""
    rows = gradient.reshape(-1, len(weight))
    return rows @ weight, rows.T @ x.reshape(len(rows), -1), rows.sum(0)


@decomposition("max_pool2d_backward")
def max_pool_gradient(
    gradient: Any, x: Any, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    """MPS keeps no indices, and finds the maxima again."""
    window = kernel, stride or kernel, padding, dilation, ceil_mode
    return _aten.max_pool2d_with_indices_backward(gradient, x, *window, _aten.max_pool2d_with_indices(x, *window)[1])


@decomposition("cudnn_grid_sampler")
def grid_samples(x: Any, grid: Any) -> Any:
    """It is bilinear, pads with zeros, and aligns the corners."""
    return torch.grid_sampler_2d(x, grid, 0, 0, True)


@decomposition("cudnn_grid_sampler_backward")
def grid_sample_gradients(x: Any, grid: Any, gradient: Any) -> Any:
    return _aten.grid_sampler_2d_backward(gradient, x, grid, 0, 0, True, [True, True])


@decomposition("cudnn_affine_grid_generator")
def affine_grid(theta: Any, *size: int) -> Any:
    return torch.affine_grid_generator(theta, size, True)


@decomposition("cudnn_affine_grid_generator_backward")
def affine_grid_gradient(gradient: Any, batch: int, _channels: int, height: int, width: int) -> Any:
    rows, columns = torch.meshgrid(*(torch.linspace(-1, 1, size) for size in (height, width)), indexing="ij")
    points = torch.stack([columns, rows, torch.ones_like(rows)], -1).flatten(0, 1).to(gradient.dtype)
    return gradient.reshape(batch, -1, 2).mT @ points


@decomposition("_masked_scale")
def masked_scale(x: Any, mask: Any, scale: float) -> Any:
    return x * mask * scale


@decomposition("_masked_softmax")
def masked_softmax(x: Any, mask: Any, dim: int | None = None, mask_type: int | None = None) -> Any:
    """A mask of type 1 has a row of keys for each sequence."""
    mask = mask[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask
    return x.masked_fill(mask, -torch.inf).softmax(-1 if dim is None else dim)


@decomposition("_masked_softmax_backward")
def masked_softmax_gradient(gradient: Any, result: Any, _mask: Any, dim: int | None = None) -> Any:
    return _aten._softmax_backward_data(gradient, result, -1 if dim is None else dim, result.dtype)


# SyncBatchNorm takes its statistics apart from its result, so that processes can pool them in between.


def _others(x: Any) -> list[int]:
    return [0, *range(2, x.ndim)]


def _per_channel(vector: Any, like: Any) -> Any:
    return vector.reshape(-1, *[1] * (like.ndim - 2))


@decomposition("batch_norm_stats")
def own_statistics(x: Any, eps: float) -> Any:
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = x.mean(_others(x))
    centred = x - _per_channel(mean, x)
    return mean, ((centred * centred).mean(_others(x)) + eps).rsqrt()


@decomposition("batch_norm_gather_stats batch_norm_gather_stats_with_counts")
def pooled_statistics(_x: Any, means: Any, inverses: Any, *args: Any) -> Any:
    eps, counts = args[-2:]
    shares = (counts / counts.sum())[:, None].to(means.dtype) if torch.is_tensor(counts) else 1 / len(means)
    mean = (means * shares).sum(0)
    variances = 1 / (inverses * inverses) - eps + (means - mean).square()
    return mean, ((variances * shares).sum(0) + eps).rsqrt()


@decomposition("batch_norm_elemt")
def normalized(x: Any, weight: Any, bias: Any, mean: Any, inverse: Any, _eps: float) -> Any:
    result = (x - _per_channel(mean, x)) * _per_channel(inverse if weight is None else inverse * weight, x)
    return result if bias is None else result + _per_channel(bias, x)


@decomposition("batch_norm_backward_reduce")
def gradient_sums(gradient: Any, x: Any, mean: Any, inverse: Any, *_: Any) -> Any:
    plain, weighted = gradient.sum(_others(x)), (gradient * (x - _per_channel(mean, x))).sum(_others(x))
    return plain, weighted, weighted * inverse, plain


@decomposition("batch_norm_backward_elemt")
def input_gradient(
    gradient: Any, x: Any, mean: Any, inverse: Any, weight: Any, plain: Any, weighted: Any, counts: Any
) -> Any:
    total, scale = counts.sum(), inverse if weight is None else inverse * weight
    slope, shift, mean, scale = (
        _per_channel(y, x) for y in (weighted * inverse * inverse / total, plain / total, mean, scale)
    )
    return (gradient - shift - (x - mean) * slope) * scale
