"""The tree of modules and functions that a run calls, as the tools that price by class see it."""

from __future__ import annotations

import copy
import dis
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from types import CodeType, FrameType
from typing import Any

import torch
from torch.nn import functional
from torch.nn.modules import module as hooks

from onnxflops_converters.pytorch.internals import (
    current_graph_task,
    forget_forward_hook,
    no_dispatch_modes,
    no_function_modes,
)
from onnxflops_converters.pytorch.recording.abstract import is_abstract
from onnxflops_converters.pytorch.recording.events import Event
from onnxflops_ir.calls import Call

_NAMESPACES = {"F": functional, "torch": torch, "Tensor": torch.Tensor}
# The frames between the caller of one of torch's Python functions and a mode.
_DISPATCHING = ("handle_torch_function", "fn")
_MOST_ITEMS = 16  # of a list or a dict among the arguments


@dataclass(eq=False)
class _Open:
    start: int
    module: Any = None
    facts: dict[str, Any] = field(default_factory=dict)  # fields of its Call
    inner: list[_Open] = field(default_factory=list)
    end: int = -1


class CallLog:
    def __init__(self, events: Sequence[Event]) -> None:
        """`events` is the tape's own list, which grows."""
        self._events = events
        self._stack = [_Open(0)]
        self._thread = threading.get_ident()
        self._modules: dict[int, dict[str, Any]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Global hooks, since a hook on a module would change which of PyTorch's fast paths it takes."""
        with (
            hooks.register_module_forward_pre_hook(self._enter),
            hooks.register_module_forward_hook(self._leave, with_kwargs=True) as handle,
        ):
            try:
                yield
            finally:
                forget_forward_hook(handle)

    def _is_forward(self) -> bool:
        return threading.get_ident() == self._thread and current_graph_task() == -1

    def _enter(self, module: Any, args: Any) -> None:
        if self._is_forward():
            self._open(module)

    def _leave(self, module: Any, args: Any, kwargs: Any, result: Any) -> None:
        call = next((call for call in reversed(self._stack) if call.module is module), None)
        if call is not None and self._is_forward():
            self._close(call, args, kwargs, result)
            with no_dispatch_modes(), no_function_modes():
                if id(module) not in self._modules:
                    self._modules[id(module)] = _facts_of(module)
            call.facts |= self._modules[id(module)]

    def function(self, func: Any, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        """Called from a mode's `__torch_function__`."""
        if len(self._stack) == 1 or (name := _name_of(func)) is None or not self._is_forward():
            return run()
        caller = _caller(sys._getframe(2))
        call = self._open(None)
        call.facts = {"names": (name,), "looked_up": _lookups(func, caller)}
        result = run()
        self._close(call, args, kwargs, result)
        return result

    def _open(self, module: Any) -> _Open:
        call = _Open(len(self._events), module)
        self._stack[-1].inner.append(call)
        self._stack.append(call)
        return call

    def _close(self, call: _Open, args: Any, kwargs: Any, result: Any) -> None:
        """Inner calls that are still open have raised."""
        del self._stack[self._stack.index(call) :]
        call.end = len(self._events)
        with no_function_modes():
            keywords = {name: _described(value) for name, value in kwargs.items()}
            call.facts |= {"args": [*map(_described, args)], "keywords": keywords, "result": _described(result)}

    def between(self, start: int, end: int) -> CallLog:
        """With only the calls that begin among these events."""
        part = copy.copy(self)
        part._stack = [_Open(start, inner=[call for call in self._stack[0].inner if start <= call.start < end])]
        return part

    def outermost(self, roots: Sequence[Any]) -> tuple[Call, ...]:
        places = [_places(root) for root in roots]

        def finished(calls: Sequence[_Open], places: Counter[int]) -> Iterator[Call]:
            for call in calls:
                inner = tuple(finished(call.inner, places))
                if call.end < 0:
                    yield from inner
                elif call.module is not None or call.end > call.start:
                    sources = frozenset(x.source.name for x in self._events[call.start : call.end] if x.func)
                    yield Call(**call.facts, places=places[id(call.module)], sources=sources, inner=inner)

        return tuple(
            found
            for call in self._stack[0].inner
            for found in finished([call], next((x for x in places if id(call.module) in x), Counter()))
        )


def _places(root: Any) -> Counter[int]:
    places = Counter([] if isinstance(root, torch.jit.ScriptModule) else [id(root)])  # which takes no hooks
    for child in root.children():
        places.update(_places(child))
    return places


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return None if value.is_nested else tuple(value.shape)
    if isinstance(value, list | tuple):
        return [*map(_described, value[:_MOST_ITEMS])]
    if isinstance(value, Mapping):
        return {str(name): _described(item) for name, item in list(value.items())[-_MOST_ITEMS:]}
    return value if type(value) in (bool, int, float, str) else None


def _facts_of(module: Any) -> dict[str, Any]:
    attributes = {name: x for name, x in vars(module).items() if name[:1] != "_"}
    own = {name: x for name, x in module._parameters.items() if x is not None and not torch.nn.parameter.is_lazy(x)}
    unpruned = {
        name.removesuffix("_mask"): None if is_abstract(mask) else int(mask.sum())
        for name, mask in module._buffers.items()
        if name.endswith("_mask") and name.removesuffix("_mask") + "_orig" in own
    }
    return {
        "names": tuple(map(_class_name, type(module).__mro__)),
        "settings": {name: _described(value) for name, value in (attributes | own).items()},
        "parameters": {name: x.numel() for name, x in own.items() if name.removesuffix("_orig") not in unpruned}
        | unpruned,
        "is_leaf": next(module.children(), None) is None,
        "is_frozen": not any(x.requires_grad for x in module.parameters()),
    }


def _class_name(kind: type) -> str:
    return f"{'nn' if getattr(torch.nn, kind.__name__, None) is kind else kind.__module__}.{kind.__name__}"


@lru_cache(4096)
def _name_of(func: Any) -> str | None:
    name = getattr(func, "__name__", "")
    return next((f"{short}.{name}" for short, space in _NAMESPACES.items() if getattr(space, name, None) is func), None)


def _caller(frame: FrameType) -> FrameType:
    if frame.f_code.co_name == _DISPATCHING[0] and frame.f_back and frame.f_back.f_back:
        frame = frame.f_back.f_back
        if frame.f_code.co_name == _DISPATCHING[1] and frame.f_globals["__name__"] == "torch._jit_internal":
            return frame.f_back or frame
    return frame


def _lookups(func: Any, caller: FrameType) -> int | None:
    """How many names in torch's namespaces the call went through."""
    if not _has_columns(caller.f_code):
        return None
    callee = _callee(caller.f_code, caller.f_lasti)
    is_inside = caller.f_globals.get("__name__") == functional.__name__
    if callee is None or (callee.opname == "LOAD_GLOBAL" and not is_inside):
        return 0
    if callee.argval != func.__name__.removesuffix("_with_indices"):
        return 0
    return 2 if is_inside and caller.f_code.co_name == "upsample" else 1  # an old name for `interpolate`


@cache
def _has_columns(code: CodeType) -> bool:
    return any(column is not None for _, _, column, _ in code.co_positions())


@cache
def _callee(code: CodeType, offset: int) -> dis.Instruction | None:
    """The instruction that loads the name which is called there. None for an operator, a variable or `self.name`."""
    *earlier, call = (item for item in dis.get_instructions(code) if item.offset <= offset)
    if "CALL" not in call.opname or call.positions is None:
        return None
    for before, item in reversed(list(zip([call, *earlier], earlier, strict=False))):
        # The callee's expression is the last to begin where the call's does.
        begins = item.positions and (item.positions.lineno, item.positions.col_offset)
        if item.opname.startswith("LOAD_") and begins == (call.positions.lineno, call.positions.col_offset):
            if item.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                return None if before.argval == "self" else item
            if item.opname != "LOAD_CONST":
                return item if item.opname == "LOAD_GLOBAL" else None
    return None
