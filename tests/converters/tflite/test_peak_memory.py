"""The peak of activations against the head of TFLite Micro's arena. It rounds each tensor up to 16 bytes."""

import re

import numpy as np
import pytest

from converters.tflite.flatbuffer import C, Graph, Op, Q, W, X, options, write
from onnxflops._api import tasks
from onnxflops._api.options import read_options

RELU6 = 3


def count(path, **more):
    return tasks.count(path, read_options(validate=False, **more), lambda stage: None)


def int8(*shape, **more):
    return X(*shape, dtype="int8", scale=0.1, **more)


def conv(data, channels, name=""):
    weights = [Q(channels, 1, 1, data.shape[3]), Q(channels, dtype="int32", scale=0.001)]
    table = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=RELU6)
    return Op("CONV_2D", [data, *weights], [int8(*data.shape[:3], channels, name=name)], table)


def then(op, op_type, *more, shape=None, table=None):
    data = op.outputs[0]
    return Op(op_type, [data, *more], [X(*shape or data.shape, dtype=data.dtype, scale=data.scale)], table)


def fused_activation():
    first = conv(int8(1, 8, 8, 2, name="image"), 16, "wide/Relu6")
    return [[first, conv(first.outputs[0], 1)]]


def residual():
    first = conv(int8(1, 8, 8, 1), 4)
    second = conv(first.outputs[0], 4)
    return [[first, second, then(second, "ADD", *first.outputs, table=options("Add"))]]


def separate(op_type, *more, **keywords):
    first = conv(int8(1, 8, 8, 1), 4)
    return [[first, then(first, op_type, *more, **keywords)]]


def early_output():
    first = conv(int8(1, 8, 8, 1), 1)
    second = conv(first.outputs[0], 2)
    third = conv(second.outputs[0], 8)
    return [Graph([first, second, third], outputs=[*first.outputs, *third.outputs])]


def branches():
    flag, data = X(1, dtype="bool"), X(1, 16)
    choice = Op("IF", [flag, data], [X(1, 16)], options("If", thenSubgraphIndex=1, elseSubgraphIndex=2))
    up = Op("FULLY_CONNECTED", [X(1, 16), W(64, 16), None], [X(1, 64)], options("FullyConnected"))
    down = Op("FULLY_CONNECTED", [*up.outputs, W(16, 64), None], [X(1, 16)], options("FullyConnected"))
    return [[choice], [up, down], [Op("RELU", [X(1, 16)], [X(1, 16)])]]


def loop():
    table = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    main = Op("WHILE", [C([0]), X(1, 16)], [X(1, dtype="int32"), X(1, 16)], table)
    less = Op("LESS", [X(1, dtype="int32"), C([3])], [X(1, dtype="bool")])
    step = Op("ADD", [X(1, dtype="int32"), C([1])], [X(1, dtype="int32")], options("Add"))
    dense = Op("FULLY_CONNECTED", [X(1, 16), W(16, 16), None], [X(1, 16)], options("FullyConnected"))
    return [
        [main],
        Graph([less], [less.inputs[0], X(1, 16)]),
        Graph([step, dense], outputs=step.outputs + dense.outputs),
    ]


MODELS = {
    "fused activation": (fused_activation, 64 * (2 + 16)),
    "residual": (residual, 3 * 64 * 4),
    "separate activation": (lambda: separate("RELU"), 2 * 64 * 4),
    "reshape": (lambda: separate("RESHAPE", C([1, 256]), shape=(1, 256)), 2 * 64 * 4),
    "transpose": (lambda: separate("TRANSPOSE", C([0, 2, 1, 3])), 2 * 64 * 4),
    "early output": (early_output, 64 * (1 + 2 + 8)),
    "branches": (branches, 1 + 4 * (16 + 16 + 16 + 64)),
    "loop": (loop, 2 * 4 + 4 * 4 * 16),  # the counter's result, and the data's operand and result, inside and outside
}


@pytest.mark.parametrize("name", MODELS)
def test_the_peak_is_what_tflite_micro_plans(name, tmp_path, capfd):
    build, expected = MODELS[name]
    report = count(path := write(tmp_path, *build()))
    assert report.totals.memory.peak_activation_bytes == sum(item.bytes for item in report.peak.tensors)
    assert report.totals.memory.peak_activation_bytes == expected
    runtime = pytest.importorskip("tflite_micro").runtime
    runtime.Interpreter.from_file(str(path), arena_size=100_000).print_allocations()
    head = int(re.search(r"allocation head (\d+)", capfd.readouterr().err).group(1))
    assert sum(-(-item.bytes // 16) * 16 for item in report.peak.tensors) == head


def test_the_command_names_the_layer_and_the_files_tensors(cli, tmp_path):
    done = cli("count", write(tmp_path, *fused_activation()), "--memory", "--max-memory", "1KiB", status=1)
    assert "1,152 bytes, in wide" in done.stdout
    assert re.search(r"wide/Relu6 +1×8×8×16 +int8 +1,024\nimage +1×8×8×2 +int8 +128\n", done.stdout)
    assert "1,152 bytes of activations in 'wide' exceed --max-memory 1,024" in done.stderr


def test_the_peak_follows_a_new_input_size(tmp_path):
    report = count(write(tmp_path, *fused_activation()), input_shapes=(1, 4, 4, 2))
    assert report.totals.memory.peak_activation_bytes == 16 * (2 + 16)


def test_expanded_float16_weights_are_no_activations(tmp_path):
    expand = Op("DEQUANTIZE", [C(np.ones((8, 16)), "float16")], [X(8, 16)])
    dense = Op("FULLY_CONNECTED", [X(1, 16), *expand.outputs, None], [X(1, 8)], options("FullyConnected"))
    assert count(write(tmp_path, [expand, dense])).totals.memory.peak_activation_bytes == 4 * (16 + 8)


def test_a_shape_that_depends_on_the_data_is_measured(tmp_path):
    found = Op("WHERE", [X(32, dtype="bool", name="mask")], [X(1, 1, dtype="int64")])
    path = write(tmp_path, [found, then(found, "ADD", C(1, "int64"), table=options("Add"))])
    report = count(path, input_data={"mask": np.arange(32) < 20})
    assert report.totals.memory.peak_activation_bytes == 2 * 20 * 8
