"""PyTorch's tables of ONNX translations and decompositions, with the gaps filled that would change a count."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import onnxscript
import torch
from torch.onnx._internal.exporter import _decomp, _registration

from onnxflops_converters.common.builder import OPSET

_op = onnxscript.opset18  # as PyTorch's own translations use
_aten = torch.ops.aten


@cache
def onnx_registry() -> Any:
    registry = _registration.ONNXRegistry.from_torchlib(OPSET)
    registry.register_op(_aten.rnn_tanh.input, partial(_rnn, "Tanh"))
    registry.register_op(_aten.rnn_relu.input, partial(_rnn, "Relu"))
    return registry


def decompositions() -> dict[Any, Any]:
    """For every op that has no translation, its spelling in those that have."""
    translated = set(_decomp.get_onnx_implemented_overloads(onnx_registry()))
    return {
        **_decomp.create_onnx_friendly_decomposition_table(translated),
        _aten._convolution.default: _convolution,
        _aten.lstm.input: _projected_lstm,
        _aten.scaled_dot_product_attention.default: _attention_of_rank_four,
    }


def _convolution(*arguments: Any) -> Any:
    """What torch.jit.trace records; the last arguments choose a kernel."""
    return _aten.convolution(*arguments[:9])


def _attention_of_rank_four(query: Any, key: Any, value: Any, attn_mask: Any = None, *rest: Any, **options: Any) -> Any:
    """The translation takes batch, heads, positions and features, and no other rank."""
    operands = [query, key, value]
    if all(x.dim() == 4 for x in operands):
        return NotImplemented
    outer = torch.broadcast_shapes(*(x.shape[:-3] for x in operands))

    def folded(x: Any) -> Any:
        inner = (1, 1, 1, *x.shape)[-3:]
        return x.expand(*outer, *inner).reshape(-1, *inner)

    mask = None if attn_mask is None else folded(attn_mask)
    result = _aten.scaled_dot_product_attention(*map(folded, operands), mask, *rest, **options)
    return result.reshape((*outer, *result.shape[1:])[-max(x.dim() for x in operands) :])


def _projected_lstm(sequence: Any, initial: Sequence[Any], *rest: Any) -> Any:
    """ONNX's LSTM has no projection, and the translation drops it without a word. So such a one is unrolled."""
    hidden, cell = initial
    if hidden.shape[-1] == cell.shape[-1]:
        return NotImplemented
    # Work on constants is free. Passing a zero state through the input's data flow makes the first step count too.
    hidden = torch.cat([hidden.flatten(), sequence.flatten()[:1]])[:-1].reshape(hidden.shape)
    return torch._decomp.decomposition_table[_aten.lstm.input](sequence, [hidden, cell], *rest)


def _rnn(
    activation: str,
    sequence: Any,
    initial: Any,
    weights: Sequence[Any],
    has_biases: bool,
    layers: int,
    _dropout: float,
    _train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Any, Any]:
    """Unrolled, the first step's product with a zero state would be free, unlike that of an LSTM or a GRU."""
    directions, per_cell = 1 + bidirectional, 4 if has_biases else 2
    cells = [weights[start : start + per_cell] for start in range(0, len(weights), per_cell)]
    if batch_first:
        sequence = _op.Transpose(sequence, perm=[1, 0, 2])
    finals = []
    for first in range(0, layers * directions, directions):
        parts = zip(*cells[first : first + directions], strict=True)
        kernel, recurrent, *biases = (_op.Concat(*(_op.Unsqueeze(x, [0]) for x in part), axis=0) for part in parts)
        states, final = _op.RNN(
            sequence,
            kernel,
            recurrent,
            _op.Concat(*biases, axis=1) if biases else None,
            None,
            _op.Slice(initial, [first], [first + directions], [0]),
            activations=[activation] * directions,
            direction="bidirectional" if bidirectional else "forward",
            hidden_size=weights[1].shape[1],
        )
        sequence = _op.Reshape(_op.Transpose(states, perm=[0, 2, 1, 3]), [0, 0, -1])
        finals.append(final)
    return _op.Transpose(sequence, perm=[1, 0, 2]) if batch_first else sequence, _op.Concat(*finals, axis=0)
