"""ONNX's own node tests: every op, at the shapes that the specification's authors stored."""

import warnings
from functools import partial

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import onnxflops


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def tensor_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        graph = case.model.graph
        standard = all(node.domain in ("", "ai.onnx") for node in graph.node)
        if standard and all(item.type.HasField("tensor_type") for item in (*graph.input, *graph.output)):
            yield case


def test_node_cases_are_counted_in_full_with_the_stored_shapes():
    cases = list(tensor_cases())
    incomplete, wrong = {}, {}
    for case in cases:
        inputs, outputs = case.data_sets[0]
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for output in model.graph.output:  # the answers must not be in the question
            output.type.tensor_type.ClearField("shape")
        del model.graph.value_info[:]
        data = {item.name: as_array(value) for item, value in zip(model.graph.input, inputs, strict=True)}
        try:
            report = onnxflops.count(model, input_data=data)
        except onnxflops.ModelError as error:
            incomplete[case.name] = str(error)
            continue
        shapes = [output.shape for output in report.outputs]
        stored = [as_array(value).shape for value in outputs]
        if any(shape not in (None, expected) for shape, expected in zip(shapes, stored, strict=True)):
            wrong[case.name] = (shapes, stored)
        elif report.uncounted or None in shapes:
            incomplete[case.name] = report.uncounted[:1]
    print(f"{len(cases) - len(incomplete) - len(wrong)} of {len(cases)} counted in full; not: {incomplete}")
    assert len(cases) > 1500
    assert wrong == {}
    assert len(incomplete) <= len(cases) // 100, incomplete


def products(multiply, *operands):
    """With operands of ones, each term of each sum adds one."""
    return int(multiply(*(np.ones(operand.shape) for operand in operands)).sum())


def convolution(weight_index):
    """Each weight is used once at each position of the output."""
    return lambda x, y, _: x[weight_index].size * y[0].size // y[0].shape[1]


def gemm(x, y, attributes):
    a, b = (x[index].mT if attributes.get(name) else x[index] for index, name in enumerate(("transA", "transB")))
    return products(np.matmul, a, b)


def einsum(x, y, attributes):
    terms = products(partial(np.einsum, attributes["equation"].decode()), *x)
    return terms if len(x) == 2 and terms > y[0].size else 0


def attention(x, y, _):
    """Each element of the queries meets each key, and each element of the result sums over all values."""
    keys = x[1].shape[-2] + (x[4].shape[-2] if len(x) > 4 and x[4] is not None else 0)
    return (x[0].size + y[0].size) * keys


def linear_attention(x, y, attributes):
    """Each token writes the state, a delta rule reads it first, and each element of the result reads one column."""
    state = y[1]
    passes = 2 if b"delta" in attributes.get("update_rule", b"gated_delta") else 1
    return passes * state.size * x[0].shape[1] + y[0].size * state.shape[2]


def recurrence(x, y, _):
    """Each weight is used once for each token."""
    return (x[1].size + x[2].size) * x[0].size // x[0].shape[-1]


# From a case's stored inputs, its stored outputs and its attributes.
MACS = {
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv", "CausalConvWithState"), convolution(1)),
    "QLinearConv": convolution(3),
    "ConvTranspose": lambda x, y, _: x[1].size * x[0].size // x[0].shape[1],
    **dict.fromkeys(("MatMul", "MatMulInteger"), lambda x, y, _: products(np.matmul, x[0], x[1])),
    "QLinearMatMul": lambda x, y, _: products(np.matmul, x[0], x[3]),
    "GroupedMatMul": lambda x, y, _: y[0].size * x[0].shape[-1],
    "AffineGrid": lambda x, y, _: y[0].size * x[0].shape[-1],
    "Gemm": gemm,
    "Einsum": einsum,
    "Attention": attention,
    "LinearAttention": linear_attention,
    **dict.fromkeys(("RNN", "GRU", "LSTM"), recurrence),
}


def test_each_contraction_has_the_macs_of_an_independent_count():
    counted, expected, seen = {}, {}, set()
    for case in tensor_cases():
        node, *others = case.model.graph.node
        if others or node.op_type not in MACS:
            continue
        inputs, outputs = case.data_sets[0]
        data = {item.name: as_array(value) for item, value in zip(case.model.graph.input, inputs, strict=True)}
        attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        operands, results = [data.get(name) for name in node.input], [as_array(value) for value in outputs]
        expected[case.name] = MACS[node.op_type](operands, results, attributes)
        counted[case.name] = onnxflops.count(case.model, input_data=data).totals.macs
        seen.add(node.op_type)
    assert seen == set(MACS)
    assert counted == expected
