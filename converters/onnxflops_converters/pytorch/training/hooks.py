"""Let a metered model's hooks run in a count, without effect on the variables that they name."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from onnxflops_converters.pytorch.isolation import borrowed
from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.training.weightless import drop_hooks

_DROPPED_HOOKS = ("torch.distributed", "deepspeed", "wandb", "onnxflops")  # they move weights, or only watch
# A lambda that starts with one of these calls returns its result only for want of a statement.
_STORES = {"__setitem__", "append", "extend", "print", "put", "register_hook", "setattr", "update"}


@contextmanager
def hooks_contained(model: Any, *, runs_all: bool) -> Iterator[list[str]]:
    """A hook that returns nothing most likely logs, and is left out unless `runs_all`.

    One that reads a value ends there, and the result gets its name.
    """
    failed: list[str] = []

    def attempt(hook: Any, *args: Any) -> Any:
        try:
            return hook(*args)
        except Exception:
            failed.append(getattr(hook, "__qualname__", type(hook).__name__))
            return None

    drop_hooks(model, lambda origin: not origin.startswith(_DROPPED_HOOKS))
    with ExitStack() as undo:
        holder = torch.nn.Module()  # whose attributes `borrowed` puts back
        for part in model.modules():
            part._backward_pre_hooks.clear()
            part._backward_hooks.clear()
            for hooks in (part._forward_pre_hooks, part._forward_hooks):
                for key, hook in list(hooks.items()):
                    if runs_all or _may_compute(hook):
                        vars(holder).update({str(id(x)): x for x in _variables_of(hook, undo)})
                        hooks[key] = partial(attempt, hook)
                    else:
                        del hooks[key]
        undo.enter_context(borrowed(holder, Callers(None), widen=False))
        yield failed


def _may_compute(hook: Any) -> bool:
    """Whether it is a library's, as those that make a weight or collect hidden states are, or may return a value."""
    while isinstance(hook, partial):
        hook = hook.func
    function = hook if inspect.isroutine(hook) else type(hook).__call__
    if not hasattr(function, "__code__") or str(function.__module__).startswith(("torch.", "transformers.")):
        return True
    if function.__name__ == "<lambda>" and _STORES.intersection(function.__code__.co_names[:3]):
        return False
    return any(
        step.opname == "RETURN_VALUE"
        and (step.is_jump_target or (before.opname, before.argval) != ("LOAD_CONST", None))
        for before, step in pairwise(dis.get_instructions(function))
    )


def _variables_of(hook: Any, undo: ExitStack) -> list[Any]:
    """The objects that it names. `undo` binds its global and nonlocal variables to them again."""
    if isinstance(hook, partial):
        return [*hook.args, *hook.keywords.values(), *_variables_of(hook.func, undo)]
    if inspect.ismethod(hook):
        return [hook.__self__, *_variables_of(hook.__func__, undo)]
    if not inspect.isfunction(hook) and not inspect.isfunction(hook := type(hook).__call__):
        return []
    named = {name: hook.__globals__[name] for name in hook.__code__.co_names if name in hook.__globals__}
    undo.callback(hook.__globals__.update, named)
    found = [*named.values(), *(hook.__defaults__ or ())]
    for cell in hook.__closure__ or ():
        with suppress(ValueError):  # it is not bound yet
            found.append(cell.cell_contents)
            undo.callback(setattr, cell, "cell_contents", found[-1])
    return found
