"""The options of a training step, checked."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, get_args

from onnxflops._api.syntax import parse_percentage, parse_size
from onnxflops._count.memory.precision import checked_type
from onnxflops_ir.errors import ModelError
from onnxflops_ir.training import Optimizer, Precision, Recipe, Shard

_CHOICES = {"optimizer": Optimizer, "precision": Precision, "shard": Shard}
_OF_TRAINING = (*_CHOICES, "checkpointing", "lora", "train_tokens", "mfu")
_PRECISIONS: dict[str | None, Precision] = {
    **dict.fromkeys(("bf16", "bfloat16"), "bf16-true"),
    **dict.fromkeys(("fp32", "f32", "float32"), "32-true"),
}
_MOST_RANK = 2**14


def read_recipe(given: Mapping[str, Any]) -> Recipe:
    if not given.get("training"):
        if name := next((name for name in _OF_TRAINING if given.get(name) not in (None, False)), None):
            raise ModelError(f"--{name.replace('_', '-')} describes a training step. Add --training, or leave it out.")
        return Recipe()
    for name, choices in _CHOICES.items():
        if given.get(name) not in (None, *get_args(choices)):
            raise ModelError(f"--{name} does not know {given[name]!r}. Give one of: {', '.join(get_args(choices))}.")
    if (rank := given.get("lora")) is not None and not (isinstance(rank, Integral) and 0 < int(rank) <= _MOST_RANK):
        raise ModelError(f"--lora takes the adapters' rank, from 1 to {_MOST_RANK:,}, not {rank!r}.")
    if given.get("shard") not in (None, "ddp") and (given.get("gpus") or 1) == 1:
        raise ModelError("--shard splits a step over several devices. Add --gpus N, or leave it out.")
    weight_type = checked_type(given.get("weight_type"), "--weight-type")
    return Recipe(
        given.get("optimizer") or "adamw",
        given.get("precision") or _PRECISIONS.get(weight_type),
        bool(given.get("checkpointing")),
        None if rank is None else int(rank),
        given.get("shard") or "ddp",
        weight_type,
    )


def read_train_tokens(given: float | str | None) -> int | None:
    tokens = parse_size(given) if isinstance(given, str) else given
    if tokens is not None and not (isinstance(tokens, Real) and 1 <= tokens < 1e21):
        raise ModelError(f"--train-tokens takes a number of tokens, such as 1T, not {given!r}.")
    return tokens and int(tokens)


def read_mfu(given: float | str | None) -> float | None:
    """`40%`, `40` and `0.4` are the same."""
    if given is None:
        return None
    share = 100 * float(parse_percentage(given)) if isinstance(given, str) else given
    if not (isinstance(share, Real) and 0 < share <= 100):
        raise ModelError(f"--mfu takes a share of the device's peak, such as 40%, not {given!r}.")
    return share / 100 if share > 1 or "%" in str(given) else float(share)
