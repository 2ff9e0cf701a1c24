"""The random number generators that a model's Python code may draw from."""

from __future__ import annotations

import pickle
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np
import torch

from onnxflops_converters.common.snapshot import attributes_of
from onnxflops_converters.pytorch.isolation import own_attributes
from onnxflops_converters.pytorch.recording.tape import Tape

DRAWN = "a draw of Python's or NumPy's random numbers"
_IN_PYTHON = (random.Random, np.random.RandomState, np.random.Generator)
_GLOBAL = (random, np.random)


def generators_of(module: Any) -> list[Any]:
    """Those among its attributes, theirs, and the variables that its functions can see."""
    parts = list(module.modules())
    held = [value for part in parts for value in own_attributes(part).values()]
    forwards = {vars(base).get("forward") for kind in set(map(type, parts)) for base in kind.__mro__}
    functions = [
        x for x in (*held, *forwards) if type(x) is FunctionType and not str(x.__module__).startswith("torch.")
    ]
    scopes = {id(function.__globals__): function.__globals__ for function in functions}
    held += [value for helper in held for value in attributes_of(helper).values() if not callable(helper)]
    held += [value for scope in scopes.values() for value in list(scope.values())]
    held += [cell.cell_contents for function in functions for cell in function.__closure__ or () if _is_set(cell)]
    kinds = (*_IN_PYTHON, torch.Generator)
    return list({id(x): x for x in held if issubclass(type(x), kinds) and type(x) is not random.SystemRandom}.values())


def _is_set(cell: Any) -> bool:
    return bool(cell != type(cell)())


@contextmanager
def draws_noted(tape: Tape, own: Iterable[Any] = ()) -> Iterator[None]:
    """What runs may follow from a draw in Python, which no op shows. The model's `own` generators are put back."""
    before = [(generator, _state(generator)) for generator in (*_GLOBAL, *own)]
    try:
        yield
    finally:
        for generator, state in before:
            if not isinstance(generator, torch.Generator) and pickle.dumps(state) != pickle.dumps(_state(generator)):
                tape.reads.measured_at, tape.reads.only_routing = tape.reads.measured_at or DRAWN, False
        for generator, state in before[len(_GLOBAL) :]:
            _put_back(generator, state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _put_back(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def measured_note(measured_at: str, sample: str) -> list[str]:
    if measured_at == DRAWN:
        return ["The code draws random numbers in Python, which may decide what runs, so the count holds for this run."]
    return (
        [f"What runs depends on the data, first at {measured_at}, so the count holds for {sample}."]
        if measured_at
        else []
    )
