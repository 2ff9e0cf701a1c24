import codecs
from math import prod
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from converters.tensorflow.counting import count, count_validated, frozen, layer_macs, numbers, placeholder
from onnxflops import ModelError

v1 = tf.compat.v1


def dense(x, units, name):
    with tf.name_scope(name):
        return tf.nn.bias_add(x @ numbers(x.shape[-1], units), numbers(units))


def two_layers():
    tf.identity(dense(tf.nn.relu(dense(placeholder(None, 6), 4, "hidden"), name="features"), 1, "head"), "y")


def edited(path, change):
    graph_def = v1.GraphDef.FromString(path.read_bytes())
    change({node.name: node for node in graph_def.node})
    path.write_bytes(graph_def.SerializeToString())
    return path


def test_the_readmes_model():
    report = count_validated(Path(__file__).parents[3] / "fixtures" / "small_cnn.pb", input_shapes=(1, 224, 224, 3))
    blocks = 56**2 * 16 * (9 + 32) + 28**2 * 32 * (9 + 64) + 14**2 * 64 * (9 + 96)
    assert report.totals.macs == 112**2 * 16 * 27 + blocks + 96 * 10
    assert layer_macs(report)["block_1/depthwise"] == 56**2 * 16 * 9


def test_inputs_outputs_and_weights_are_found(tmp_path):
    report = count_validated(frozen(tmp_path, two_layers))
    assert [item.name for item in (*report.inputs, *report.outputs)] == ["x", "y"]
    assert {layer.name: layer.params for layer in report.layers if layer.params} == {"hidden": 24 + 4, "head": 4 + 1}


def test_cuts(tmp_path):
    path = frozen(tmp_path, two_layers)
    assert layer_macs(count_validated(path, input_shapes={"features:0": (3, 4)})) == {"head": 3 * 4}
    assert layer_macs(count_validated(path, output_nodes=["features"])) == {"hidden": 24}


def test_text_from_windows(tmp_path):
    path = frozen(tmp_path, two_layers, "graph.pbtxt")
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert count_validated(path).totals.macs == 24 + 4


DROPOUTS = {
    "floor": lambda x, p: x / p * tf.floor(p + tf.random.uniform(tf.shape(x))),
    "keep": lambda x, p: v1.nn.dropout(x, keep_prob=p),
    "rate": lambda x, p: tf.nn.dropout(x, rate=p),
    "cond": lambda x, p: tf.cond(
        placeholder(name="is_training", dtype=tf.bool), lambda: tf.nn.dropout(x, 0.5), lambda: x
    ),
}


@pytest.mark.parametrize("dropout", DROPOUTS.values(), ids=DROPOUTS)
def test_dropout_is_turned_off_and_free(dropout, tmp_path):
    path = frozen(tmp_path, lambda: dense(dropout(placeholder(2, 6), placeholder(name="dropout")), 4, "head"))
    report = count_validated(path)
    assert report.totals.flops == 2 * 2 * 24
    assert any("for inference" in note for note in report.notes)


def test_an_input_filled_with_a_value_still_costs(tmp_path):
    assert count(frozen(tmp_path, two_layers), input_values={"x": 1.0}).totals.macs == 24 + 4


def test_nested_loops_with_a_conditional(tmp_path):
    def build():
        def step(state, row):
            def inner(i, h):
                return i + 1, tf.cond(i < 2, lambda: tf.tanh(h @ numbers(4, 4)), lambda: h)

            return tf.while_loop(lambda i, h: i < 3, inner, (0, state + row))[1]

        tf.identity(tf.scan(step, placeholder(5, 1, 4), tf.zeros((1, 4))), "y")

    assert count_validated(frozen(tmp_path, build)).totals.macs == 5 * 2 * 16


def test_a_branch_that_the_data_chooses_counts_once(tmp_path):
    def build():
        x = placeholder(1, 4)

        def both_results():
            product = x @ numbers(4, 4)
            return product, -product

        tf.add(*tf.cond(tf.reduce_sum(x * x) >= 0, both_results, lambda: (x, x * 2))) + x

    report = count(frozen(tmp_path, build))
    assert (report.totals.macs, report.certainty, report.validation.status) == (16, "measured", "passed")


def test_an_unknown_op_is_opaque(tmp_path):
    def invent(nodes):
        nodes["features"].op = "Invented"
        nodes["features"].attr["_output_shapes"].list.shape.append(tf.TensorShape([1, 4]).as_proto())

    report = count(edited(frozen(tmp_path, two_layers), invent))
    assert (report.totals.macs, report.certainty) == (24 + 4, "lower_bound")
    assert "Invented" in report.uncounted[0].op


def test_a_new_size(tmp_path):
    def build():
        features = tf.nn.conv2d(placeholder(None, 4, 4, 1), numbers(3, 3, 1, 2), 1, "SAME", name="conv")
        dense(tf.reshape(features, [-1, 32], name="flatten"), 3, "head")

    path = frozen(tmp_path, build)
    assert count_validated(path, input_shapes=(1, 8, 8, 1), output_nodes=["conv"]).totals.macs == 64 * 2 * 9
    for size in (5, 8):  # the second would pass for a batch of four
        with pytest.raises(ModelError, match="at node 'flatten'"):
            count(path, input_shapes=(1, size, size, 1))


@pytest.mark.parametrize(("source", "message"), [("head/BiasAdd", "cycle"), ("nowhere", "dangling")])
def test_broken_wiring(source, message, tmp_path):
    def rewire(nodes):
        nodes["hidden/BiasAdd"].input[1] = source

    with pytest.raises(ModelError, match=message):
        count(edited(frozen(tmp_path, two_layers), rewire))


def test_a_truncated_file(tmp_path):
    path = frozen(tmp_path, two_layers)
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(ModelError, match="truncated"):
        count(path)


def test_a_loop_over_results_whose_size_the_data_decides(tmp_path):
    def build():
        x = placeholder(3, 4)
        kept = tf.boolean_mask(x, tf.reduce_sum(x * x, 1) >= 0)
        tf.identity(tf.map_fn(lambda scale: scale * kept @ numbers(4, 2), x[0]), "y")

    report = count(frozen(tmp_path, build))
    assert (report.totals.macs, report.certainty, report.validation.status) == (4 * 3 * 8, "measured", "passed")


@pytest.mark.parametrize(
    ("image", "kernel", "stride", "padding", "result"),
    [
        ((10, 9), (3, 3), 2, "VALID", (4, 4)),
        ((8, 8), (3, 3), 3, "VALID", (2, 2)),
        ((6, 6), (1, 5), 3, "SAME", (2, 2)),
        ((5, 6, 5), (2, 2, 2), 2, "VALID", (2, 3, 2)),
    ],
)
def test_a_transposed_convolution_that_leaves_pixels_out(image, kernel, stride, padding, result, tmp_path):
    def build():
        tf.nn.conv_transpose(placeholder(1, *result, 5), numbers(*kernel, 3, 5), (1, *image, 3), stride, padding)

    assert count_validated(frozen(tmp_path, build)).totals.macs == prod(result) * 5 * prod(kernel) * 3


def test_a_batch_norm_that_hands_its_stored_statistics_on(tmp_path):
    def build():
        ones = numbers(2) ** 2 + 1
        y, mean, _ = v1.nn.fused_batch_norm(placeholder(1, 4, 4, 2), ones, ones, ones, ones, is_training=False)
        tf.concat([tf.reshape(y, [-1]), mean], 0, name="y")

    assert count_validated(frozen(tmp_path, build)).totals.flops == 2 * 32


@pytest.mark.parametrize("update", [v1.assign_add, v1.assign_sub])
def test_an_update_of_a_reference_variable(update, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        total = v1.Variable(numbers(1, 4), use_resource=False, trainable=False)
        tf.matmul(update(total, placeholder(1, 4)), numbers(4, 3), name="y")
        session.run(total.initializer)
        prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
    report = count(f"{prefix}.meta", output_nodes=["y"])
    assert (report.totals.flops, report.certainty) == (4 + 2 * 12, "exact")


def test_a_graph_cut_off_between_two_nodes(tmp_path):
    def build():
        hidden = tf.matmul(placeholder(1, 4), numbers(4, 3), name="hidden")
        tf.matmul(hidden, tf.identity(tf.constant(numbers(3, 2), name="last")))

    path = frozen(tmp_path, build)
    assert not count(path).notes
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    path.write_bytes(tf.compat.v1.GraphDef(node=graph.node[:-1]).SerializeToString())
    with pytest.raises(ModelError, match=r"cut off.*'last'"):
        count(path)
    assert not count(path, output_nodes=["hidden"]).notes
    path.write_bytes(tf.compat.v1.GraphDef(node=graph.node[:3]).SerializeToString())
    assert "no `versions` field" in count(path).notes[0]


def test_a_traced_function_that_is_cut_off_is_refused(tmp_path):
    first, second = tf.Variable(numbers(4, 3)), tf.Variable(numbers(3, 2))
    function = tf.function(lambda x: tf.nn.relu(x @ first) @ second).get_concrete_function(tf.TensorSpec((1, 4)))
    nodes = list(convert_variables_to_constants_v2(function).graph.as_graph_def().node)
    kept = [node for node in nodes[: [node.op for node in nodes].index("Relu") + 1] if "_1" not in node.name]
    (path := tmp_path / "cut.pb").write_bytes(tf.compat.v1.GraphDef(node=kept).SerializeToString())
    with pytest.raises(ModelError, match="cut off"):
        count(path)
