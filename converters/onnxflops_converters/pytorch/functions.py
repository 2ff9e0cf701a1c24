"""A method or a function is counted as a module whose parts are the modules and parameters that it uses."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import base_of
from onnxflops_converters.pytorch.isolation import borrowed, set_evaluation_mode
from onnxflops_converters.pytorch.recording.callers import class_name
from onnxflops_converters.pytorch.recording.recorder import Recorder

_UNNAMED = "_orig_mod"  # a level that rows leave out, as they do for torch.compile's wrapper


class Function(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        object.__setattr__(self, "forward", function)
        self.parts: list[Any] | None = None  # None until a first run has shown them
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
            self.adopt([owner])

    def adopt(self, parts: Sequence[Any]) -> None:
        inner = {id(x) for part in parts if not torch.is_tensor(part) for x in (*part.children(), *part.parameters())}
        self.parts = [part for part in parts if id(part) not in inner]
        uses: Counter[str] = Counter()
        for part in self.parts:
            uses[name := "parameter" if torch.is_tensor(part) else class_name(part)] += 1
            is_only_module = len(self.parts) == 1 and not torch.is_tensor(part)
            setattr(self, _UNNAMED if is_only_module else f"{name}_{uses[name] - 1}".removesuffix("_0"), part)


@contextmanager
def finding_parts(recorder: Recorder, found: list[Any]) -> Iterator[None]:
    """Each module is borrowed as it is first called."""
    thread, known = threading.get_ident(), set[Any]()

    def borrow(module: Any, args: Any) -> None:
        if threading.get_ident() == thread and module not in known and not isinstance(module, Function):
            known.update(module.modules())
            found.append(module)
            undo.enter_context(borrowed(module, recorder.tape.callers, widen=False))
            set_evaluation_mode(module, recorder, training=False)

    found.clear()
    with ExitStack() as undo, torch.nn.modules.module.register_module_forward_pre_hook(borrow):
        yield
    wholes = (x.tensor if base_of(x.tensor) is None else base_of(x.tensor) for x in recorder.tape.leaves.values())
    found += {id(x): x for x in wholes if isinstance(x, torch.nn.Parameter)}.values()
