"""The phase of each op, and for one of the backward pass, the call that it differentiates."""

from __future__ import annotations

from typing import Any

import torch

from onnxflops_converters.pytorch.internals import (
    autograd_number,
    current_autograd_node,
    hooks_saved_tensors,
    next_autograd_number,
)
from onnxflops_converters.pytorch.recording.events import SourceCall
from onnxflops_converters.pytorch.recording.layouts import plain_parts
from onnxflops_converters.pytorch.recording.tape import Tape

_MOST_NODES_OF_ONE_OP = 4  # a write through a view makes further autograd nodes once it has run


class Phases:
    def __init__(self, tape: Tape) -> None:
        self.optimizer = ""  # the class of the last one that ran
        self._tape = tape
        self._makers: dict[int, SourceCall] = {}  # by the number of the autograd node that they made
        self._last = "forward"
        self._first_number = next_autograd_number()

    @property
    def may_train(self) -> bool:
        """Whether autograd or an optimizer has had any work so far."""
        return bool(next_autograd_number() != self._first_number or self.optimizer or self._tape.gradients)

    def place(self, source: SourceCall) -> None:
        """`source.module` is the module or the optimizer whose method is running."""
        if isinstance(source.module, torch.optim.Optimizer):
            self.optimizer = type(source.module).__name__
            source.module, source.phase = None, "optimizer"
        if (node := current_autograd_node()) is not None:
            source.phase, source.recomputed = "backward", torch.is_grad_enabled() and _may_recompute(node)
            if source.module is None or not source.recomputed:
                self._inherit(source, node)
        elif source.phase != self._last and self._last != "optimizer" and self._tape.outside_is_input:
            note_gradients(self._tape)
        self._last = source.phase

    def note_node(self, source: SourceCall) -> None:
        """Autograd numbers its nodes, and has made the op's own by the time that the op is dispatched."""
        self._makers.setdefault(next_autograd_number() - 1, source)

    def _inherit(self, source: SourceCall, node: Any) -> None:
        number = autograd_number(node)
        found = (self._makers.get(number - back) for back in range(_MOST_NODES_OF_ONE_OP))
        maker = next(filter(None, found), None)
        source.module, source.row = (maker.module, maker.row or maker.name) if maker else (None, "")


def _may_recompute(node: Any) -> bool:
    """A checkpoint is a custom Function, or works by such hooks. Elsewhere autograd is on for a second derivative."""
    return isinstance(node, torch.autograd.function.BackwardCFunction) or hooks_saved_tensors()


def note_gradients(tape: Tape) -> None:
    for weight, leaf in list(tape.leaves.items()):
        if isinstance(leaf.tensor, torch.nn.Parameter) and leaf.tensor.grad is not None:
            parts = filter(tape.memory.knows, plain_parts(leaf.tensor.grad))  # not those of an earlier step
            tape.gradients.update((tape.memory.read(part), weight) for part in parts)
