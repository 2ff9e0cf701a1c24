"""Note the sizes that a model is called with, and repeat such a call without weights."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from onnxflops_converters.pytorch.arguments import positional_names
from onnxflops_converters.pytorch.internals import current_graph_task, multiplies_in_tf32, tree_map_only
from onnxflops_converters.pytorch.isolation import borrowed
from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.tensors import dtype_name, leaves, rebuilt
from onnxflops_converters.pytorch.training.weightless import drop_hooks, drop_weights
from onnxflops_ir.errors import ModelError

_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


@dataclass(frozen=True)
class _Blank:
    """Stands for a float tensor, which is not kept alive. Masks and indices are, since Python may read them."""

    size: Any
    dtype: Any

    def __call__(self) -> Any:
        return torch.empty(self.size, dtype=self.dtype, device="meta")


class SeenCall(NamedTuple):
    arguments: Any
    trains: bool
    autocast: Any  # its type, if it was on

    def form_and_sizes(self) -> tuple[Hashable, tuple[int, ...]]:
        """Calls of one form differ only in their sizes, among which are the integers that they pass."""
        form: list[Any] = [self.trains, self.autocast]
        sizes: list[int] = []
        for name, leaf in leaves(self.arguments):
            if isinstance(leaf, _Blank) or torch.is_tensor(leaf):
                shape = leaf.size if isinstance(leaf, _Blank) else leaf.shape
                form.append((name, leaf.dtype, len(shape)))
                sizes += shape
            else:
                form.append((name, leaf if isinstance(leaf, bool | str) else type(leaf)))
                sizes += [leaf] if type(leaf) is int else []
        return tuple(form), tuple(sizes)


class Watcher:
    """A forward pre-hook. torch.compile can trace it, and guards on nothing that it changes."""

    def __init__(self, model: Any = None) -> None:
        self._model = model
        self._calls: Any = _Link(None, None)  # a chain, since a list would be guarded by its length
        if model is not None:
            if not isinstance(model, torch.nn.Module):
                raise ModelError(f"A Meter watches a torch.nn.Module, not a {type(model).__name__}. Give the model.")
            self.handle = model.register_forward_pre_hook(self, with_kwargs=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model, such as a moving average, is not watched."""
        return Watcher, ()

    def __call__(self, module: Any, args: Any, kwargs: Any) -> None:
        if self._model is None or (not torch.compiler.is_compiling() and current_graph_task() != -1):
            return  # a checkpoint may call the model again in the backward pass
        arguments = tree_map_only(torch.Tensor, _without_floats, (args, kwargs))
        self._calls = _Link((arguments, torch.is_grad_enabled(), _autocast_type()), self._calls)

    @property
    def device(self) -> Any:
        return next((weight.device for weight in self._model.parameters()), torch.device("cpu"))

    def take(self) -> list[SeenCall]:
        """The calls since the last time."""
        calls, link, self._calls = [], self._calls, _Link(None, None)
        while link.call is not None:
            calls.append(SeenCall(*link.call))
            link = link.earlier
        return calls[::-1]

    @contextmanager
    def weightless(self, call: SeenCall) -> Iterator[tuple[Any, Any, list[str]]]:
        """The model and the call's arguments on the meta device, and a list that gets the type of its products."""
        model = self._model
        while isinstance(model, _WRAPPERS) or hasattr(model, "_orig_mod"):
            model = model.module if isinstance(model, _WRAPPERS) else model._orig_mod
        args, kwargs = rebuilt(call.arguments, lambda _, leaf: _example(leaf))
        weights = [weight for weight in model.parameters() if weight.is_floating_point()]
        own = max(weights, key=torch.numel).dtype if weights else torch.float32
        types = ["tfloat32" if own is torch.float32 and multiplies_in_tf32() else dtype_name(own)]
        types += [dtype_name(call.autocast)] if call.autocast else []

        def note_autocast(*_: Any) -> None:  # accelerate turns it on inside the model's forward
            types.extend(dtype_name(dtype) for dtype in [_autocast_type()] if dtype)

        with borrowed(model, Callers(None), widen=False):
            drop_hooks(model, lambda origin: origin.startswith("torch.nn.utils"))  # those compute weights
            drop_weights(model)
            for part in model.modules():
                if vars(part).get("gradient_checkpointing") is True:
                    part.gradient_checkpointing = False
            for part in model.children():
                part.register_forward_pre_hook(note_autocast)
            named = dict(zip(positional_names(model), args, strict=False)) | kwargs
            yield model, named if kwargs else tuple(args), types


class _Link:
    def __init__(self, call: Any, earlier: Any) -> None:
        self.call, self.earlier = call, earlier


def _without_floats(tensor: Any) -> Any:
    return _Blank(tensor.shape, tensor.dtype) if tensor.is_floating_point() else tensor


def _example(leaf: Any) -> Any:
    if torch.is_tensor(leaf):
        return _Blank(leaf.shape, leaf.dtype)() if leaf.is_floating_point() else leaf.cpu()
    return leaf() if isinstance(leaf, _Blank) else leaf


def _autocast_type() -> Any:
    for device in ("cuda", "mps", "xpu", "cpu"):
        if torch.is_autocast_enabled(device):
            return torch.get_autocast_dtype(device)
    return None
