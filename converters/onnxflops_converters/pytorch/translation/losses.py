"""Losses. The negative log likelihood reads and writes one class for each target."""

from __future__ import annotations

from typing import Any

import torch

from onnxflops_converters.pytorch.translation.emitter import decomposition

_NONE, _MEAN = 0, 1  # PyTorch's reductions


@decomposition("mse_loss")
def squared_error(x: Any, target: Any, reduction: int = _MEAN) -> Any:
    """PyTorch's own decomposition subtracts twice."""
    errors = (x - target).square()
    return errors if reduction == _NONE else errors.mean() if reduction == _MEAN else errors.sum()


def _targets(scores: Any, target: Any, weight: Any, ignored: int) -> tuple[int, Any, Any]:
    """The axis of the classes, and with that axis each target's class and weight."""
    axis = min(scores.ndim - 1, 1)
    target = target.long().reshape(*scores.shape[:axis], 1, *scores.shape[axis + 1 :])
    counts = target != ignored
    classes = torch.where(counts, target, 0)
    return axis, classes, counts.to(scores.dtype) if weight is None else torch.where(counts, weight[classes], 0.0)


@decomposition("nll_loss_forward nll_loss2d_forward")
def likelihood(scores: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Any:
    axis, classes, weights = _targets(scores, target, weight, ignored)
    losses, total = torch.where(weights == 0, 0.0, -scores.gather(axis, classes) * weights), weights.sum()
    return losses if reduction == _NONE else losses.sum() / total if reduction == _MEAN else losses.sum(), total


@decomposition("nll_loss_backward nll_loss2d_backward")
def likelihood_gradient(
    gradient: Any, scores: Any, target: Any, weight: Any, reduction: int, ignored: int, total: Any
) -> Any:
    axis, classes, weights = _targets(scores, target, weight, ignored)
    each = (
        gradient.reshape(classes.shape) if reduction == _NONE else gradient / total if reduction == _MEAN else gradient
    )
    return torch.zeros_like(scores).scatter(axis, classes, -each * weights)
