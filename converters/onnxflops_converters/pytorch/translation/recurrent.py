"""RNN, GRU and LSTM, as layers and as cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, Operand, translates


class _Kind(NamedTuple):
    op_type: str
    gates: tuple[int, ...]  # PyTorch's, in ONNX's order
    activation: str = ""


_KINDS = {
    "lstm": _Kind("LSTM", (0, 3, 1, 2)),
    "gru": _Kind("GRU", (1, 0, 2)),
    "rnn_tanh": _Kind("RNN", (0,), "Tanh"),
    "rnn_relu": _Kind("RNN", (0,), "Relu"),
}


def _layer(
    g: Emitter,
    kind: _Kind,
    sequence: Operand,
    states: Sequence[Operand],
    cells: Sequence[Sequence[Symbol]],
    reverse: bool = False,
) -> list[str]:
    """`cells` has, for each direction, the two weights and perhaps the two biases. States have an axis for it."""
    units = cells[0][1].shape[1]

    def reordered(weight: Symbol) -> Operand:
        if not kind.gates[1:]:
            return weight
        gates = g.several(len(kind.gates), "Split", weight, num_outputs=len(kind.gates))
        return g("Concat", *(gates[gate] for gate in kind.gates), axis=0)

    def stacked(position: int) -> str:
        parts = [g("Unsqueeze", reordered(cell[position]), [0]) for cell in cells]
        return g("Concat", *parts, axis=0) if parts[1:] else parts[0]

    bias = g("Concat", stacked(2), stacked(3), axis=1) if len(cells[0]) > 2 else None
    return g.several(
        1 + len(states), kind.op_type, sequence, stacked(0), stacked(1), bias, None, *states,
        hidden_size=units,
        direction="bidirectional" if cells[1:] else "reverse" if reverse else "forward",
        activations=[kind.activation] * len(cells) if kind.activation else None,
        linear_before_reset=1 if kind.op_type == "GRU" else None,
    )  # fmt: skip


@translates("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def layers(
    g: Emitter, x: Symbol, initial: Symbol | list[Symbol], weights: Sequence[Symbol], has_biases: bool, depth: int,
    dropout: float, train: bool, bidirectional: bool, batch_first: bool, kind: str = "",
) -> list[str]:  # fmt: skip
    states, directions, each = (
        initial if isinstance(initial, list) else [initial],
        1 + bidirectional,
        4 if has_biases else 2,
    )
    if len(weights) != depth * directions * each:
        raise UnsupportedError("ONNX's LSTM has no projection")
    cells = [weights[start : start + each] for start in range(0, len(weights), each)]
    sequence = g.transpose(x, [1, 0, 2] if batch_first else [])
    finals = []
    for first in range(0, len(cells), directions):
        if first and train and dropout:
            sequence = g("Dropout", sequence, g.constant(dropout, torch.float32), g.constant(True, torch.bool))
        starts: list[Operand] = [
            g("Slice", state, [first], [first + directions]) if depth > 1 else state for state in states
        ]
        outputs, *last = _layer(g, _KINDS[kind or g.event.name], sequence, starts, cells[first : first + directions])
        sequence = g("Reshape", g.transpose(outputs, [0, 2, 1, 3]), [0, 0, -1])
        finals.append(last)
    joined = [g("Concat", *parts, axis=0) if depth > 1 else parts[0] for parts in zip(*finals, strict=True)]
    return [g.transpose(sequence, [1, 0, 2] if batch_first else []), *joined]


@translates("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def cell(g: Emitter, x: Symbol, initial: Symbol | list[Symbol], *weights: Symbol | None) -> list[str]:
    given = [weight for weight in weights if weight is not None]
    if len(given) == 3:
        raise UnsupportedError
    step = g("Unsqueeze", x, [0])
    states = [g("Unsqueeze", state, [0]) for state in (initial if isinstance(initial, list) else [initial])]
    return [
        g("Squeeze", y, [0]) for y in _layer(g, _KINDS[g.event.name.removesuffix("_cell")], step, states, [given])[1:]
    ]


@translates("mkldnn_rnn_layer")
def fused_lstm(g: Emitter, x: Symbol, *args: Any) -> list[str]:
    """One direction of one layer, with the time first."""
    weights, states, (reverse, _sizes, _mode, _units, _depth, has_biases) = args[:4], args[4:6], args[6:12]
    starts = [g.reshape(state, (1, *state.shape[-2:])) for state in states]
    results = _layer(g, _KINDS["lstm"], x, starts, [weights if has_biases else weights[:2]], reverse)
    return [g.reshape(name, symbol.shape) for name, symbol in zip(results, g.event.results, strict=False) if symbol]
