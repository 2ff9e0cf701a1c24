"""Kernels that PyTorch chooses only on a GPU, where gradients are on or cuDNN applies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, spells, translates
from onnxflops_converters.pytorch.translation.recurrent import layers

_CUDNN_MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")


@translates("_cudnn_rnn")
def cudnn_layers(
    g: Emitter, x: Symbol, weights: Sequence[Symbol], each: int, flat_weights: Any, hidden: Symbol, cell: Symbol | None,
    mode: int, units: int, projected: int, depth: int, batch_first: bool, dropout: float, train: bool,
    bidirectional: bool, batch_sizes: Sequence[int], dropout_state: Any,
) -> list[str]:  # fmt: skip
    if batch_sizes or projected:
        raise UnsupportedError("cuDNN's packed and projected forms are known only without gradients")
    states = [hidden] if cell is None else [hidden, cell]
    options = (each == 4, depth, dropout, train, bidirectional, batch_first)
    return layers(g, x, states, weights, *options, kind=_CUDNN_MODES[mode])


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


@spells("_thnn_fused_lstm_cell")
def lstm_gates(of_input: Any, of_state: Any, cell: Any, input_bias: Any = None, state_bias: Any = None) -> Any:
    gates = _biased(of_input, input_bias) + _biased(of_state, state_bias)
    admit, forget, new, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


@spells("_thnn_fused_gru_cell")
def gru_gates(of_input: Any, of_state: Any, state: Any, input_bias: Any = None, state_bias: Any = None) -> Any:
    given, held = _biased(of_input, input_bias).chunk(3, 1), _biased(of_state, state_bias).chunk(3, 1)
    reset, update = (given[0] + held[0]).sigmoid(), (given[1] + held[1]).sigmoid()
    new = (given[2] + reset * held[2]).tanh()
    return (state - new) * update + new


@spells("cudnn_grid_sampler")
def cudnn_samples(x: Any, grid: Any) -> Any:
    """It is bilinear, pads with zeros, and aligns the corners."""
    return torch.grid_sampler_2d(x, grid, 0, 0, True)
