"""ONNX's own node tests: every op, at the shapes that the specification's authors stored."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import onnxflops


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def tensor_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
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
