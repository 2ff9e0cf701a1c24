"""Recurrent operators, variables, loops and calls."""

import numpy as np
import pytest

from converters.tflite.flatbuffer import (
    C,
    Graph,
    Op,
    Q,
    W,
    X,
    assert_matches_litert,
    convert,
    options,
    run_onnx,
    sample,
    state,
    totals,
    write,
)  # fmt: skip
from onnxflops_ir.writing import write_model

RELU, RELU6, TANH = 1, 3, 4
BATCH, STEPS, FEATURES, UNITS = 2, 5, 3, 4
PER_UNIT_ROW = BATCH * STEPS * UNITS  # times a gate's fan-in, its MACs


def lstm_weights(coupled=False, peephole=False, projection=0):
    def gates(*shape):
        return [None if coupled else W(*shape), W(*shape), W(*shape), W(*shape)]

    peepholes = gates(UNITS)[:3] if peephole else [None] * 3
    last = [W(projection, UNITS), W(projection)] if projection else [None, None]
    return [*gates(UNITS, FEATURES), *gates(UNITS, projection or UNITS), *peepholes, *gates(UNITS), *last]


def lstm(data=(BATCH, STEPS, FEATURES), norm=False, settings=None, **form):
    states = [state(BATCH, form.get("projection", UNITS)), state(BATCH, UNITS)]
    inputs = [X(*data), *lstm_weights(**form), *states, *(W(UNITS) if norm else None for _ in range(4))]
    kind = "UnidirectionalSequenceLSTM" if len(data) == 3 else "LSTM"
    table = options(kind, fusedActivationFunction=TANH, **settings or {})
    return Op("UNIDIRECTIONAL_SEQUENCE_LSTM" if len(data) == 3 else "LSTM", inputs, [X()], table)


def bidirectional_lstm(auxiliary=0):
    states = [state(BATCH, UNITS) for _ in range(4)]
    extra = [X(STEPS, BATCH, auxiliary), *(W(UNITS, auxiliary) for _ in range(8))] if auxiliary else [None] * 9
    table = options("BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=True, timeMajor=True)
    inputs = [X(STEPS, BATCH, FEATURES), *lstm_weights(), *lstm_weights(), *states, *extra]
    return Op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [X()], table)


def rnn_operands():
    return [W(UNITS, FEATURES), W(UNITS, UNITS), W(UNITS), state(BATCH, UNITS)]


def rnn(activation):
    table = options("SequenceRNN", fusedActivationFunction=activation)
    return Op("UNIDIRECTIONAL_SEQUENCE_RNN", [X(BATCH, STEPS, FEATURES), *rnn_operands()], [X()], table)


def svdf():
    inputs = [X(BATCH, FEATURES, name="x"), W(8, FEATURES), W(8, 6), W(4), state(BATCH, 8 * 6)]
    return Op("SVDF", inputs, [X(name="y")], options("SVDF", rank=2, fusedActivationFunction=RELU))


FAN_IN = FEATURES + UNITS
# fmt: off
RECURRENT = {
    "LSTM": (lstm(), 4 * PER_UNIT_ROW * FAN_IN),
    "LSTM, time first": (lstm((STEPS, BATCH, FEATURES), settings={"timeMajor": True}), 4 * PER_UNIT_ROW * FAN_IN),
    "LSTM, one step": (lstm((BATCH, FEATURES)), 4 * BATCH * UNITS * FAN_IN),
    "LSTM, clipped": (lstm(settings={"cellClip": 0.3}), 4 * PER_UNIT_ROW * FAN_IN),
    "LSTM, coupled gates": (lstm(coupled=True, peephole=True), 3 * PER_UNIT_ROW * FAN_IN),
    "LSTM, normalized": (lstm(norm=True, peephole=True), 4 * PER_UNIT_ROW * FAN_IN),
    "LSTM, projected": (lstm(projection=2, settings={"projClip": 0.5}), PER_UNIT_ROW * (4 * (FEATURES + 2) + 2)),
    "LSTM, both ways": (bidirectional_lstm(), 2 * 4 * PER_UNIT_ROW * FAN_IN),
    "LSTM, both ways with a second input": (bidirectional_lstm(auxiliary=2), 2 * 4 * PER_UNIT_ROW * (FAN_IN + 2)),
    "LSTM, basic": (
        Op("LSTM", [X(BATCH, FEATURES), X(BATCH, UNITS), W(4 * UNITS, FAN_IN), W(4 * UNITS), X(BATCH, UNITS)],
           [X(), X(), X(), X()], options("LSTM", kernelType=1, fusedActivationFunction=TANH)),
        4 * BATCH * UNITS * FAN_IN),
    "RNN": (rnn(TANH), PER_UNIT_ROW * FAN_IN),
    "RNN, ReLU6": (rnn(RELU6), PER_UNIT_ROW * FAN_IN),
    "RNN, one step": (
        Op("RNN", [X(BATCH, FEATURES), *rnn_operands()], [X()], options("RNN", fusedActivationFunction=RELU)),
        BATCH * UNITS * FAN_IN),
    "RNN, both ways": (
        Op("BIDIRECTIONAL_SEQUENCE_RNN",
           [X(BATCH, STEPS, FEATURES), *rnn_operands(), *rnn_operands(), None, None, None], [X(), X()],
           options("BidirectionalSequenceRNN", fusedActivationFunction=TANH)),
        2 * PER_UNIT_ROW * FAN_IN),
    "SVDF": (svdf(), BATCH * 8 * (FEATURES + 6)),
}
# fmt: on


@pytest.mark.parametrize("op, macs", RECURRENT.values(), ids=RECURRENT)
def test_recurrent_operator(op, macs, tmp_path):
    conversion = convert(write(tmp_path, [op]))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == macs
    assert sum(weight.elements for weight in conversion.weights) == sum(
        tensor.data.size for tensor in op.inputs if tensor and tensor.data is not None
    )


@pytest.mark.parametrize("make", [svdf, lstm])
def test_the_new_state_continues_as_litert_does(make, tmp_path):
    conversion = convert(write(tmp_path, [make()]))
    feeds = sample(conversion)
    result, *next_states = [output.name for output in write_model(conversion.main).graph.output]
    interpreter = conversion.original.interpreter(keep_all=False)
    interpreter.allocate_tensors()
    for _ in range(3):
        interpreter.set_tensor(0, feeds[conversion.inputs[0].name])
        interpreter.invoke()
        got, *states = run_onnx(conversion, feeds, [result, *next_states])
        feeds |= {name.removesuffix(":next"): value for name, value in zip(next_states, states, strict=True)}
    np.testing.assert_allclose(got, interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), atol=1e-5)


def test_the_converters_cell_limit_is_left_out_on_both_sides(tmp_path):
    op = lstm((BATCH, 40, FEATURES), settings={"cellClip": 10.0})
    for bias in op.inputs[12:15]:
        bias.data += 4  # so that the cell grows by nearly 1 in each step
    conversion = convert(write(tmp_path, [op]))
    assert "LSTM" in [node.op_type for node in write_model(conversion.main).graph.node]
    assert "limit" in conversion.validation_caveat
    data = sample(conversion)[conversion.inputs[0].name]
    data[:, :25] = 0
    assert_matches_litert(conversion, **{conversion.inputs[0].name: 3 * data})


@pytest.mark.parametrize("largest_bias", [100, 2**31 - 1])
def test_integer_svdf_is_compared_unless_its_sums_wrap(largest_bias, tmp_path):
    inputs = [
        X(1, 16, dtype="int8", scale=0.02),
        Q(32, 16),
        Q(32, 6, dtype="int16"),
        Q(32, dtype="int32", scale=1e-5, low=largest_bias - 100, high=largest_bias),
        state(1, 32 * 6, dtype="int16", scale=0.001),
    ]
    output = X(dtype="int8", scale=0.04, zero_point=-128)
    conversion = convert(
        write(tmp_path, [Op("SVDF", inputs, [output], options("SVDF", rank=1, fusedActivationFunction=RELU))])
    )
    assert totals(conversion).macs == 32 * (16 + 6)
    if largest_bias == 100:
        assert_matches_litert(conversion, relative_error=0.01)
    else:
        assert "wrap" in conversion.why_no_original


def dense(data, weights, result):
    return Op("FULLY_CONNECTED", [data, weights, None], [result], options("FullyConnected"))


def handle(name):
    tensor = X(dtype="resource")
    return tensor, Op("VAR_HANDLE", [], [tensor], options("VarHandle", container="", sharedName=name))


def initializer(**values):
    handles = {name: handle(name) for name in values}
    assignments = [Op("ASSIGN_VARIABLE", [handles[name][0], value], []) for name, value in values.items()]
    return Graph([*(op for _, op in handles.values()), *assignments], [], [])


def test_a_written_variable_is_state_and_an_unwritten_one_is_a_weight(tmp_path):
    (memory, open_memory), (kernel, open_kernel) = handle("memory"), handle("kernel")
    old, weights, new, result = X(1, 4), X(4, 4), X(), X()
    main = [
        Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)),
        *(open_memory, open_kernel, Op("READ_VARIABLE", [memory], [old]), Op("READ_VARIABLE", [kernel], [weights])),
        dense(old, weights, new),  # feeds only the next invocation
        Op("ASSIGN_VARIABLE", [memory, new], []),
        Op("ADD", [X(1, 4), old], [result], options("Add")),
    ]
    conversion = convert(write(tmp_path, main, initializer(memory=W(1, 4), kernel=W(4, 4))))
    assert_matches_litert(conversion)
    assert_matches_litert(conversion)  # each run starts afresh
    assert totals(conversion).macs == 4 * 4
    assert [weight.elements for weight in conversion.weights] == [4 * 4]


def counting_loop(trips, make_carried, step):
    """The WHILE's options, and its condition and body. The first carried value counts the trips."""
    counter, going = X(dtype="int32"), X(dtype="bool")
    condition = Graph([Op("LESS", [counter, C(trips)], [going])], [counter, *make_carried()])
    count, next_count, carried = X(dtype="int32"), X(dtype="int32"), make_carried()
    ops, results = step(*carried)
    body = Graph(
        [Op("ADD", [count, C(1)], [next_count], options("Add")), *ops], [count, *carried], [next_count, *results]
    )
    return options("While", condSubgraphIndex=1, bodySubgraphIndex=2), condition, body


@pytest.mark.parametrize("trips", [0, 3])
def test_while(trips, tmp_path):
    def step(data, weights):
        result = X(2, 4)
        return [dense(data, weights, result)], [result, weights]

    table, *subgraphs = counting_loop(trips, lambda: [X(2, 4), X(4, 4)], step)
    result = X(2, 4)
    loop = Op("WHILE", [C(0), X(2, 4), W(4, 4)], [X(dtype="int32"), result, X(4, 4)], table)
    conversion = convert(write(tmp_path, Graph([loop], outputs=[result]), *subgraphs))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == trips * 2 * 4 * 4
    assert [weight.elements for weight in conversion.weights] == [4 * 4]


def test_while_with_a_growing_tensor(tmp_path):
    def step(data):
        doubled = X(2, 4)
        return [Op("CONCATENATION", [data, data], [doubled], options("Concatenation"))], [doubled]

    table, *subgraphs = counting_loop(3, lambda: [X(1, 4)], step)
    grown = X(1, 4)
    main = [Op("WHILE", [C(0), X(1, 4)], [X(dtype="int32"), grown], table), dense(grown, W(5, 4), X())]
    conversion = convert(write(tmp_path, main, *subgraphs))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == 2**3 * 5 * 4


@pytest.mark.parametrize("trips", [None, 3])
def test_a_value_that_is_overwritten_unread_counts(trips, tmp_path):
    def step(variable, data):
        product = X(1, 4)
        writes = [Op("ASSIGN_VARIABLE", [variable, value], []) for value in (product, data)]
        return [dense(data, W(4, 4), product), *writes], [variable, data]

    (memory, open_memory), data, last = handle("memory"), X(1, 4), X(1, 4)
    ops, subgraphs = step(memory, data)[0], []
    if trips:
        table, *subgraphs = counting_loop(trips, lambda: [X(dtype="resource"), X(1, 4)], step)
        ops = [Op("WHILE", [C(0), memory, data], [X(dtype="int32"), X(dtype="resource"), X(1, 4)], table)]
    main = [open_memory, *ops, Op("READ_VARIABLE", [memory], [last]), Op("NEG", [last], [X()])]
    conversion = convert(write(tmp_path, main, *subgraphs))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == (trips or 1) * 4 * 4


def test_while_that_writes_a_variable(tmp_path):
    def step(variable):
        old, new = X(1, 4), X(1, 4)
        ops = [
            Op("READ_VARIABLE", [variable], [old]),
            dense(old, W(4, 4), new),
            Op("ASSIGN_VARIABLE", [variable, new], []),
        ]
        return ops, [variable]

    table, *subgraphs = counting_loop(3, lambda: [X(dtype="resource")], step)
    (memory, open_memory), last = handle("memory"), X(1, 4)
    main = [
        Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=3)),
        open_memory,
        Op("WHILE", [C(0), memory], [X(dtype="int32"), X(dtype="resource")], table),
        Op("READ_VARIABLE", [memory], [last]),
        Op("ADD", [last, X(1, 4)], [X()], options("Add")),
    ]
    conversion = convert(write(tmp_path, main, *subgraphs, initializer(memory=W(1, 4))))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == 3 * 4 * 4


@pytest.mark.parametrize("taken, macs", [(True, 2 * 4 * 4), (False, 0)])
def test_if(taken, macs, tmp_path):
    main = [Op("IF", [C([taken], "bool"), X(2, 4)], [X(2, 4)], options("If", thenSubgraphIndex=1, elseSubgraphIndex=2))]
    conversion = convert(write(tmp_path, main, [dense(X(2, 4), W(4, 4), X(2, 4))], [Op("NEG", [X(2, 4)], [X(2, 4)])]))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == macs


def test_a_composite_counts_as_its_decomposition(tmp_path):
    table = options("StableHLOComposite", name="test.dense", decompositionSubgraphIndex=1, compositeAttributes=[0])
    main = [Op("STABLEHLO_COMPOSITE", [X(2, 4)], [X(2, 3)], table)]
    conversion = convert(write(tmp_path, main, [dense(X(2, 4), W(3, 4), X(2, 3))]))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == 2 * 3 * 4
