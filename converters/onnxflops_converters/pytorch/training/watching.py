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

    shape: Any
    dtype: Any

    def __call__(self) -> Any:
        return torch.empty(self.shape, dtype=self.dtype, device="meta")


_PLAIN = (_Blank, bool, int, float, str, type(None))  # walking through a tree would take longer


class SeenCall(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    trains: bool
    autocast: Any  # its type, if it was on

    def form_and_sizes(self) -> tuple[Hashable, tuple[int, ...]]:
        """Calls of one form differ only in their sizes, among which are the integers that they pass."""
        form: list[Any] = [self.trains, self.autocast]
        sizes: list[int] = []
        for place, value in (*enumerate(self.args), *self.kwargs.items()):
            for name, leaf in [("", value)] if type(value) in _PLAIN or _is_dense(value) else leaves(value):
                if isinstance(leaf, _Blank | torch.Tensor):
                    form.append((place, name, leaf.dtype, len(shape := leaf.shape)))
                    sizes += shape
                else:
                    form.append((place, name, leaf if isinstance(leaf, bool | str) else type(leaf)))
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
            holders = (part._parameters for part in model.modules() if any(True for _ in part.parameters(False)))
            self._first_weights: dict[str, Any] = next(holders, {})  # a move may replace the tensors in it
            self.handle = model.register_forward_pre_hook(self, with_kwargs=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model, such as a moving average, is not watched."""
        return Watcher, ()

    def __call__(self, module: Any, args: Any, kwargs: Any) -> None:
        if self._model is None or (not torch.compiler.is_compiling() and current_graph_task() != -1):
            return  # a checkpoint may call the model again in the backward pass
        kept = [_without_floats(x) for x in args], {name: _without_floats(x) for name, x in kwargs.items()}
        self._calls = _Link((*kept, torch.is_grad_enabled(), _autocast_type()), self._calls)

    @property
    def device(self) -> Any:
        for weight in self._first_weights.values():
            if weight is not None:
                return weight.device
        return torch.device("cpu")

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
        args, kwargs = rebuilt((call.args, call.kwargs), lambda _, leaf: _example(leaf))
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


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_nested


def _without_floats(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _Blank(value.shape, value.dtype) if value.is_floating_point() and _is_dense(value) else value
    return value if type(value) in _PLAIN else tree_map_only(torch.Tensor, _without_floats, value)


def _example(leaf: Any) -> Any:
    if torch.is_tensor(leaf):
        return _Blank(leaf.shape, leaf.dtype)() if leaf.is_floating_point() else leaf.cpu()
    return leaf() if isinstance(leaf, _Blank) else leaf


def _autocast_type() -> Any:
    for device in ("cuda", "mps", "xpu", "cpu"):
        if torch.is_autocast_enabled(device):
            return torch.get_autocast_dtype(device)
    return None
