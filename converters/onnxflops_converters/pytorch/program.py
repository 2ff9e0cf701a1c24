"""The one form that modules, exported programs and TorchScript share, and a recorded run of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxflops_converters.pytorch.internals import HigherOrderOperator, OpOverload
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_converters.pytorch.recording.tape import Tape
from onnxflops_converters.pytorch.tensors import storage_key
from onnxflops_ir.network import Input, Repeat
from onnxflops_ir.origin import LayerPath

Tensors = Mapping[str, Any]


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    # Runs the model on the inputs under the recorder, and gives its results by name. `True` asks for float32.
    call: Callable[[Recorder, Tensors, bool], Tensors]
    stored: Tensors  # parameters, buffers and constants; a tied one once
    parameters: Collection[str]
    root: Any = None  # the module, where there is one
    examples: Tensors = field(default_factory=dict)  # the user's own tensors, for those inputs that have one
    built_in: Collection[str] = ()  # inputs that the model takes as Python numbers
    notes: tuple[str, ...] = ()
    bind: Callable[[Tensors], tuple[list[Any], dict[str, Any]]] | None = None  # the root's arguments, from its inputs

    @property
    def tensor_inputs(self) -> list[Input]:
        return [item for item in self.inputs if item.name not in self.built_in]


@dataclass(frozen=True)
class Run:
    """What was recorded."""

    tape: Tape
    inputs: Mapping[str, Symbol]
    outputs: Mapping[str, Symbol]
    stored: Tensors
    parameters: Collection[str]
    kept: Sequence[Symbol] = ()  # work that counts although it leads to no output
    is_eager: bool = True  # it ran all that it called, whereas a graph's runtime prunes what nothing reads
    block_settings: Mapping[LayerPath, Hashable] = field(default_factory=dict)  # blocks are alike only if these are
    skipped: tuple[Repeat, ...] = ()  # the blocks that were not run


def op_name(target: Any) -> str:
    if isinstance(target, OpOverload):
        return str(target)
    return f"higher_order.{target.name()}" if isinstance(target, HigherOrderOperator) else target.__name__


def first_names(named: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """For each name, the first one under which its tensor is known."""
    first: dict[Any, str] = {}
    return {name: first.setdefault(storage_key(tensor), name) for name, tensor in named}


class Recorded(NamedTuple):
    program: Program
    run: Run
    why_unchecked: str  # why it cannot be validated
