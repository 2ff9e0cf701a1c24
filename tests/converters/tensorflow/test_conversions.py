"""What the converted graph itself holds: origins, weights and opaque nodes."""

import json

import keras
import onnx
import pytest
import tensorflow as tf

from converters.tensorflow.counting import count, count_validated, frozen, numbers, placeholder
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.tensorflow import graphdef
from onnxflops_converters.tensorflow.graph import handlers, tracing
from onnxflops_converters.tensorflow.keras.models import convert_model
from onnxflops_ir.writing import write_model


def tags(node):
    return {entry.key.removeprefix("onnxflops."): entry.value for entry in node.metadata_props}


def test_nodes_say_where_they_came_from():
    inner = keras.Sequential([keras.layers.Conv2D(4, 1, groups=2, name="grouped")], name="block")
    model = keras.Sequential([keras.Input((3, 3, 2)), keras.layers.Conv2D(4, 1, name="plain"), inner])
    conversion = convert_model(model, Request())
    found = [tags(node) for node in write_model(conversion.main).graph.node if node.op_type == "Conv"]
    assert [(json.loads(item["path"]), item["layer_class"], item.get("source_variant")) for item in found] == [
        (["plain"], "Conv2D", None),
        (["block", "grouped"], "Conv2D", "compiled"),  # Keras leaves groups to XLA
    ]
    assert {tags(node)["framework"] for node in write_model(conversion.main).graph.node} == {"tensorflow"}
    assert {weight.path for weight in conversion.weights} == {("plain",), ("block", "grouped")}


def test_a_plain_call_is_not_compiled(tmp_path):
    path = frozen(tmp_path, lambda: tf.function(lambda x: x @ numbers(3, 2))(placeholder(1, 3)))
    nodes = write_model(graphdef.convert_file(path, Request()).main).graph.node
    assert [tags(node).get("source_variant") for node in nodes if node.op_type == "MatMul"] == [None]


def test_a_frozen_graph_and_its_conversion_have_the_same_parameters(tmp_path):
    def build():
        shuffled = tf.nn.depth_to_space(tf.nn.conv2d(placeholder(1, 4, 4, 2), numbers(3, 3, 2, 4), 1, "SAME"), 2)
        tf.nn.bias_add(shuffled, numbers(1)) * tf.constant([255.0])

    path = frozen(tmp_path, build)
    onnx.save(write_model(graphdef.convert_file(path, Request()).main), tmp_path / "m.onnx")
    assert [count(file).totals.params for file in (path, tmp_path / "m.onnx")] == [3 * 3 * 2 * 4 + 1] * 2


def slip(*arguments):
    return [][0]


def test_a_slip_in_a_handler_is_ours(tmp_path, monkeypatch):
    monkeypatch.setitem(handlers.HANDLERS, "Erfc", slip)
    path = frozen(tmp_path, lambda: tf.math.erfc(placeholder(1, 3) @ numbers(3, 2)))
    with pytest.raises(IndexError):
        graphdef.convert_file(path, Request())
    monkeypatch.delenv("ONNXFLOPS_DEBUG")
    (node,) = (node for node in write_model(graphdef.convert_file(path, Request()).main).graph.node if node.domain)
    assert "a bug in onnxflops" in node.doc_string
    assert count(path).totals.macs == 6


def test_a_slip_while_tracing_is_ours(monkeypatch):
    monkeypatch.setattr(tracing, "specs", None)
    with pytest.raises(TypeError):
        convert_model(keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]), Request())


def written(x, step):
    start = tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=(None, 2))
    body = lambda i, rows: (i + step, rows.write(i, x[: i + 1] @ numbers(4, 2)))  # noqa: E731
    return tf.while_loop(lambda i, rows: i < 3, body, (0, start))[1].concat()


def pushed(x):
    def body(i, rows):
        return i + 1, tf.raw_ops.TensorListPushBack(input_handle=rows, tensor=x[: i + 1] @ numbers(4, 2))

    start = tf.raw_ops.EmptyTensorList(element_shape=[-1, 2], max_num_elements=-1, element_dtype=tf.float32)
    rows = tf.while_loop(lambda i, rows: i < 3, body, (0, start))[1]
    return tf.raw_ops.TensorListConcat(input_handle=rows, element_dtype=tf.float32, element_shape=[None, 2])[0]


LOOPS = {"own step": lambda x: written(x, 1), "outer step": lambda x: written(x, tf.constant(1)), "pushed": pushed}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize("version", [1, 2])
def test_a_loop_that_appends_rows_of_different_lengths(loop, version, tmp_path):
    if version == 1:
        model = frozen(tmp_path, lambda: tf.identity(loop(placeholder(3, 4)), "y"))
        report = count_validated(model, output_nodes=["y"])
    else:
        report = count_validated(tf.function(lambda x: loop(x), [tf.TensorSpec((3, 4))], autograph=False))
    assert report.totals.macs == (1 + 2 + 3) * 4 * 2
