"""Ops on lists of tensors, as optimizers use them. They run tensor by tensor, so that each part has its own layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import native_schema

_PREFIXES = ("_foreach_", "_amp_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")


def takes_lists(name: str, args: Any) -> bool:
    return name.startswith(_PREFIXES) and _length(args) > 1


def _length(args: Any) -> int:
    return max(len(value) for value in args if isinstance(value, list | tuple))


def one_by_one(func: Any, args: Any, run: Callable[[list[Any]], Any]) -> list[Any] | None:
    """`run` takes the arguments for one tensor. A list that an optimizer does not use is empty."""
    results: list[Any] = []
    for index in range(_length(args)):
        own = [
            value[index : index + 1] if isinstance(value, list | tuple) or _holds_numbers(argument, value) else value
            for argument, value in zip(native_schema(func).arguments, args, strict=False)
        ]
        results += run(own) or []
    return results if native_schema(func).returns else None


def _holds_numbers(argument: Any, value: Any) -> bool:
    return argument.name == "scalars" and isinstance(value, torch.Tensor)
