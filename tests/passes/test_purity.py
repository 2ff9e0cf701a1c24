from dataclasses import fields

import numpy as np
import pytest

from graphs import model
from onnxflops._api.opening import open_model
from onnxflops._passes.backward import with_backward
from onnxflops._passes.canonical import canonical
from onnxflops_converters.common.conversion import Request

PASSES = {
    "canonical": lambda graph, weights: canonical(graph, lambda node: False),
    "backward": with_backward,
}


def snapshot(graph):
    things = [*graph.nodes, *(tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))]
    values = (getattr(thing, field.name) for thing in things for field in fields(thing))
    return [list(value) if isinstance(value, list) else value for value in values]


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_leaves_its_input_as_it_was(name):
    text = """(float[1,4] x) => (y) {
        first = MatMul(zeros, w)  h = Add(first, x)  g = MatMul(h, w)  b = Add(g, bias)
        s = Sigmoid(b)  y = Mul(b, s) }"""
    with open_model(model(text, w=(4, 4), bias=(4,), zeros=np.zeros((1, 4), np.float32)), Request()) as opened:
        graph = opened.prepared.trace()
    before = snapshot(graph)
    result = PASSES[name](graph, opened.prepared.weights)
    assert len(result.nodes) != len(graph.nodes)
    assert snapshot(graph) == before
