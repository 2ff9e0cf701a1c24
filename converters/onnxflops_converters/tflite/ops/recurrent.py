"""Fused LSTM, RNN and SVDF operators. They keep their state in variable tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation
from ai_edge_litert.schema_py_generated import LSTMKernelType

from onnxflops_converters.common.inputs import format_shape
from onnxflops_converters.tflite.emitter import Emitter, MismatchError, Value, names_of
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.ops.activations import ONNX_ACTIVATIONS, activate, fused
from onnxflops_converters.tflite.scope import OpContext, require

# TensorFlow's converter puts this limit on the cell of every Keras LSTM, which has none. It is not the author's work.
_CONVERTERS_CELL_CLIP = 10.0


@dataclass(frozen=True)
class Direction:
    """Where one direction's operands are among the operator's inputs."""

    weights: int
    states: Sequence[int]
    auxiliary_weights: int | None = None
    reverse: bool = False


# A cell takes the sequence, time first, and gives its outputs and its last states.
Cell = Callable[[OpContext, Value, Direction, list[Value]], tuple[Value, list[Value]]]


def _read_state(op: OpContext, index: int, batch: int | None) -> Value:
    state = op[index]
    if batch is not None and state.rank > 1 and state.shape[0] != batch:
        raise MismatchError(f"its state is fixed at {format_shape(state.shape)}")
    return state if state.rank == 2 else op.emit("Reshape", state, [batch or 1, -1])


def _input_weights(op: OpContext, sequence: Value, direction: Direction, gate: int) -> Value | None:
    weights = op.optional_weight(direction.weights + gate, sequence)
    if weights and direction.auxiliary_weights:
        weights = op.emit("Concat", weights, op.weight(direction.auxiliary_weights + gate, sequence), axis=1)
    require(weights is None or weights.rank == 2, "its weights are not a matrix")
    if weights and sequence.shape[-1] not in (None, weights.shape[-1]):
        raise MismatchError(f"its weights are for {weights.shape[-1]} features")
    return weights


def _scan(
    emit: Emitter,
    sequence: Value,
    states: list[Value],
    reverse: bool,
    step: Callable[[Emitter, Value, list[Value]], list[Value]],
) -> tuple[Value, list[Value]]:
    """Run `step` over time. It gives the new states, of which the first is also the output."""
    body = emit.for_subgraph()
    carried = [emit.fresh_like("state", state) for state in states]
    item = Value(emit.fresh_name("step"), sequence.dtype, sequence.shape[1:])
    updated = step(body, item, carried)
    last = [emit.fresh_like("Scan", state) for state in states]
    outputs = Value(emit.fresh_name("Scan"), sequence.dtype, (sequence.shape[0], *states[0].shape))
    attributes = {
        "body": body.as_subgraph([*carried, item], [*updated, updated[0]]),
        "num_scan_inputs": 1,
        "scan_input_directions": [int(reverse)],
        "scan_output_directions": [int(reverse)],
    }
    emit.add_step("Scan", names_of([*states, sequence]), names_of([*last, outputs]), attributes)
    return outputs, last


def _onnx_cell(
    emit: Emitter,
    op_type: str,
    sequence: Value,
    parameters: Sequence[Value],
    states: list[Value],
    activations: list[str],
    reverse: bool,
) -> tuple[Value, list[Value]]:
    weights, recurrent, bias = (emit("Unsqueeze", value, [0]) for value in parameters)
    both_biases = emit("Pad", bias, [0, 0, 0, *bias.sizes(1)])  # ONNX has a second one, for the recurrent product
    outputs, *last = emit.several(
        1 + len(states),
        op_type,
        *(sequence, weights, recurrent, both_biases, None),
        *(emit("Unsqueeze", state, [0]) for state in states),
        hidden_size=recurrent.sizes(-1)[0],
        activations=activations,
        direction="reverse" if reverse else "forward",
    )
    return emit("Squeeze", outputs, [1]), [emit("Squeeze", state, [0]) for state in last]


def _rnn(op: OpContext, sequence: Value, direction: Direction, states: list[Value]) -> tuple[Value, list[Value]]:
    weights = _input_weights(op, sequence, direction, 0)
    recurrent, bias = (op.weight(direction.weights + offset, sequence) for offset in (1, 2))
    activation = op.option("fusedActivationFunction")
    if weights and activation in ONNX_ACTIVATIONS:
        names = [ONNX_ACTIVATIONS[activation]]
        return _onnx_cell(op.emit, "RNN", sequence, (weights, recurrent, bias), states, names, direction.reverse)

    def step(emit: Emitter, item: Value, carried: list[Value]) -> list[Value]:
        total = emit("Add", emit("Gemm", item, weights, bias, transB=1), emit("Gemm", carried[0], recurrent, transB=1))
        return [activate(emit, total, activation)]

    return _scan(op.emit, sequence, states, direction.reverse, step)


def _lstm(op: OpContext, sequence: Value, direction: Direction, states: list[Value]) -> tuple[Value, list[Value]]:
    def read(first: int, count: int) -> list[Value | None]:
        return [op.optional_weight(first + offset, sequence) for offset in range(count)]

    # The gates are in the order input, forget, cell, output. Without an input gate, it is 1 − forget.
    weights = [_input_weights(op, sequence, direction, gate) for gate in range(4)]
    recurrent, biases = read(direction.weights + 4, 4), read(direction.weights + 11, 4)
    peepholes = dict(zip((0, 1, 3), read(direction.weights + 8, 3), strict=True))
    projection, projection_bias = read(direction.weights + 15, 2)
    norms = [None] * 4 if op.type.startswith("BI") else read(20, 4)
    activation, cell_clip, output_clip = map(op.option, ("fusedActivationFunction", "cellClip", "projClip"))
    is_diagonal = op.option("diagonalRecurrentTensors")

    is_plain = all((*weights, *biases)) and not any((projection, is_diagonal, *peepholes.values(), *norms))
    if is_plain and activation in ONNX_ACTIVATIONS and cell_clip in (0, _CONVERTERS_CELL_CLIP):
        steps = sequence.shape[0]
        if cell_clip and (steps is None or steps > cell_clip or activation != Activation.TANH):  # else out of reach
            op.translation.unclipped_lstms.add((op.scope.subgraph.index, op.operator.index))
        joined = [
            op.emit("Concat", *(part[at] for at in (0, 3, 1, 2)), axis=0) for part in (weights, recurrent, biases)
        ]
        names = ["Sigmoid", *[ONNX_ACTIVATIONS[activation]] * 2]
        return _onnx_cell(op.emit, "LSTM", sequence, joined, states, names, direction.reverse)

    def step(emit: Emitter, item: Value, carried: list[Value]) -> list[Value]:
        output, cell = carried

        def gate(at: int, seen_cell: Value) -> Value:
            fed_back = (
                emit("Mul", output, recurrent[at]) if is_diagonal else emit("Gemm", output, recurrent[at], transB=1)
            )
            total = emit("Add", emit("Gemm", item, weights[at], None if norms[at] else biases[at], transB=1), fed_back)
            if peepholes.get(at):
                total = emit("Add", total, emit("Mul", seen_cell, peepholes[at]))
            if norms[at]:
                total = emit("LayerNormalization", total, norms[at], biases[at], epsilon=1e-8)
            return activate(emit, total, activation) if at == 2 else emit("Sigmoid", total)

        forget = gate(1, cell)
        admit = gate(0, cell) if weights[0] else emit("Sub", 1.0, forget)
        cell = emit("Add", emit("Mul", forget, cell), emit("Mul", admit, gate(2, cell)))
        cell = emit("Clip", cell, -cell_clip, cell_clip) if cell_clip > 0 else cell
        result = emit("Mul", gate(3, cell), activate(emit, cell, activation))
        if projection:
            result = emit("Gemm", result, projection, projection_bias, transB=1)
            result = emit("Clip", result, -output_clip, output_clip) if output_clip > 0 else result
        return [result, cell]

    return _scan(op.emit, sequence, states, direction.reverse, step)


def _run(op: OpContext, cell: Cell, data: Value, direction: Direction) -> Value:
    emit, is_one_step = op.emit, data.rank == 2
    order = (0, 1, 2) if is_one_step or op.option("timeMajor") or "SEQUENCE" not in op.type else (1, 0, 2)
    require(data.rank in (2, 3), f"its input has rank {data.rank}")
    sequence = emit("Unsqueeze", data, [0]) if is_one_step else emit.transpose(data, order)
    states = [emit.cast(_read_state(op, index, sequence.shape[1]), data.dtype) for index in direction.states]
    outputs, last = cell(op, sequence, direction, states)
    for index, state in zip(direction.states, last, strict=True):
        op.write_state(index, state)
    return emit("Squeeze", outputs, [0]) if is_one_step else emit.transpose(outputs, order)


def _run_both_ways(op: OpContext, cell: Cell, forward: Direction, backward: Direction, auxiliary: int) -> list[Value]:
    """An auxiliary input feeds both directions if it has weights, and else is the backward direction's input."""
    inputs = [op[0], op[0]]
    has_auxiliary = op.has(auxiliary) and op.tensor(auxiliary).size > 0
    last_weights = len(op.operator.inputs) - 1
    if has_auxiliary and op.has(last_weights) and op.tensor(last_weights).size:
        inputs = [op.emit("Concat", op[0], op[auxiliary], axis=-1)] * 2
    else:
        inputs[1] = op[auxiliary] if has_auxiliary else op[0]
        forward, backward = (replace(direction, auxiliary_weights=None) for direction in (forward, backward))
    outputs = [_run(op, cell, data, direction) for data, direction in zip(inputs, (forward, backward), strict=True)]
    return [op.emit("Concat", *outputs, axis=-1)] if op.option("mergeOutputs") else outputs


@translates("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(op: OpContext) -> Value:
    return _run(op, _rnn, op[0], Direction(1, [4]))


@translates("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(op: OpContext) -> list[Value]:
    return _run_both_ways(op, _rnn, Direction(1, [4], 10), Direction(5, [8], 11, reverse=True), auxiliary=9)


@translates("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(op: OpContext) -> Value | list[Value]:
    if op.option("kernelType") == LSTMKernelType.BASIC:
        return _basic_lstm(op)
    return _run(op, _lstm, op[0], Direction(1, [18, 19]))


@translates("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(op: OpContext) -> list[Value]:
    forward, backward = Direction(1, [35, 36], 40), Direction(18, [37, 38], 44, reverse=True)
    return _run_both_ways(op, _lstm, forward, backward, auxiliary=39)


def _basic_lstm(op: OpContext) -> list[Value]:
    """One step with one matrix for all gates. Its last two outputs are intermediate results."""
    emit = op.emit
    joined = emit("Concat", op[0], op[1], axis=-1)
    gates = emit("Add", emit("MatMul", joined, emit("Transpose", op[2], perm=[1, 0])), op[3])
    admit, candidate, forget, show = emit.several(4, "Split", gates, axis=-1, num_outputs=4)
    kept = emit("Mul", emit("Sigmoid", forget), op[4])
    cell = emit("Add", emit("Mul", emit("Sigmoid", admit), emit("Tanh", candidate)), kept)
    return [emit("Mul", emit("Sigmoid", show), emit("Tanh", cell)), cell, joined, gates]


def _sums_may_wrap(op: OpContext, units: int) -> bool:
    """LiteRT's integer SVDF adds in 32 bits. From the initial state, only a filter's newest item is not zero."""
    if not op.has(3) or op.tensor(3).dtype != "int32" or op.stored(4).dtype.kind != "i":
        return False
    newest = np.abs(op.stored(2).array()[:, -1:].astype(np.int64)).reshape(units, -1).sum(axis=1)
    largest = np.abs(op.ints(3, units)) + newest * np.iinfo(op.stored(4).dtype).max
    return bool(largest.max() > np.iinfo(np.int32).max)


@translates("SVDF")
def svdf(op: OpContext) -> Value:
    """Each filter projects the input to one number, and weighs its last `memory` ones. A unit sums `rank` filters."""
    emit, data, rank = op.emit, op[0], op.option("rank")
    filters, memory = op[2].sizes()
    require(0 < rank <= filters and filters % rank == 0, "its filters do not divide into units")
    units = filters // rank
    if _sums_may_wrap(op, units):
        op.translation.why_not_comparable = "the biases of an SVDF are so large that LiteRT's 32-bit sums wrap round"
    features = emit("Gemm", data, _input_weights(op, data, Direction(1, [4]), 0), transB=1)
    history = emit("Reshape", _read_state(op, 4, data.shape[0]), [-1, filters, memory])
    shifted = emit("Concat", emit("Slice", history, [1], [memory], [2]), emit("Unsqueeze", features, [2]), axis=2)
    op.write_state(4, emit("Reshape", shifted, [-1, filters * memory]))
    by_unit = emit("Reshape", op[4], [-1, units, 1, rank * memory])
    weighed = emit("MatMul", by_unit, emit("Reshape", op.weight(2, data), [units, rank * memory, 1]))
    result, bias = emit("Reshape", weighed, [-1, units]), op.optional_weight(3, data)
    return fused(op, emit("Add", result, bias) if bias else result)
