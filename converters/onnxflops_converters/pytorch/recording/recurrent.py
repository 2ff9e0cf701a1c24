"""Keep a recurrent layer whole in a run whose backward pass the backend adds, so that it costs the same on any device.

With gradients on, PyTorch runs most of these layers step by step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import below_autograd
from onnxflops_converters.pytorch.recording.abstract import tensors_in

_LAYERS = frozenset(f"aten.{kind}" for kind in ("gru", "lstm", "rnn_relu", "rnn_tanh"))


class NeedsStepsError(Exception):
    """Autograd has reached a layer that ran whole, so the run must be made again with the layer's steps."""


class WholeLayer(torch.autograd.Function):  # type: ignore[misc]
    """Marks the results as needing gradients, and computes nothing."""

    @staticmethod
    def forward(context: Any, count: int, *tensors: Any) -> Any:
        context.mark_dirty(*tensors[:count])
        return tensors[:count]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise NeedsStepsError


def is_padded_layer(op: str, args: Any) -> bool:
    """One on a packed sequence takes its batch sizes second, and always runs step by step."""
    return op in _LAYERS and len(args) > 1 and getattr(args[1], "dtype", None) is not torch.int64


def run_whole(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    with below_autograd():
        results = func(*args, **kwargs)
    return WholeLayer.apply(len(results), *results, *tensors_in(args))
