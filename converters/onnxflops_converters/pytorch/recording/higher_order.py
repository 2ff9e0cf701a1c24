"""Ops that take functions. They run here as plain Python, so that the ops inside them are recorded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxflops_converters.common.errors import ConversionError


def _cond(predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, carried: Any, fixed: Any) -> Any:
    while goes_on(*carried, *fixed):
        carried = body(*carried, *fixed)
    return tuple(carried)


IN_PYTHON: dict[str, Callable[..., Any]] = {"cond": _cond, "while_loop": _while_loop}


def run_higher_order(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    run = IN_PYTHON.get(func.name()) or func.py_kernels.get(torch._C.DispatchKey.CompositeExplicitAutograd)
    if run is None:
        raise ConversionError(f"The higher-order op {func.name()} cannot be recorded. Count the function inside it.")
    return run(*args, **kwargs)
