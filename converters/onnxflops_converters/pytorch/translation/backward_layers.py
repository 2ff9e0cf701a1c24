"""Backward ops that PyTorch does not decompose, or decomposes into ops that have no translator here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.internals import decomposition_table
from onnxflops_converters.pytorch.translation.emitter import decomposition

_SUM, _MEAN = 0, 1  # the modes of a bag


@decomposition("hardshrink_backward softshrink_backward")
def shrink_gradient(gradient: Any, x: Any, limit: float) -> Any:
    return torch.where(x.abs() > limit, gradient, 0.0)


@decomposition("_weight_norm_interface_backward")
def weight_norm_gradients(gradient: Any, direction: Any, length: Any, norms: Any, dim: int) -> Any:
    others = [axis for axis in range(direction.ndim) if axis != dim]
    of_length = (gradient * direction).sum(others, keepdim=True) / norms
    return (gradient - direction * (of_length / norms)) * (length / norms), of_length


@decomposition("masked_scatter_backward")
def scattered_gradient(gradient: Any, mask: Any, sizes: list[int]) -> Any:
    """The source's elements were taken in order. What the mask leaves out goes to a spare last place."""
    mask, count = mask.expand(gradient.shape).flatten(), torch.Size(sizes).numel()
    places = torch.where(mask, mask.cumsum(0) - 1, count)
    return gradient.new_zeros(count + 1).scatter(0, places, gradient.flatten())[:count]


@decomposition("slice_backward")
def slice_gradient(gradient: Any, sizes: list[int], dim: int, start: int, end: int, step: int) -> Any:
    first = range(sizes[dim])[start:end].start
    if step != 1:
        places = torch.arange(gradient.shape[dim], device=gradient.device) * step + first
        return gradient.new_zeros(sizes).index_copy(dim, places, gradient)
    later_axes = [0, 0] * (len(sizes) - 1 - dim % len(sizes))
    return torch.constant_pad_nd(gradient, [*later_axes, first, sizes[dim] - first - gradient.shape[dim]])


@decomposition("select_backward")
def select_gradient(gradient: Any, sizes: list[int], dim: int, index: int) -> Any:
    return slice_gradient(gradient.unsqueeze(dim), sizes, dim, index % sizes[dim], sizes[dim], 1)


@decomposition("embedding_dense_backward")
def table_gradient(gradient: Any, indices: Any, rows: int, padding: int, by_frequency: bool) -> Any:
    indices, gradient = indices.long().flatten(), gradient.reshape(-1, gradient.shape[-1])
    if by_frequency:
        gradient = gradient / _occurrences(indices, rows, gradient)[indices, None]
    if padding >= 0:
        gradient = torch.where(indices[:, None] == padding, 0.0, gradient)
    return gradient.new_zeros(rows, gradient.shape[1]).index_add(0, indices, gradient)


def _occurrences(indices: Any, count: int, like: Any) -> Any:
    return like.new_zeros(count).index_add(0, indices, like.new_ones(indices.shape))


@decomposition("_embedding_bag_backward")
def bags_gradient(
    gradient: Any, indices: Any, offsets: Any, _bags: Any, _sizes: Any, _maxima: Any, rows: int, by_frequency: bool,
    mode: int, sparse: bool, factors: Any, padding: int = -1,
) -> Any:  # fmt: skip
    if sparse or by_frequency or mode not in (_SUM, _MEAN):
        raise UnsupportedError("only the dense gradients of sums and means are known")
    bags = _occurrences(offsets.long(), len(indices) + 1, indices.long())[:-1].cumsum(0) - 1
    if mode == _MEAN:
        sizes = gradient.new_zeros(len(gradient)).index_add(0, bags, (indices != padding).to(gradient.dtype))
        gradient = gradient / sizes.clamp_min(1)[:, None]
    each = gradient[bags] if factors is None else gradient[bags] * factors[:, None]
    return table_gradient(each, indices, rows, padding, False)


def _derived(forward: Any, differentiable: int, options: int) -> Callable[..., Any]:
    """By autograd, from PyTorch's decomposition of the forward op. Of that, only what the gradient reads is kept."""

    def decomposed(gradient: Any, *args: Any) -> Any:
        with torch.enable_grad():
            inputs = [x.detach().requires_grad_() for x in args[:differentiable]]
            result = decomposition_table()[forward](*inputs, *args[differentiable:][:options])
            result = result[0] if isinstance(result, tuple) else result
        return torch.autograd.grad(result, inputs, gradient.reshape(result.shape), materialize_grads=True)

    return decomposed


decomposition("grid_sampler_2d_backward")(_derived(torch.ops.aten.grid_sampler_2d.default, 2, 3))
decomposition("multi_margin_loss_backward")(_derived(torch.ops.aten.multi_margin_loss.default, 1, 5))
decomposition("multilabel_margin_loss_backward")(_derived(torch.ops.aten.multilabel_margin_loss_forward.default, 1, 2))
