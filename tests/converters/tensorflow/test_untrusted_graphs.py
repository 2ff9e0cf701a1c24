"""No op in a file leaves a marker, unless the file is trusted."""

import json

import h5py
import pytest
import tensorflow as tf
import tf_keras

from converters.tensorflow.counting import count, count_validated, frozen, numbers, placeholder
from onnxflops_converters.tensorflow.graph.harmless import HARMLESS

raw, v1 = tf.raw_ops, tf.compat.v1


def write_summary(path):
    writer = raw.SummaryWriter(shared_name=path)
    return raw.CreateSummaryFileWriter(writer=writer, logdir=path, max_queue=1, flush_millis=1, filename_suffix="")


WRITERS = {
    "WriteFile": lambda path: raw.WriteFile(filename=path, contents="x"),
    "Save": lambda path: raw.Save(filename=path, tensor_names=["a"], data=[1.0]),
    "SaveV2": lambda path: raw.SaveV2(prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1.0]),
    "PrintV2": lambda path: raw.PrintV2(input="x", output_stream=f"file://{path}"),
    "CreateSummaryFileWriter": write_summary,
}


@pytest.fixture
def markers(tmp_path):
    (tmp_path / "markers").mkdir()
    return tmp_path / "markers"


def left_in(markers):
    return {path.name.partition(".")[0] for path in markers.iterdir()}


def all_writers(markers):
    return [write(str(markers / name)) for name, write in WRITERS.items()]


def network(x, weight, markers, place):
    def step(x):
        with tf.control_dependencies(all_writers(markers) if place != "saver" else []):
            return tf.tanh(tf.matmul(x, weight))

    if place == "loop":
        x = tf.while_loop(lambda i, x: i < 1, lambda i, x: (i + 1, step(x)), (0, x))[1]
    else:
        x = tf.function(step, autograph=False)(x) if place == "call" else step(x)
    return tf.identity(x, "y")


def frozen_graph(folder, markers, place):
    return frozen(folder, lambda: network(placeholder(1, 4), tf.constant(numbers(4, 4)), markers, place))


def checkpoint(folder, markers, place, restorer=None):
    with tf.Graph().as_default(), v1.Session() as session:
        weight = v1.get_variable("w", initializer=numbers(4, 4))
        network(placeholder(1, 4), weight, markers, place)
        saver = v1.train.Saver()
        session.run(weight.initializer)
        saver.save(session, str(folder / "m"))
        if place == "saver":
            own = session.graph.get_operation_by_name(saver.saver_def.restore_op_name)
            saver.saver_def.restore_op_name = (
                restorer(weight) if restorer else tf.group(own, all_writers(markers))
            ).name
            saver.export_meta_graph(str(folder / "m.meta"))
    return folder / "m.meta"


def saved_model(folder, markers, place):
    module = tf.Module()
    module.weight = tf.Variable(numbers(4, 4))
    serve = tf.function(lambda x: {"y": network(x, module.weight, markers, place)}, autograph=False)
    tf.saved_model.save(module, str(folder / "m"), serve.get_concrete_function(tf.TensorSpec((1, 4))))
    if place == "saver":
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        file = folder / "m" / "saved_model.pb"
        model = SavedModel.FromString(file.read_bytes())
        [restore] = [f for f in model.meta_graphs[0].graph_def.library.function if "restore" in f.signature.name]
        extra = tf.function(lambda: all_writers(markers) and None, autograph=False).get_concrete_function().function_def
        for node in extra.node_def:
            node.name, node.input[:] = (
                f"x{node.name}",
                [name.replace("^", "^x") if "^" in name else f"x{name}" for name in node.input],
            )
            restore.node_def.append(node)
            restore.control_ret[node.name] = node.name
            restore.signature.control_output.append(node.name)
        file.write_bytes(model.SerializeToString())
    return folder / "m"


@pytest.mark.parametrize(
    ("export", "place"),
    [(export, place) for export in (frozen_graph, checkpoint, saved_model) for place in ("top", "loop", "call")]
    + [(checkpoint, "saver"), (saved_model, "saver")],
)
def test_files_are_written_only_when_trusted(export, place, tmp_path, markers):
    path = export(tmp_path, markers, place)
    for report in (count(path, output_nodes=["y"], validate=False), count_validated(path, output_nodes=["y"])):
        assert report.totals.macs == 4 * 4
        assert any(", ".join(sorted(WRITERS)) in note for note in report.notes)
    assert not left_in(markers)
    assert not any("Not run" in note for note in count_validated(path, output_nodes=["y"], trust_code=True).notes)
    assert left_in(markers) == set(WRITERS)


def test_a_trial_run_finds_shapes_and_writes_nothing(tmp_path, markers):
    def build():
        with tf.control_dependencies(all_writers(markers)):
            words = tf.strings.split(tf.fill([1], "a b c"), " ").values
        rows = tf.cast(tf.strings.length(words), tf.float32)[:, None] * placeholder(1, 4)
        tf.matmul(rows, numbers(4, 2), name="y")

    assert count(frozen(tmp_path, build), output_nodes=["y"]).totals.macs == 3 * 4 * 2
    assert not left_in(markers)


@pytest.mark.parametrize("debug", [raw.DebugIdentity, raw.DebugNanCount])
def test_a_stateless_op_that_writes_is_not_run_for_a_shape(debug, tmp_path, markers):
    def build():
        zero = debug(input=tf.zeros([1]), tensor_name="t:0", debug_urls=["file://FOLDER"])
        y = tf.matmul(placeholder(1, 4), numbers(4, 2))
        tf.reshape(y, [tf.cast(tf.reshape(zero, []), tf.int32) + 2], name="y")

    build_here = tmp_path / "graph.pbtxt"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)  # building the graph runs the op too
        text = frozen(tmp_path, build, build_here.name).read_text()
    build_here.write_text(text.replace("FOLDER", markers.as_posix()))
    assert count(build_here).totals.macs == 4 * 2
    assert not left_in(markers)


def test_a_result_that_needs_another_file_is_not_computed(tmp_path):
    (tmp_path / "other").write_text("abc")

    def build():
        rows = raw.DecodeRaw(bytes=tf.io.read_file(str(tmp_path / "other")), out_type=tf.uint8)
        tf.matmul(tf.cast(rows, tf.float32)[:, None] * placeholder(1, 4), numbers(4, 2))

    report = count(frozen(tmp_path, build))
    assert (report.certainty, report.totals.macs) == ("lower_bound", 0)
    assert any("ReadFile" in note for note in report.notes)


def test_a_saver_reads_only_the_model_s_files(tmp_path, markers):
    def from_elsewhere(weight):
        return weight.assign(
            raw.RestoreV2(
                prefix=str(tmp_path / "absent"), tensor_names=["w"], shape_and_slices=[""], dtypes=[tf.float32]
            )[0],
            read_value=False,
        )

    assert count_validated(checkpoint(tmp_path, markers, "saver", from_elsewhere), output_nodes=["y"]).totals.macs == 16


def test_a_saver_that_cannot_run_leaves_the_count(tmp_path, markers):
    def from_a_file(weight):
        return weight.assign(
            tf.io.parse_tensor(tf.io.read_file(str(tmp_path / "absent")), tf.float32), read_value=False
        )

    report = count_validated(checkpoint(tmp_path, markers, "saver", from_a_file), output_nodes=["y"])
    assert report.totals.macs == 16
    assert "random weights" in report.validation.detail


def test_no_allowed_op_names_a_file_or_an_address():
    """A new TensorFlow may add to the families that are allowed."""
    from tensorflow.python.framework import op_def_registry

    signatures = [op_def_registry.get(name) for name in HARMLESS]
    words = {"file", "filename", "filenames", "path", "dir", "url", "urls", "address", "prefix", "token", "region"}
    arguments = [(op.name, item.name) for op in signatures for item in (*op.input_arg, *op.attr)]
    assert [pair for pair in arguments if words.intersection(pair[1].split("_"))] == []


@pytest.mark.parametrize("kind", ["TFOpLambda", "TensorFlowOpLayer"])
def test_a_keras_layer_that_holds_a_raw_op_is_not_run(kind, tmp_path, markers):
    x = tf_keras.Input((4,))
    y = tf_keras.layers.Dense(3)(x)
    tf_keras.Model(x, tf.abs(y)).save(path := tmp_path / "m.h5")
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        layer = config["config"]["layers"][-1]
        options = {"tensor_name": "t:0", "debug_urls": [f"file://{markers}"]}
        if kind == "TFOpLambda":
            layer["config"]["function"] = "raw_ops.DebugIdentity"
            layer["inbound_nodes"][0][3] = options
        else:
            from google.protobuf.json_format import MessageToDict

            with tf.Graph().as_default():
                node = MessageToDict(raw.DebugIdentity(input=placeholder(1, 3), **options).op.node_def)
            layer.update(class_name=kind, config={"name": layer["name"], "node_def": node, "constants": {}})
        file.attrs["model_config"] = json.dumps(config)
    report = count(path)
    assert (report.totals.macs, report.certainty) == (4 * 3, "lower_bound")
    assert any("DebugIdentity" in note for note in report.notes)
    assert not left_in(markers)
