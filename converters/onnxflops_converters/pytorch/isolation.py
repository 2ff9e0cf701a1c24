"""Use the caller's module without leaving a trace in it."""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import filterfalse
from operator import is_not
from types import SimpleNamespace
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.recording.layouts import plain_parts
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_converters.pytorch.recording.sharding import reshard
from onnxflops_converters.pytorch.recording.tape import Tape
from onnxflops_converters.pytorch.tensors import widened
from onnxflops_converters.pytorch.torchscript import scripted_forward

_Module = torch.nn.Module
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_CONTAINERS = (list, dict, set, OrderedDict, defaultdict, deque)
_PADDING_WARNING = "warn_if_padding_and_no_attention_mask"  # for which transformers reads the tokens
_HELPER_DEPTH = 2  # a cache and its layers; what those refer to is no longer the model's own
_MOST_ITEMS = 4096  # a larger container inside another holds data, such as a vocabulary


@contextmanager
def borrowed(module: Any, callers: Callers, *, widen: bool) -> Iterator[None]:
    """Whatever the module assigns meanwhile is undone. With `widen`, bfloat16 weights are float32 copies."""
    states, scripted, inner = [], set[Any](), dict[int, tuple[Any, Any]]()
    try:
        for part in module.modules():
            state = vars(part)
            states.append((state, dict(state)))
            if isinstance(part, torch.jit.ScriptModule):
                if part not in scripted and part._c._has_method("forward"):
                    scripted.update(part.modules())
                    state["forward"] = scripted_forward(part, callers, widen=widen)
                state["train"] = lambda mode=True: None  # the copy that runs is in evaluation mode
                continue
            _note_contents(own_attributes(part).values(), inner, depth=_HELPER_DEPTH)
            for value in state.values():  # its hooks and weights too; a hook's handle refers to the very container
                if type(value) in _CONTAINERS and id(value) not in inner:
                    inner[id(value)] = value, value.copy() if value else ()
            if hasattr(type(part), _PADDING_WARNING):
                state[_PADDING_WARNING] = lambda *_, **__: None
            if isinstance(part, torch.nn.DataParallel):  # its replicas would run in other threads, unseen
                state["device_ids"] = state["device_ids"][:1]
            if isinstance(part, torch.nn.parallel.DistributedDataParallel):  # so that one process can count alone
                state.update(require_forward_param_sync=False, require_backward_grad_sync=False)
            for held in (state, part._parameters, part._buffers) if widen else ():
                held.update({name: widened(x) for name, x in held.items() if torch.is_tensor(x)})
        yield
    finally:
        reshard(module)
        for state, before in states:
            state.clear()
            state.update(before)
        for container, before in inner.values():
            if len(container) != len(before) or (before and any(map(is_not, _items(container), _items(before)))):
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(before)


def own_attributes(module: Any) -> dict[str, Any]:
    """Those that its class or its user gave it, without its parameters, buffers, submodules and hooks."""
    state = vars(module)
    return {name: state[name] for name in filterfalse(_OF_EVERY_MODULE.__contains__, state)}


def set_evaluation_mode(module: Any, recorder: Recorder, *, training: bool) -> None:
    """A model's own `train` may merge weights or fill a cache. That is recorded, so that it is undone afterwards."""
    parts = [part for part in module.modules() if not isinstance(part, torch.jit.ScriptModule)]
    switched, tape = parts, recorder.tape
    if any(type(part).train is not _Module.train or type(part).eval is not _Module.eval for part in parts):
        tape.callers.sets_mode = True
        with suppress(NotImplementedError):  # by a module that torch.export made
            if training:
                module.train()
            module.eval()
            # An adapter that has merged itself into its weight would get no gradient.
            merged = [part for part in parts if training and tape.undo.saved and _has_written_weights(part, tape)]
            for part in merged:
                part.train()
            switched = [inner for part in merged for inner in part.modules()]
            recorder.has_own_gradient |= bool(merged)
        tape.callers.sets_mode = False
    for part in switched:
        vars(part)["training"] = False
    for part in parts if training else ():
        if vars(part).get("gradient_checkpointing") is True:  # Hugging Face checkpoints only in training
            vars(part)["training"] = True


def _has_written_weights(module: Any, tape: Tape) -> bool:
    return any(tape.memory.read(plain_parts(weight)[0]).event for weight in module.parameters(recurse=False))


def _note_contents(values: Iterable[Any], noted: dict[int, tuple[Any, Any]], *, depth: int) -> None:
    """A model keeps caches in nested containers and in helper objects. `depth` is how many of the latter to enter."""
    for value in values:
        if type(value) is tuple:
            _note_contents(value, noted, depth=depth)
        elif type(value) in _CONTAINERS:
            if id(value) not in noted and len(value) <= _MOST_ITEMS:
                noted[id(value)] = value, (before := value.copy())
                _note_contents(_items(before), noted, depth=depth)
        elif depth and _is_helper(value.__class__):
            _note_contents([getattr(value, "__dict__", None)], noted, depth=depth - 1)


def _items(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


@lru_cache(256)
def _is_helper(kind: type) -> bool:
    """Not one of Python's own, such as a logger or a queue, which other threads use, nor FSDP's state."""
    if kind.__module__.startswith("torch.distributed."):
        return False
    is_pythons = kind.__module__.partition(".")[0] in sys.stdlib_module_names and kind is not SimpleNamespace
    return not is_pythons and not issubclass(kind, torch.nn.Module | torch.Tensor)
