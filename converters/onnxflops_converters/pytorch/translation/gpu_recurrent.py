"""The recurrent kernels of cuDNN, MIOpen and MPS, and CUDA's fused cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, decomposition, translates
from onnxflops_converters.pytorch.translation.recurrent import layers

_MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")  # cuDNN and MIOpen number them alike
_GATES = {"lstm": 4, "gru": 3}


@translates("_cudnn_rnn miopen_rnn _lstm_mps _cudnn_rnn_backward miopen_rnn_backward lstm_mps_backward")
def recurrent_kernel(g: Emitter, *_: Any, **__: Any) -> Sequence[str | None]:
    """A backward kernel reads a workspace that only it understands. ONNX has no packed or projected layers either."""
    given = g.arguments
    x, kind = given["input"], _MODES[given.get("mode", 2)]
    weights: list[Symbol] = given.get("weight") or given["params"]
    states = given["hx"] if isinstance(given["hx"], list) else [given["hx"], *filter(None, [given["cx"]])]
    cells = given["num_layers"] * (1 + given["bidirectional"])
    has_biases, is_backward = any(weight.ndim == 1 for weight in weights), "backward" in g.event.name
    if not (is_backward or given.get("batch_sizes") or given.get("proj_size")):
        options = {name: given[name] for name in ("dropout", "train", "bidirectional", "batch_first")}
        return layers(g, x, states, weights, has_biases, given["num_layers"], **options, kind=kind)
    sizes = {
        "kind": kind,
        "tokens": x.size // x.shape[-1],
        "units": cells * weights[0].shape[0] // _GATES.get(kind, 1),
        "weights": sum(weight.size for weight in weights if weight.ndim == 2),
        "has_biases": has_biases,
        "weight_gradients": given.get("output_mask", [True])[-1] if is_backward else None,
    }
    names = iter(g.opaque("recurrent_kernel", g.event.operands, list(filter(None, g.event.results)), sizes))
    return [next(names) if symbol else None for symbol in g.event.results]


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


@decomposition("_thnn_fused_lstm_cell")
def lstm_cell(of_input: Any, of_state: Any, cell: Any, input_bias: Any = None, state_bias: Any = None) -> Any:
    admit, forget, new, emit = (_biased(of_input, input_bias) + _biased(of_state, state_bias)).chunk(4, 1)
    admit, forget, new, emit = admit.sigmoid(), forget.sigmoid(), new.tanh(), emit.sigmoid()
    cell = forget * cell + admit * new
    return emit * cell.tanh(), cell, torch.cat([admit, forget, new, emit], 1)


@decomposition("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_gradients(of_hidden: Any, of_cell: Any, earlier: Any, cell: Any, gates: Any, has_bias: bool) -> Any:
    admit, forget, new, emit = gates.chunk(4, 1)
    squashed, of_hidden = cell.tanh(), torch.zeros_like(cell) if of_hidden is None else of_hidden
    of_cell = _biased(of_hidden * emit * (1 - squashed * squashed), of_cell)
    parts = [
        of_cell * new * admit * (1 - admit),
        of_cell * earlier * forget * (1 - forget),
        of_cell * admit * (1 - new * new),
        of_hidden * squashed * emit * (1 - emit),
    ]
    of_gates = torch.cat(parts, 1)
    return of_gates, of_cell * forget, of_gates.sum(0) if has_bias else None


@decomposition("_thnn_fused_gru_cell")
def gru_cell(of_input: Any, of_state: Any, state: Any, input_bias: Any = None, state_bias: Any = None) -> Any:
    given, held = _biased(of_input, input_bias).chunk(3, 1), _biased(of_state, state_bias).chunk(3, 1)
    reset, update = (given[0] + held[0]).sigmoid(), (given[1] + held[1]).sigmoid()
    new = (given[2] + reset * held[2]).tanh()
    return (state - new) * update + new, torch.cat([reset, update, new, state, held[2]], 1)


@decomposition("_thnn_fused_gru_cell_backward")
def gru_cell_gradients(gradient: Any, workspace: Any, has_bias: bool) -> Any:
    reset, update, new, state, held = workspace.chunk(5, 1)
    of_update = gradient * (state - new) * update * (1 - update)
    of_new = gradient * (1 - update) * (1 - new * new)
    of_reset = of_new * held * reset * (1 - reset)
    of_gates = [torch.cat([of_reset, of_update, last], 1) for last in (of_new, of_new * reset)]
    return *of_gates, gradient * update, *(gates.sum(0) if has_bias else None for gates in of_gates)
