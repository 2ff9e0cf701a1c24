"""RNN, GRU and LSTM, at the cost of their unrolled cells. Padded steps count."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxflops._ir.cost import Cost, macs
from onnxflops._ir.graph import Node
from onnxflops._ops.activation import CLIP, activation_named
from onnxflops._ops.registry import rule
from onnxflops._ops.work import ARITHMETIC, NOTHING, Work


def _layer(node: Node, gates: int, defaults: Sequence[str], cell: Callable[..., Work]) -> Cost:
    """`cell` takes the work of each activation and gives that of one unit in one step, once its gates are summed."""
    steps, batch, features = node.inputs[0].shape
    tokens = steps * batch
    directions, *recurrence = node.inputs[2].shape  # units and gates × units, in either order
    units = node.attribute("hidden_size") or min(recurrence)
    names = node.attribute("activations") or defaults
    # Each gate adds its input's product to its state's. The bias is free if it is constant.
    varying_bias = node.has_input(3) and not node.inputs[3].constant
    summing = gates * ((1 + varying_bias) * ARITHMETIC + (NOTHING if node.attribute("clip") is None else CLIP))
    work = NOTHING
    for direction in range(directions):
        own = names[direction * len(defaults) :][: len(defaults)] or names[: len(defaults)]
        work += summing + cell(*map(activation_named, own))
    products = macs(tokens=tokens, directions=directions, gates=gates, units=units, depth=features + units)
    return products + work.on(tokens=tokens, units=units)


@rule("RNN", family="recurrent", operands=(0, 1, 2))
def rnn(node: Node) -> Cost:
    """Per token, direction and unit: (features + units) MACs, an addition and the activation."""
    return _layer(node, 1, ["Tanh"], lambda activation: activation)


@rule("GRU", family="recurrent", operands=(0, 1, 2))
def gru(node: Node) -> Cost:
    """Per token, direction and unit: 3 × (features + units) MACs, 8 arithmetic and 3 activations."""
    # reset * state, then (1 - update) * candidate + update * state
    return _layer(node, 3, ["Sigmoid", "Tanh"], lambda gate, candidate: 2 * gate + candidate + 5 * ARITHMETIC)


@rule("LSTM", family="recurrent", operands=(0, 1, 2))
def lstm(node: Node) -> Cost:
    """Per token, direction and unit: 4 × (features + units) MACs, 8 arithmetic and 5 activations. Peepholes
    add 6 arithmetic.
    """

    def cell(gate: Work, candidate: Work, output: Work) -> Work:
        forget = ARITHMETIC if node.attribute("input_forget") else gate
        # forget * cell + input * candidate, then output * activation(cell)
        return 2 * gate + forget + candidate + output + (4 + 6 * node.has_input(7)) * ARITHMETIC

    return _layer(node, 4, ["Sigmoid", "Tanh", "Tanh"], cell)
