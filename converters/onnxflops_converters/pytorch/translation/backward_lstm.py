"""The CPU's fused LSTM in training. Its forward pass hands the gates to its backward pass in a workspace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.events import Event
from onnxflops_converters.pytorch.translation.emitter import decomposition

_KEEPING = "lstm_that_keeps_gates"


def open_workspaces(events: Sequence[Event]) -> None:
    """In place of opaque bytes, a workspace holds each step's four gates, its cell, and the tanh of that."""
    for event in events:
        if event.name == "mkldnn_rnn_layer_backward" and (forward := (workspace := event.args[-1]).event):
            output = event.args[7]
            forward.name, workspace.shape, workspace.dtype = _KEEPING, (6, *output.shape), output.dtype


def _steps(x: Any, reverse: bool) -> range:
    return range(len(x))[:: -1 if reverse else 1]


@decomposition(_KEEPING)
def forward_steps(
    x: Any, weight: Any, recurrence: Any, bias: Any, other_bias: Any, hidden: Any, cell: Any, reverse: bool,
    _sizes: Any, _mode: int, _units: int, _depth: int, has_biases: bool, *_: Any,
) -> Any:  # fmt: skip
    hidden, cell = (state.reshape(state.shape[-2:]) for state in (hidden, cell))
    projected = torch.nn.functional.linear(x, weight, (bias + other_bias).to(x.dtype) if has_biases else None)
    outputs, kept = [None] * len(x), [None] * len(x)
    for step in _steps(x, reverse):
        admit, forget, new, emit = (projected[step] + hidden @ recurrence.T).chunk(4, 1)
        admit, forget, new, emit = admit.sigmoid(), forget.sigmoid(), new.tanh(), emit.sigmoid()
        cell = forget * cell + admit * new
        squashed = cell.tanh()
        outputs[step] = hidden = emit * squashed
        kept[step] = torch.stack([admit, forget, new, emit, cell, squashed])
    return torch.stack(outputs), hidden, cell, torch.stack(kept, 1)


@decomposition("mkldnn_rnn_layer_backward")
def backward_steps(
    x: Any, weight: Any, recurrence: Any, _bias: Any, _other_bias: Any, first_hidden: Any, first_cell: Any, output: Any,
    _last_hidden: Any, _last_cell: Any, of_output: Any, of_hidden: Any, of_cell: Any, reverse: bool, *rest: Any,
) -> Any:  # fmt: skip
    """The kernel works out every gradient, also one that nothing needs."""
    kept, shape = rest[-1], output.shape[1:]
    if kept.dtype != output.dtype:
        return NotImplemented  # the forward pass was not recorded
    of_hidden, of_cell = (output.new_zeros(shape) if y is None else y.reshape(shape) for y in (of_hidden, of_cell))
    earlier_hidden, earlier_cell = (
        torch.cat([states[1:], first.reshape(1, *shape)] if reverse else [first.reshape(1, *shape), states[:-1]])
        for first, states in ((first_hidden, output), (first_cell, kept[4]))
    )
    parts = [None] * len(x)
    for step in _steps(x, not reverse):
        admit, forget, new, emit, _, squashed = kept[:, step]
        of_hidden = of_hidden if of_output is None else of_hidden + of_output[step]
        of_cell = of_cell + of_hidden * emit * (1 - squashed * squashed)
        of_gates = [
            of_cell * new * admit * (1 - admit),
            of_cell * earlier_cell[step] * forget * (1 - forget),
            of_cell * admit * (1 - new * new),
            of_hidden * squashed * emit * (1 - emit),
        ]
        parts[step] = torch.cat(of_gates, 1)
        of_hidden, of_cell = parts[step] @ recurrence, of_cell * forget
    rows = torch.cat(parts)
    of_bias = rows.sum(0)
    of_weights = (rows.T @ x.flatten(0, 1), rows.T @ earlier_hidden.flatten(0, 1))
    return rows @ weight, *of_weights, of_bias, of_bias, of_hidden, of_cell
