import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from onnxflops._onnx.load import OnnxModel
from onnxflops._onnx.runtime import open_model
from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.common.signatures import choose_signature
from onnxflops_ir.builder import GraphBuilder
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Input
from onnxflops_ir.origin import Origin
from onnxflops_ir.program import Port, tensor_type
from onnxflops_ir.writing import write_model, write_node


def vector(name):
    return Port(name, tensor_type(onnx.TensorProto.FLOAT, (2,)))


def run(model):
    return open_model(OnnxModel(model), onnxruntime.SessionOptions()).run(None, {"x": np.float32([1, 2])})[0]


def test_a_built_model_runs_with_the_constants_that_it_reads():
    graph = GraphBuilder(origin=Origin("pytorch", "aten.mul", "mul", ("block", "gate")))
    names = [graph.names.store("w", np.float32([value, 5])) for value in (2, 3)]
    graph.add_step("Mul", ["x", names[1]], ["y"], {"unset": None})
    model = write_model(graph.main_graph([vector("x")], [vector("y")]))
    assert [tensor.name for tensor in model.graph.initializer] == ["w_1"]
    assert run(model).tolist() == [3, 10]
    assert {entry.key: entry.value for entry in model.graph.node[0].metadata_props}["onnxflops.layer"] == "block.gate"


def test_a_model_with_a_random_op_runs():
    graph = GraphBuilder()
    graph.add_step("RandomUniformLike", ["x"], ["y"], {"low": 4.0, "high": 5.0})
    assert (run(write_model(graph.main_graph([vector("x")], [vector("y")]))) >= 4).all()


def test_an_opaque_node_keeps_the_options_that_onnx_can_hold():
    graph = GraphBuilder()
    plain = {"size": np.int32(3), "axes": (1, 2), "mode": "same"}
    others = {"none": None, "empty": [], "mixed": [1, "a"], "nested": [[1]], "huge": 2**63}
    node = write_node(graph.add_opaque("org.example", "Odd", ["x"], [vector("y")], plain | others))
    assert {item.name: helper.get_attribute_value(item) for item in node.attribute} == {
        "size": 3,
        "axes": [1, 2],
        "mode": b"same",
    }
    onnx.checker.check_model(write_model(graph.main_graph([vector("x")], [vector("y")])))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "int64", "bool"])
def test_a_sample_differs_from_a_blank_one(dtype):
    full, blank = (sample_input(Input("x", (4, 5), dtype), blank=blank) for blank in (False, True))
    assert {(array.shape, array.dtype.name) for array in (full, blank)} == {((4, 5), dtype)}
    assert full.any()
    assert not blank.any()


def test_signatures():
    assert choose_signature([], None) == (None, [])
    assert choose_signature(["a"], None) == choose_signature(["serving_default", "a"], "a") == ("a", [])
    name, (note,) = choose_signature(["a", "serve", "serving_default"], None)
    assert (name, note.endswith("chooses a.")) == ("serving_default", True)
    with pytest.raises(ModelError, match="--signature: a, b"):
        choose_signature(["a", "b"], None)
    with pytest.raises(ModelError, match="no signature 'c'"):
        choose_signature(["a", "b"], "c")
