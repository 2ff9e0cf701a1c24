"""Note the sizes that a model is called with, and repeat such a call without weights."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from onnxflops_converters.pytorch.arguments import positional_names
from onnxflops_converters.pytorch.internals import (
    base_of,
    current_graph_task,
    hooks_saved_tensors,
    is_functorch_wrapped,
    multiplies_in_tf32,
    tree_leaves,
    tree_map,
    writes_to,
)
from onnxflops_converters.pytorch.isolation import borrowed
from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.recording.sharding import reshard
from onnxflops_converters.pytorch.tensors import dtype_name, leaves, rebuilt
from onnxflops_converters.pytorch.training.weightless import drop_hooks, drop_weights
from onnxflops_ir.errors import ModelError

_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


@dataclass(frozen=True)
class _Blank:
    """Stands for a float tensor, which is not kept alive. Masks and indices are, since Python may read them."""

    shape: Any
    dtype: Any
    requires_grad: bool = False

    def __call__(self) -> Any:
        return torch.empty(self.shape, dtype=self.dtype, device="meta")


_PLAIN = (_Blank, bool, int, float, str, type(None))  # walking through a tree would take longer


class SeenCall(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    trains: bool
    autocast: Any  # its type, if it was on
    trained: list[bool]  # for each weight, since a loop may freeze some between its calls
    adapts: bool  # false under peft's `disable_adapter`

    def form_and_sizes(self) -> tuple[Hashable, tuple[float, ...]]:
        """Calls of one form differ only in their sizes, and in the numbers that they pass, which come as floats."""
        form: list[Any] = [self.trains, self.autocast, self.adapts, *self.trained]
        sizes: list[float] = []
        for place, value in (*enumerate(self.args), *self.kwargs.items()):
            for name, leaf in [("", value)] if type(value) in _PLAIN or _is_dense(value) else leaves(value):
                if isinstance(leaf, _Blank | torch.Tensor):
                    form.append((place, name, leaf.dtype, leaf.requires_grad, len(shape := leaf.shape)))
                    sizes += shape
                elif type(leaf) in (int, float) and math.isfinite(leaf):
                    form.append((place, name))
                    sizes.append(float(leaf))
                else:
                    form.append((place, name, leaf if isinstance(leaf, bool | str) else type(leaf)))
        return tuple(form), tuple(sizes)


class Weightless(NamedTuple):
    """A call on the meta device."""

    model: Any
    examples: Any
    product_types: list[str]  # the last is that of its products, once it has run
    added_flops: int


class Watcher:
    """Hooks around the forward pass. torch.compile can trace them, and guards on nothing that they change."""

    def __init__(self, model: Any = None) -> None:
        self._model = model
        self._calls: Any = _Link(None, None)  # a chain, since a list would be guarded by its length
        self._late: list[SeenCall] = []
        self.is_transformed = self.has_second_derivative = False
        if model is not None:
            if not isinstance(model, torch.nn.Module):
                raise ModelError(f"A Meter watches a torch.nn.Module, not a {type(model).__name__}. Give the model.")
            self._holders = _holders_in(model)
            self._adapters, self._writes = _adapters_in(model)[:1], self._writes_so_far()
            self.handles = (
                model.register_forward_pre_hook(self, with_kwargs=True),
                model.register_forward_hook(self.await_backward),
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model, such as a moving average, is not watched."""
        return Watcher, ()

    def __call__(self, module: Any, args: Any, kwargs: Any) -> None:
        in_backward = not torch.compiler.is_compiling() and current_graph_task() != -1
        if self._model is None or (in_backward and (hooks_saved_tensors() or not torch.is_grad_enabled())):
            return  # a checkpoint calls the model again in the backward pass
        kept = [_without_floats(x) for x in args], {name: _without_floats(x) for name, x in kwargs.items()}
        adapts = not (self._adapters and self._adapters[0].disable_adapters)
        call = (*kept, torch.is_grad_enabled(), _autocast_type(), self._trained(), adapts)
        if in_backward:  # of a reentrant checkpoint, whose first call had no gradients
            self._late.append(SeenCall(*call))
        else:
            self._calls = _Link(call, self._calls)

    def await_backward(self, module: Any, args: Any, outputs: Any) -> None:
        """A loop may drop a result. Where that cannot be seen, as in compiled code, a backward pass is assumed."""
        if torch.compiler.is_compiling() or current_graph_task() != -1 or (link := self._calls).call is None:
            return
        results = [x for x in tree_leaves(outputs) if type(x) not in _PLAIN and not _is_cache(x)]
        for output in results if all(map(torch.is_tensor, results)) else ():
            self.is_transformed |= is_functorch_wrapped(output)
            for tensor in (output, base_of(output)):  # a write to a view takes the view's own node out of the graph
                if tensor is not None and tensor.grad_fn is not None:
                    link.awaits_backward = True
                    tensor.grad_fn.register_prehook(partial(self._note_backward, link))

    def _note_backward(self, link: _Link, gradients: Any) -> None:
        self.has_second_derivative |= torch.is_grad_enabled()
        is_with_its_call = link.awaits_backward and link.earlier is not None
        if link.backward_pass != current_graph_task() and not is_with_its_call:
            self._late.append(SeenCall(*link.call))
        link.awaits_backward, link.backward_pass = False, current_graph_task()

    def _trained(self) -> list[bool]:
        return [x.requires_grad for held in self._holders for x in held.values() if x is not None]

    @property
    def device(self) -> Any:
        weights = (x for held in self._holders for x in held.values() if x is not None)
        return next((weight.device for weight in weights), torch.device("cpu"))

    def take(self) -> tuple[list[SeenCall], list[SeenCall]]:
        """The calls since the last time, and one for each further backward pass that has run since."""
        links, link, self._calls = [], self._calls, _Link(None, None)
        while link.call is not None:
            links.append(link)
            link.earlier, link = None, link.earlier
        late, self._late = self._late, []
        writes, self._writes = self._writes, self._writes_so_far()
        # The weights moved although no gradient passed the outputs, so the loss was taken from inside the model.
        is_assumed = writes != self._writes and not late and all(x.backward_pass == -1 for x in links)
        for link in links if is_assumed else ():
            link.awaits_backward = False
        calls = ((SeenCall(*link.call), link.awaits_backward) for link in reversed(links))
        return [call._replace(trains=False) if waits else call for call, waits in calls], late

    def _writes_so_far(self) -> int:
        return sum(writes_to(x) for held in self._holders for x in held.values() if x is not None and x.requires_grad)

    @contextmanager
    def weightless(self, call: SeenCall, *, keeps_mode: bool) -> Iterator[Weightless]:
        """With `keeps_mode`, the model's own code takes the branches of training mode, such as an auxiliary head."""
        model, self._holders = self._model, _holders_in(self._model)  # it may have got new layers
        while isinstance(model, _WRAPPERS) or hasattr(model, "_orig_mod"):
            model = model.module if isinstance(model, _WRAPPERS) else model._orig_mod
        reshard(model)  # FSDP leaves its root gathered after a pass without gradients
        args, kwargs = rebuilt((call.args, call.kwargs), lambda _, leaf: _example(leaf))
        weights = [weight for weight in model.parameters() if weight.is_floating_point()]
        own = max(weights, key=torch.numel).dtype if weights else torch.float32
        types = ["tfloat32" if own is torch.float32 and multiplies_in_tf32() else dtype_name(own)]
        types += [dtype_name(call.autocast)] if call.autocast else []

        def note_autocast(*_: Any) -> None:  # accelerate turns it on inside the model's forward
            types.extend(dtype_name(dtype) for dtype in [_autocast_type()] if dtype)

        training = [x for x in model.modules() if x.training and not type(x).__module__.startswith("torch.nn.")]

        def restore_mode(*_: Any) -> None:
            for part in training:
                part.training = True

        with borrowed(model, Callers(None), widen=False):
            drop_hooks(model, lambda origin: origin.startswith("torch.nn.utils"))  # those compute weights
            drop_weights(model)
            for layer in _adapters_in(model) if self._adapters else ():
                if layer.disable_adapters == call.adapts:
                    layer.enable_adapters(call.adapts)
            blanks = [x for held in _holders_in(model) for x in held.values() if x is not None]
            for blank, is_trained in zip(blanks, call.trained, strict=True) if len(blanks) == len(call.trained) else ():
                blank.requires_grad_(is_trained)
            for part in model.modules():
                if vars(part).get("gradient_checkpointing") is True:
                    part.gradient_checkpointing = False
            for part in model.children():
                part.register_forward_pre_hook(note_autocast)
            if keeps_mode:
                model.register_forward_pre_hook(restore_mode)
            named = dict(zip(positional_names(model), args, strict=False)) | kwargs
            yield Weightless(model, named if kwargs else tuple(args), types, _pass_gradients_back(model, call))


def _holders_in(model: Any) -> list[Any]:
    """The mappings that hold its weights. They are quicker to read than `parameters()`, and outlast a move."""
    return [part._parameters for part in model.modules() if next(part.parameters(recurse=False), None) is not None]


def _adapters_in(model: Any) -> list[Any]:
    return [part for part in model.modules() if isinstance(getattr(type(part), "disable_adapters", None), property)]


def _pass_gradients_back(model: Any, call: SeenCall) -> int:
    """Add a trained scalar to each input that needs a gradient. Returns the FLOPs that this adds to a count."""

    def by_name(args: Any, kwargs: Any) -> dict[Any, Any]:
        return dict(zip(positional_names(model), args, strict=False), **kwargs)

    def shifted(_: Any, args: Any, kwargs: Any) -> Any:
        given = rebuilt(by_name(args, kwargs), lambda name, x: x + model.input_shift if name in needing else x)
        return tuple(given.values())[: len(args)], {name: given[name] for name in kwargs}

    inputs = leaves(by_name(call.args, call.kwargs)) if call.trains else ()
    needing = {name: math.prod(x.shape) for name, x in inputs if isinstance(x, _Blank) and x.requires_grad}
    if needing:
        model.input_shift = torch.nn.Parameter(torch.empty((), device="meta"))
        model.register_forward_pre_hook(shifted, with_kwargs=True)
    return sum(2 * size - 1 for size in needing.values())  # the additions, and the sum of their gradients


class _Link:
    def __init__(self, call: Any, earlier: Any) -> None:
        self.call, self.earlier = call, earlier
        self.awaits_backward, self.backward_pass = False, -1


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_nested


def _without_floats(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        is_blanked = value.is_floating_point() and _is_dense(value)
        return _Blank(value.shape, value.dtype, value.requires_grad) if is_blanked else value
    return value if type(value) in _PLAIN else tree_map(_as_it_is_now, value)


def _as_it_is_now(leaf: Any) -> Any:
    """The call fills a cache that it is given, and counts up its length in place."""
    if _is_cache(leaf) and not torch.compiler.is_compiling():
        return rebuilt(leaf, lambda _, x: _without_floats(x if x.ndim else x.clone()) if torch.is_tensor(x) else x)
    return _without_floats(leaf) if isinstance(leaf, torch.Tensor) else leaf


def _is_cache(value: Any) -> bool:
    return hasattr(type(value), "get_seq_length")


def _example(leaf: Any) -> Any:
    if torch.is_tensor(leaf):
        return _Blank(leaf.shape, leaf.dtype)() if leaf.is_floating_point() else leaf.cpu()
    return leaf() if isinstance(leaf, _Blank) else leaf


def _autocast_type() -> Any:
    for device in ("cuda", "mps", "xpu", "cpu"):
        if torch.is_autocast_enabled(device):
            return torch.get_autocast_dtype(device)
    return None
