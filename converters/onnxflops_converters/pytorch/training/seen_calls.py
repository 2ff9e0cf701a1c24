"""A call of a model as the meter keeps it: its sizes and its settings, without its activations."""

from __future__ import annotations

import math
import sys
import traceback
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from onnxflops_converters.pytorch.internals import tree_map
from onnxflops_converters.pytorch.recording.memory import has_storage
from onnxflops_converters.pytorch.tensors import leaves, rebuilt

_CALL = torch.nn.Module.__call__.__code__
_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


@dataclass(frozen=True)
class Blank:
    """Stands for a float tensor, which is not kept alive. Masks and indices are, since Python may read them."""

    shape: Any
    dtype: Any
    requires_grad: bool = False

    def __call__(self) -> Any:
        return torch.empty(self.shape, dtype=self.dtype, device="meta")


PLAIN = (Blank, bool, int, float, str, type(None))  # walking through a tree would take longer


class SeenCall(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    trains: bool
    autocast: Any  # its type, if it was on
    trained: list[bool]  # for each weight, since a loop may freeze some between its calls
    adapts: bool  # false under peft's `disable_adapter`
    layers: list[tuple[Any, int]] | None  # as `note_layer` lists them; None where they cannot be seen

    def form_and_sizes(self) -> tuple[Hashable, tuple[float, ...]]:
        """Calls of one form differ only in their sizes, and in the numbers that they pass, which come as floats."""
        form: list[Any] = [self.trains, self.autocast, self.adapts, *self.trained]
        form.append(frozenset(layer for layer, _ in self.layers or ()))
        sizes: list[float] = [len(self.layers or ())]
        for place, value in (*enumerate(self.args), *self.kwargs.items()):
            for name, leaf in [("", value)] if type(value) in PLAIN or _is_dense(value) else leaves(value):
                if isinstance(leaf, Blank | torch.Tensor):
                    form.append((place, name, leaf.dtype, leaf.requires_grad, len(shape := leaf.shape)))
                    sizes += shape
                elif type(leaf) in (int, float) and math.isfinite(leaf):
                    form.append((place, name))
                    sizes.append(float(leaf))
                else:
                    form.append((place, name, leaf if isinstance(leaf, bool | str) else type(leaf)))
        return tuple(form), tuple(sizes)


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and has_storage(value)


def without_floats(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        is_blanked = value.is_floating_point() and has_storage(value)
        return Blank(value.shape, value.dtype, value.requires_grad) if is_blanked else value
    return value if type(value) in PLAIN else tree_map(_as_it_is_now, value)


def _as_it_is_now(leaf: Any) -> Any:
    """The call fills a cache that it is given, and counts up its length in place."""
    if is_cache(leaf) and not torch.compiler.is_compiling():
        return rebuilt(leaf, lambda _, x: without_floats(x if x.ndim else x.clone()) if torch.is_tensor(x) else x)
    return without_floats(leaf) if isinstance(leaf, torch.Tensor) else leaf


def is_cache(value: Any) -> bool:
    return hasattr(type(value), "get_seq_length")


def is_inner_call(module: Any) -> bool:
    """In a hook: whether the module is being called from its own forward pass."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is _CALL)
    return sum(frame.f_locals.get("self") is module for frame in frames) > 1


def layers_in(model: Any) -> set[Any]:
    """The submodules that have weights. An encoder layer is one, since its fast path calls none of its parts."""
    fused = {part for part in model.modules() if isinstance(part, torch.nn.TransformerEncoderLayer)}
    inner = {x for part in fused for x in part.modules()}
    return ({part for part in model.modules() if len(part._parameters)} - inner | fused) - {unwrapped(model)}


def note_layer(layers: list[tuple[Any, int]], layer: Any, args: Any) -> None:
    """A forward pre-hook that lists each layer that runs, with the size of its input."""
    if not torch.compiler.is_compiling():
        layers.append((layer, args[0].numel() if args and isinstance(args[0], torch.Tensor) else 0))


def unwrapped(model: Any) -> Any:
    while isinstance(model, _WRAPPERS) or hasattr(model, "_orig_mod"):
        model = model.module if isinstance(model, _WRAPPERS) else model._orig_mod
    return model


def autocast_type() -> Any:
    for device in ("cuda", "mps", "xpu", "cpu"):
        if torch.is_autocast_enabled(device):
            return torch.get_autocast_dtype(device)
    return None


def holders_in(model: Any) -> list[Any]:
    """The mappings that hold its weights. They are quicker to read than `parameters()`, and outlast a move."""
    return [part._parameters for part in model.modules() if next(part.parameters(recurse=False), None) is not None]


def weights_in(holders: list[Any]) -> list[Any]:
    return [x for held in holders for x in held.values() if x is not None]


def adapters_in(model: Any) -> list[Any]:
    return [part for part in model.modules() if isinstance(getattr(type(part), "disable_adapters", None), property)]
