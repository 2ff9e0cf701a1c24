"""Files that cannot be counted, malformed operators, and bugs of ours."""

import numpy as np
import pytest

from converters.tflite.flatbuffer import (
    C,
    Graph,
    Op,
    X,
    convert,
    options,
    write,
)
from converters.tflite.networks import convolution, dense, network
from onnxflops_converters.tflite.operators import TRANSLATORS
from onnxflops_ir.errors import ModelError
from onnxflops_ir.writing import write_model


def test_a_bug_in_a_translator_is_ours(tmp_path, monkeypatch):
    path = write(tmp_path, network(("NEG", [], (1, 4, 4, 4), None)))
    convert(path)  # which registers the translators
    monkeypatch.setitem(TRANSLATORS, "NEG", lambda op: [][0])
    with pytest.raises(IndexError):
        convert(path)
    monkeypatch.delenv("ONNXFLOPS_DEBUG")
    conversion = convert(path)
    assert "NEG in layer 'tail' was not converted: a bug in onnxflops" in conversion.notes[-1]
    assert [node.op_type for node in write_model(conversion.main).graph.node if node.domain] == ["NEG"]


MALFORMED = {
    "stride is not positive": convolution(X(1, 4, 4, 3), X(1, 4, 4, 4), stride=0),
    "input 0 has rank 2": convolution(X(4, 3), X(4, 4)),
    "input 1 is missing": Op("MUL", [X(4)], [X(4)]),
    "results, not 2": Op("NEG", [X(4)], [X(4), X(4)]),
    "axis that a tensor of rank 1 lacks": Op("SUM", [X(4), C([3])], [X()], options("Reducer")),
}


@pytest.mark.parametrize("cause, op", MALFORMED.items(), ids=MALFORMED)
def test_a_malformed_operator_stays_opaque_and_says_why(cause, op, tmp_path):
    (node,) = (node for node in write_model(convert(write(tmp_path, [op])).main).graph.node if node.domain)
    assert cause in node.doc_string


def short_of_data():
    op = dense(X(1, 4), 4)
    op.inputs[1].data = np.zeros(3, np.float32)
    return [op]


def cycle():
    first, second = X(4, name="first"), X(4, name="second")
    return [Op("NEG", [second], [first]), Op("NEG", [first], [second])]


UNUSABLE = {
    "quantization does not fit its type": [Op("NEG", [X(4, dtype="uint32", scale=0.1)], [X(4)])],
    "Edge TPU.*before compilation": [Op("edgetpu-custom-op", [X(1, 4)], [X(1, 4)])],
    "needs 80 bytes, but has 12": short_of_data(),
    "'lost' has no data": Graph([Op("NEG", [X(4, name="lost")], [X(4)])], inputs=[]),
    "'second' .* cycle": cycle(),
    "call each other in a cycle": [Op("IF", [X(dtype="bool")], [X()], options("If"))],
    "subgraph 7": [Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=7))],
}


@pytest.mark.parametrize("cause, graph", UNUSABLE.items(), ids=UNUSABLE)
def test_unusable_file(cause, graph, tmp_path):
    with pytest.raises(ModelError, match=cause):
        convert(write(tmp_path, graph))


def test_every_truncation_is_named(tmp_path):
    path = write(tmp_path, network())
    content = path.read_bytes()
    for length in range(0, len(content) - 8, 13):
        path.write_bytes(content[:length])
        with pytest.raises(ModelError, match="truncated or corrupt"):
            convert(path)
