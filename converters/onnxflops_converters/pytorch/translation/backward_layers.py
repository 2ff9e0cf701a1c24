"""Backward ops that PyTorch does not spell, or spells with more work than its kernels do."""

from __future__ import annotations

from typing import Any

import torch

from onnxflops_converters.pytorch.translation.emitter import spells


@spells("hardshrink_backward softshrink_backward")
def shrink_gradient(gradient: Any, x: Any, limit: float) -> Any:
    return torch.where(x.abs() > limit, gradient, 0.0)


@spells("_weight_norm_interface_backward")
def weight_norm_gradients(gradient: Any, direction: Any, length: Any, norms: Any, dim: int) -> Any:
    others = [axis for axis in range(direction.ndim) if axis != dim]
    of_length = (gradient * direction).sum(others, keepdim=True) / norms
    return (gradient - direction * (of_length / norms)) * (length / norms), of_length


@spells("masked_scatter_backward")
def scattered_gradient(gradient: Any, mask: Any, sizes: list[int]) -> Any:
    """The source's elements were taken in order. What the mask leaves out goes to a spare last place."""
    mask, count = mask.expand(gradient.shape).flatten(), torch.Size(sizes).numel()
    places = torch.where(mask, mask.cumsum(0) - 1, count)
    return gradient.new_zeros(count + 1).scatter(0, places, gradient.flatten())[:count]
