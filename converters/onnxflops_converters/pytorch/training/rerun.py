"""Repeat a call that the meter saw, without weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from onnxflops_converters.pytorch.arguments import positional_names
from onnxflops_converters.pytorch.internals import multiplies_in_tf32
from onnxflops_converters.pytorch.isolation import borrowed
from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.recording.sharding import reshard
from onnxflops_converters.pytorch.tensors import dtype_name, leaves, rebuilt
from onnxflops_converters.pytorch.training.hooks import hooks_contained
from onnxflops_converters.pytorch.training.seen_calls import (
    Blank,
    SeenCall,
    adapters_in,
    autocast_type,
    holders_in,
    is_inner_call,
    layers_in,
    note_layer,
    unwrapped,
    weights_in,
)
from onnxflops_converters.pytorch.training.weightless import drop_weights


class Weightless(NamedTuple):
    """A call on the meta device."""

    model: Any
    examples: Any
    product_types: list[str]  # the last is that of its products, once it has run
    added_flops: int
    failed_hooks: list[str]
    layers: list[tuple[Any, int]]


@contextmanager
def without_weights(model: Any, call: SeenCall, *, keeps_mode: bool, runs_every_hook: bool) -> Iterator[Weightless]:
    """With `keeps_mode`, the model's own code takes the branches of training mode, such as an auxiliary head."""
    model = unwrapped(model)
    reshard(model)  # FSDP leaves its root gathered after a pass without gradients
    args, kwargs = rebuilt((call.args, call.kwargs), lambda _, leaf: _example(leaf))
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    own = max(weights, key=torch.numel).dtype if weights else torch.float32
    types = ["tfloat32" if own is torch.float32 and multiplies_in_tf32() else dtype_name(own)]
    types += [dtype_name(call.autocast)] if call.autocast else []

    def note_autocast(*_: Any) -> None:  # accelerate turns it on inside the model's forward
        types.extend(dtype_name(dtype) for dtype in [autocast_type()] if dtype)

    training = [x for x in model.modules() if x.training and not type(x).__module__.startswith("torch.nn.")]

    def restore_mode(*_: Any) -> None:
        for part in training:
            part.training = True

    with borrowed(model, Callers(None), widen=False), hooks_contained(model, runs_all=runs_every_hook) as failed_hooks:
        drop_weights(model)
        for layer in adapters_in(model):
            if layer.disable_adapters == call.adapts:
                layer.enable_adapters(call.adapts)
        blanks = weights_in(holders_in(model))
        for blank, is_trained in zip(blanks, call.trained, strict=True) if len(blanks) == len(call.trained) else ():
            blank.requires_grad_(is_trained)
        for part in model.modules():
            if vars(part).get("gradient_checkpointing") is True:
                part.gradient_checkpointing = False
        for part in model.children():
            part.register_forward_pre_hook(note_autocast)
        if keeps_mode:
            model.register_forward_pre_hook(restore_mode, prepend=True)
        examples = _by_name(model, args, kwargs) if kwargs else tuple(args)
        yield Weightless(model, examples, types, _pass_gradients_back(model, call), failed_hooks, _layers_run(model))


def _layers_run(model: Any) -> list[tuple[Any, int]]:
    """It is filled by the model's last forward pass, and not by a checkpoint's recomputation after that."""
    running: list[tuple[Any, int]] = []
    layers: list[tuple[Any, int]] = []

    def note(layer: Any, args: Any) -> None:
        # A hook that was left out may have captured this tensor in the real step.
        is_stale = any(torch.is_tensor(x) and not x.is_meta and x.requires_grad and not x.is_leaf for x in args)
        note_layer(running, None if is_stale else layer, args)

    def finish(*_: Any) -> None:
        layers[:] = running

    for layer in layers_in(model):
        layer.register_forward_pre_hook(note, prepend=True)
    model.register_forward_pre_hook(lambda *_: None if is_inner_call(model) else running.clear(), prepend=True)
    model.register_forward_hook(finish)
    return layers


def _by_name(model: Any, args: Any, kwargs: Any) -> dict[Any, Any]:
    return dict(zip(positional_names(model), args, strict=False), **kwargs)


def _pass_gradients_back(model: Any, call: SeenCall) -> int:
    """Add a trained scalar to each input that needs a gradient. Returns the FLOPs that this adds to a count."""

    def shifted(_: Any, args: Any, kwargs: Any) -> Any:
        if is_inner_call(model):
            return None
        given = rebuilt(_by_name(model, args, kwargs), lambda name, x: x + model.input_shift if name in needing else x)
        return tuple(given.values())[: len(args)], {name: given[name] for name in kwargs}

    inputs = leaves(_by_name(model, call.args, call.kwargs)) if call.trains else ()
    needing = {name: math.prod(x.shape) for name, x in inputs if isinstance(x, Blank) and x.requires_grad}
    if needing:
        model.input_shift = torch.nn.Parameter(torch.empty((), device="meta"))
        model.register_forward_pre_hook(shifted, with_kwargs=True, prepend=True)
    return sum(2 * size - 1 for size in needing.values())  # the additions, and the sum of their gradients


def _example(leaf: Any) -> Any:
    if torch.is_tensor(leaf):
        return Blank(leaf.shape, leaf.dtype)() if leaf.is_floating_point() else leaf.cpu()
    return leaf() if isinstance(leaf, Blank) else leaf
