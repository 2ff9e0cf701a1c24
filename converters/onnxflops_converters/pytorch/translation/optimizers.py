"""The ops of foreach and fused optimizers. The recorder has split them, so each list has one tensor at most."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxflops_converters.pytorch.translation.emitter import decomposition


def _on_one_tensor(plain: Callable[..., Any]) -> Callable[..., Any]:
    def decomposed(*args: Any, **options: Any) -> Any:
        return plain(*(value[0] if isinstance(value, list) else value for value in args), **options)

    return decomposed


def _with_factor(combine: Callable[..., Any]) -> Callable[..., Any]:
    def decomposed(x: Any, y: Any, z: Any, value: Any = 1) -> Any:
        term = combine(y, z)
        return x + (term * value if torch.is_tensor(value) or value != 1 else term)

    return decomposed


_UNLIKE_THEIR_NAMESAKES: dict[str, Callable[..., Any]] = {
    "addcdiv": _with_factor(torch.div),
    "addcmul": _with_factor(torch.mul),
    "copy": torch.ops.aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": torch.linalg.vector_norm,
    "powsum": lambda x, order=2, dtype=None: (x.abs() ** order).sum(dtype=dtype),
    "zero": torch.zeros_like,
}
for _name in dir(torch):
    if _name.startswith("_foreach_") and not _name.endswith("_"):
        _own = _name.removeprefix("_foreach_")
        if _plain := _UNLIKE_THEIR_NAMESAKES.get(_own, getattr(torch, _own, None)):
            decomposition(_name)(_on_one_tensor(_plain))


def _prepared(gradients: list[Any], options: dict[str, Any]) -> tuple[Any, Any]:
    """The gradient as it is stored again, and as it is followed. A step that an overflow skips counts all the same."""
    stored = gradients[0] if options.get("grad_scale") is None else gradients[0] / options["grad_scale"]
    return stored, -stored if options["maximize"] else stored


def _with_decay(gradient: Any, weight: Any, options: dict[str, Any]) -> Any:
    return gradient + weight * options["weight_decay"] if options["weight_decay"] else gradient


@decomposition("_fused_sgd")
def sgd(weights: list[Any], gradients: list[Any], velocities: list[Any], **options: Any) -> Any:
    stored, gradient = _prepared(gradients, options)
    step = gradient = _with_decay(gradient, weights[0], options)
    if velocities and not options["is_first_step"]:
        step = torch.add(velocities[0] * options["momentum"], gradient, alpha=1 - options["dampening"])
    change = gradient + step * options["momentum"] if options["nesterov"] else step
    return weights[0] - change * options["lr"], stored, *([step] if velocities else [])


@decomposition("_fused_adam")
def adam(
    weights: list[Any], gradients: list[Any], means: list[Any], squares: list[Any], peaks: list[Any], steps: list[Any],
    *, beta1: float, beta2: float, **options: Any,
) -> Any:  # fmt: skip
    stored, gradient = _prepared(gradients, options)
    gradient = _with_decay(gradient, weights[0], options)
    mean = means[0].lerp(gradient, 1 - beta1)
    square = (squares[0] * beta2).addcmul(gradient, gradient, value=1 - beta2)
    peaks = [peak.maximum(square) for peak in peaks]
    deviation = (peaks[0] if peaks else square).sqrt() / (1 - beta2 ** steps[0]).sqrt() + options["eps"]
    return weights[0] - mean / deviation * (options["lr"] / (1 - beta1 ** steps[0])), stored, mean, square, *peaks


@decomposition("_fused_adamw")
def adam_with_decoupled_decay(weights: list[Any], *state: Any, weight_decay: float, **options: Any) -> Any:
    decayed = weights[0] * (1 - options["lr"] * weight_decay) if weight_decay else weights[0]
    return adam([decayed], *state, weight_decay=0, **options)


@decomposition("_fused_adagrad")
def adagrad(weights: list[Any], gradients: list[Any], sums: list[Any], steps: list[Any], **options: Any) -> Any:
    stored, gradient = _prepared(gradients, options)
    gradient = _with_decay(gradient, weights[0], options)
    total = sums[0] + gradient * gradient
    rate = options["lr"] / (1 + (steps[0] - 1) * options["lr_decay"])
    return weights[0] - gradient / (total.sqrt() + options["eps"]) * rate, stored, total, steps[0]


@decomposition("_amp_foreach_non_finite_check_and_unscale")
def unscale(gradients: list[Any], overflowed: Any, inverse_scale: Any) -> Any:
    finite = (gradients[0].abs() < torch.inf).all()
    return gradients[0] * inverse_scale.reshape(()), torch.where(finite, overflowed, 1.0)


@decomposition("_amp_update_scale")
def next_scale(scale: Any, streak: Any, overflowed: Any, growth: float, backoff: float, interval: int) -> Any:
    failed, grows = overflowed != 0, streak + 1 == interval
    factor = torch.where(failed, backoff, torch.where(grows, growth, 1.0))
    return scale * factor, torch.where(failed | grows, 0, streak + 1)
