"""Ops that take functions. They run here as plain Python, so that the ops inside them are recorded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import DispatchKey, generic_scan, math_flex_attention
from onnxflops_ir.errors import ModelError


def _cond(predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, carried: Any, fixed: Any) -> Any:
    while goes_on(*carried, *fixed):
        carried = body(*carried, *fixed)
    return tuple(carried)


def _scan(step: Any, carried: Any, sequences: Any, fixed: Any) -> Any:
    steps = []
    for items in zip(*sequences, strict=True):
        results = step(*carried, *items, *fixed)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return (*carried, *(None if items[0] is None else torch.stack(items) for items in zip(*steps, strict=True)))


IN_PYTHON: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": lambda *args: _scan(*args) if len(args) == 4 else generic_scan(*args),
    "invoke_subgraph": lambda function, _name, *operands: function(*operands),
    "flex_attention": math_flex_attention,
}


def python_form(func: Any) -> Callable[..., Any] | None:
    return IN_PYTHON.get(func.name()) or func.py_kernels.get(DispatchKey.CompositeExplicitAutograd)


def run_higher_order(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if (run := python_form(func)) is None:
        raise ModelError(f"The higher-order op {func.name()} cannot be recorded. Count the function inside it.")
    return run(*args, **kwargs)
