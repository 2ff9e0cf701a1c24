import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from onnxflops_converters.common.builder import GraphBuilder
from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.common.inputs import PinnedInput
from onnxflops_converters.common.origin import Origin
from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.common.signatures import choose_signature


def vector(name):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2])


def run(model):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.float32([1, 2])})[0]


def test_a_built_model_runs_with_the_constants_that_it_reads():
    graph = GraphBuilder(origin=Origin("pytorch", "aten.mul", "mul", ("block", "gate")))
    names = [graph.names.store("w", np.float32([value, 5])) for value in (2, 3)]
    node = graph.add_node("Mul", ["x", names[1]], ["y"], {"unset": None})
    model = graph.model([vector("x")], [vector("y")])
    assert [tensor.name for tensor in model.graph.initializer] == ["w_1"]
    assert run(model).tolist() == [3, 10]
    assert {entry.key: entry.value for entry in node.metadata_props}["onnxflops.layer"] == "block.gate"


def test_a_model_with_a_random_op_runs():
    graph = GraphBuilder()
    graph.add_node("RandomUniformLike", ["x"], ["y"], {"low": 4.0, "high": 5.0})
    assert (run(graph.model([vector("x")], [vector("y")])) >= 4).all()


def test_an_opaque_node_keeps_the_options_that_onnx_can_hold():
    graph = GraphBuilder()
    plain = {"size": np.int32(3), "axes": (1, 2), "mode": "same"}
    others = {"none": None, "empty": [], "mixed": [1, "a"], "nested": [[1]], "huge": 2**63}
    node = graph.add_opaque("org.example", "Odd", ["x"], [vector("y")], plain | others)
    assert {item.name: helper.get_attribute_value(item) for item in node.attribute} == {
        "size": 3,
        "axes": [1, 2],
        "mode": b"same",
    }
    onnx.checker.check_model(graph.model([vector("x")], [vector("y")]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "int64", "bool"])
def test_a_sample_differs_from_a_blank_one(dtype):
    full, blank = (sample_input(PinnedInput("x", (4, 5), dtype), blank=blank) for blank in (False, True))
    assert {(array.shape, array.dtype.name) for array in (full, blank)} == {((4, 5), dtype)}
    assert full.any()
    assert not blank.any()


def test_signatures():
    assert choose_signature([], None) == (None, [])
    assert choose_signature(["a"], None) == choose_signature(["serving_default", "a"], "a") == ("a", [])
    name, (note,) = choose_signature(["a", "serve", "serving_default"], None)
    assert (name, note.endswith("chooses a.")) == ("serving_default", True)
    with pytest.raises(ConversionError, match="--signature: a, b"):
        choose_signature(["a", "b"], None)
    with pytest.raises(ConversionError, match="no signature 'c'"):
        choose_signature(["a", "b"], "c")
