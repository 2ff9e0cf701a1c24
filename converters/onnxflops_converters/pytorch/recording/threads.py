"""PyTorch's modes belong to one thread. Work that another thread does during a block can only be named."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import (
    TorchDispatchMode,
    dispatch_modes,
    pop_dispatch_mode,
    push_dispatch_mode,
)
from onnxflops_converters.pytorch.recording.callers import class_name, line_of_the_model

_PRODUCTS = ("mm", "mv", "dot", "conv", "linear", "attention", "rnn", "transformer")
_PROFILER_EVENTS = ("call", "return")


class OtherThreads(TorchDispatchMode):  # type: ignore[misc]
    """Sees the products of a thread that starts during the block, and the layers that an older one calls."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.first_work = ""
        self._is_open = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as undo:
            if threading.active_count() > 1:
                undo.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(self._see_layer))
                # A compiled module warns of any global hook.
                warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
                undo.callback(_remove_filter, warnings.filters[0])
            if threading.getprofile() is None:
                threading.setprofile(self._enter_thread)
                undo.callback(threading.setprofile, None)
            self._is_open = True
            undo.callback(setattr, self, "_is_open", False)
            yield

    def _enter_thread(self, frame: FrameType, event: str, argument: Any) -> None:
        push_dispatch_mode(self)
        sys.setprofile(self._leave_thread)

    def _leave_thread(self, frame: FrameType, event: str, argument: Any) -> None:
        """Only the thread itself can take the mode off again, which it does once the block has ended."""
        ends = event == "return" and frame.f_code is threading.Thread.run.__code__
        if (ends or not self._is_open) and event in _PROFILER_EVENTS and dispatch_modes()[-1:] == [self]:
            pop_dispatch_mode(None)
            sys.setprofile(None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.first_work and any(word in func.name() for word in _PRODUCTS):
            self.first_work = f"{func.name()} at {line_of_the_model()}"
        return func(*args, **kwargs or {})

    def _see_layer(self, module: Any, args: Any) -> None:
        """Autograd's threads take the recorder with them, and a thread may have a recording of its own."""
        is_recorded = any(hasattr(mode, "tape") for mode in dispatch_modes())
        if not self.first_work and not is_recorded and next(module.parameters(), None) is not None:
            self.first_work = f"a {class_name(module)} at {line_of_the_model()}"


def _remove_filter(entry: Any) -> None:
    filters: Any = warnings.filters
    if entry in filters:
        filters.remove(entry)
