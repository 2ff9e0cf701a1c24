"""Use the caller's module without leaving a trace in it."""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from operator import is_not
from types import SimpleNamespace
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.recording.nested import attention_forward
from onnxflops_converters.pytorch.tensors import widened
from onnxflops_converters.pytorch.torchscript import scripted_forward

_CONTAINERS = (list, dict, set, OrderedDict, defaultdict, deque)
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_MOST_ITEMS = 4096  # a larger container holds data, such as a vocabulary


@contextmanager
def borrowed(module: Any, callers: Callers, *, widen: bool, training: bool) -> Iterator[None]:
    """Evaluation mode, with whatever forward assigns undone. With `widen`, bfloat16 weights are float32 copies."""
    states, scripted, inner = [], set[Any](), dict[int, tuple[Any, Any]]()
    try:
        for part in module.modules():
            state = vars(part)
            states.append((state, dict(state)))
            if isinstance(part, torch.jit.ScriptModule):
                if part not in scripted and part._c._has_method("forward"):
                    scripted.update(part.modules())
                    state["forward"] = scripted_forward(part, callers, widen=widen)
                continue
            _note_contents([x for name, x in state.items() if name not in _OF_EVERY_MODULE], inner, in_objects=True)
            state.update({name: value.copy() for name, value in state.items() if type(value) in _CONTAINERS})
            if isinstance(part, torch.nn.DataParallel):  # its replicas would run in other threads, unseen
                state["device_ids"] = state["device_ids"][:1]
            # Not eval(), which a module may override to change its weights. Hugging Face checkpoints only in training.
            state["training"] = training and state.get("gradient_checkpointing") is True
            if isinstance(part, torch.nn.MultiheadAttention):
                state["forward"] = attention_forward(part)
            for held in (state, part._parameters, part._buffers) if widen else ():
                held.update({name: widened(x) for name, x in held.items() if torch.is_tensor(x)})
        yield
    finally:
        for state, before in states:
            state.clear()
            state.update(before)
        for container, before in inner.values():
            if len(container) != len(before) or any(map(is_not, _items(container), _items(before))):
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(before)


def _note_contents(values: Iterable[Any], noted: dict[int, tuple[Any, Any]], *, in_objects: bool) -> None:
    """A model keeps caches in nested containers and in helper objects. What those refer to is no longer its own."""
    for value in values:
        if type(value) is tuple:
            _note_contents(value, noted, in_objects=in_objects)
        elif type(value) in _CONTAINERS:
            if id(value) not in noted and len(value) <= _MOST_ITEMS:
                noted[id(value)] = value, (before := value.copy())
                _note_contents(_items(before), noted, in_objects=in_objects)
        elif in_objects and _is_helper(value.__class__):
            _note_contents([getattr(value, "__dict__", None)], noted, in_objects=False)


def _items(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


@lru_cache(256)
def _is_helper(kind: type) -> bool:
    """Not one of Python's own, such as a logger or a queue, which other threads use."""
    is_pythons = kind.__module__.partition(".")[0] in sys.stdlib_module_names and kind is not SimpleNamespace
    return not is_pythons and not issubclass(kind, torch.nn.Module | torch.Tensor)
