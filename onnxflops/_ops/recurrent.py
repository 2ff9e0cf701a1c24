"""RNN, GRU and LSTM, at the cost of their unrolled cells. Padded steps count."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from onnxflops._onnx.validity import shape_text
from onnxflops._ops.activation import CLIP, Activation, activation_named
from onnxflops._ops.gradients import products
from onnxflops._ops.unit_cost import ARITHMETIC, NOTHING, UnitCost
from onnxflops_ir.cost import Cost, macs
from onnxflops_ir.graph import PYTORCH, Node
from onnxflops_ir.record import SEVERAL_PRODUCTS, Facts, Gradient, op


class _Cell(NamedTuple):
    """`forward` and `backward` take the work of each activation, and give that of one unit in one step."""

    gates: int
    activations: Sequence[str]  # ONNX's defaults
    forward: Callable[..., UnitCost]  # once the gates are summed
    backward: Callable[..., UnitCost]


class _Layer(NamedTuple):
    tokens: int
    features: int
    units: int
    activations: list[list[Activation]]  # of each direction


def _layer(node: Node, defaults: Sequence[str]) -> _Layer:
    steps, batch, features = node.inputs[0].shape
    directions, *recurrence = node.inputs[2].shape  # units and gates × units, in either order
    names, each = node.attribute("activations") or defaults, len(defaults)
    own = (names[direction * each :][:each] or names[:each] for direction in range(directions))
    activations = [list(map(activation_named, named)) for named in own]
    return _Layer(steps * batch, features, node.attribute("hidden_size") or min(recurrence), activations)


def _forward(node: Node, cell: _Cell) -> Cost:
    (tokens, features, units, activations), gates = _layer(node, cell.activations), cell.gates
    # Each gate adds its input's product to its state's. The bias is free if it is constant.
    varying_bias = node.has_input(3) and not node.inputs[3].constant
    summing = gates * ((1 + varying_bias) * ARITHMETIC + (NOTHING if node.attribute("clip") is None else CLIP))
    work = sum((summing + cell.forward(*(each.forward for each in own)) for own in activations), NOTHING)
    gate_products = macs(tokens=tokens, directions=len(activations), gates=gates, units=units, depth=features + units)
    return gate_products + work.on(tokens=tokens, units=units)


def _backward(cell: _Cell, formula: str) -> Gradient:
    def price(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
        tokens, features, units, activations = _layer(node, cell.activations)
        outputs = tokens * len(activations) * cell.gates * units
        biases = (3 in wanted) * cell.gates * ARITHMETIC
        work = sum((biases + cell.backward(*(each.backward for each in own)) for own in activations), NOTHING)
        return (
            products(outputs * features, len(wanted & {0, 1}))
            + products(outputs * units, 1 + (2 in wanted))
            + work.on(tokens=tokens, units=units)
        )

    return Gradient(
        price,
        f"Each product again for each operand, the state at every step. "
        f"Per token, direction and unit: {formula}, and 1 arithmetic per gate for the bias.",
    )


def _fits_weights(node: Node) -> str:
    data, features = node.inputs[0].shape, node.inputs[1].shape[-1:]
    if data[-1:] != features:
        return f"the weights are fixed to {shape_text(features)} input features"
    batch = 0 if node.attribute("layout") else 1
    fits = not node.has_input(5) or node.inputs[5].shape[batch] == data[batch]
    return "" if fits else f"the initial state {shape_text(node.inputs[5].shape)} has another batch size"


_RECURRENT: Facts = {
    "family": "recurrent",
    "operands": (0, 1, 2),
    "weights": (0, 1, 2, 3),
    "check": _fits_weights,
}
_RNN = _Cell(1, ["Tanh"], lambda f: f, lambda f: f + ARITHMETIC)
# Forward: reset * state, then (1 - update) * candidate + update * state.
# Backward: the sum of the state's two gradients; 3 for the update and the candidate, 2 for the reset, 2 for the state.
_GRU = _Cell(3, ["Sigmoid", "Tanh"], lambda f, g: 2 * f + g + 5 * ARITHMETIC, lambda f, g: 2 * f + g + 8 * ARITHMETIC)
# Forward: forget * cell + input * candidate, then output * activation(cell).
# Backward: both gradients of three products, and a sum for each of the two states.
_LSTM = _Cell(
    4,
    ["Sigmoid", "Tanh", "Tanh"],
    lambda f, g, h: 3 * f + g + h + 4 * ARITHMETIC,
    lambda f, g, h: 3 * f + g + h + 8 * ARITHMETIC,
)
_CELLS = {"rnn_relu": _RNN._replace(activations=["Relu"]), "rnn_tanh": _RNN, "gru": _GRU, "lstm": _LSTM}
_RNN_GRADIENT = _backward(_RNN, "1 arithmetic and the activation's backward")
_GRU_GRADIENT = _backward(_GRU, "8 arithmetic and the backward of 3 activations")
_LSTM_GRADIENT = _backward(_LSTM, "8 arithmetic and the backward of 5 activations")
LSTM: Facts = _RECURRENT | {"weights": (0, 1, 2, 3, 7), "gradient": _LSTM_GRADIENT}


@op("RNN", like=_RECURRENT, gradient=_RNN_GRADIENT)
def rnn(node: Node) -> Cost:
    """Per token, direction and unit: (features + units) MACs, an addition and the activation."""
    return _forward(node, _RNN)


@op("GRU", like=_RECURRENT, gradient=_GRU_GRADIENT)
def gru(node: Node) -> Cost:
    """Per token, direction and unit: 3 × (features + units) MACs, 8 arithmetic and 3 activations."""
    return _forward(node, _GRU)


@op("LSTM", like=LSTM)
def lstm(node: Node) -> Cost:
    """Per token, direction and unit: 4 × (features + units) MACs, 8 arithmetic and 5 activations. Peepholes
    add 6 arithmetic.
    """

    def cell(gate: UnitCost, candidate: UnitCost, output: UnitCost) -> UnitCost:
        forget = ARITHMETIC if node.attribute("input_forget") else gate
        return 2 * gate + forget + candidate + output + (4 + 6 * node.has_input(7)) * ARITHMETIC

    return _forward(node, _LSTM._replace(forward=cell))


@op("recurrent_kernel", family="recurrent", domain=PYTORCH, traits=SEVERAL_PRODUCTS)
def recurrent_kernel(node: Node) -> Cost:
    """All layers of an RNN, GRU or LSTM in one kernel of a GPU, forward or backward, at the cost of those ops. A
    backward kernel always gives the data's gradient.
    """
    cell = _CELLS[node.attribute("kind")]
    tokens, of_weights = node.attribute("tokens"), node.attribute("weight_gradients")
    activations = [activation_named(name) for name in cell.activations]
    if of_weights is None:
        work = cell.gates * ARITHMETIC + cell.forward(*(each.forward for each in activations))
    else:
        biases = of_weights * node.attribute("has_biases") * cell.gates * ARITHMETIC
        work = biases + cell.backward(*(each.backward for each in activations))
    gate_products = macs(tokens=tokens, weights=node.attribute("weights"), products=1 + bool(of_weights))
    return gate_products + work.on(tokens=tokens, units=node.attribute("units"))
