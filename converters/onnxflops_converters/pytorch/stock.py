"""Whether blocks that were alike in one run are so in another, as in training mode or at a longer context."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from onnxflops_converters.pytorch.internals import forward_hooks
from onnxflops_ir.origin import LayerPath

_LIBRARIES = ("peft.", "torch.", "transformers.")


def is_stock(model: Any) -> bool:
    """Whether all its code is that of libraries whose blocks differ only by their settings."""
    code = (x for part in model.modules() for x in (type(part), getattr(part, "forward", None), *forward_hooks(part)))
    return all(str(getattr(x, "__module__", "")).startswith(_LIBRARIES) for x in code)


def number_of(block: LayerPath) -> int:
    return int(block[-1].rpartition("_")[2])


def settings_of(model: Any, block: LayerPath) -> tuple[Hashable, ...]:
    """The classes, scalar attributes and weights' shapes of a numbered block's layers, without its own number."""
    settings: list[Any] = []
    number = number_of(block)
    for part in model.get_submodule(".".join(block)).modules():
        scalars = ((key, x) for key, x in vars(part).items() if isinstance(x, int | float | str | None))
        settings += [type(part), *(weight.shape for weight in part.parameters(recurse=False))]
        settings += [(key, x) for key, x in scalars if not (x == number and "layer" in key)]
    return tuple(settings)
