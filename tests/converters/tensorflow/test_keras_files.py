import json
import zipfile

import h5py
import keras
import onnx
import pytest
import tensorflow as tf
import tf_keras

from converters.tensorflow.counting import count, count_validated, layer_macs, numbers
from onnxflops import ModelError
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.tensorflow.keras import files
from onnxflops_ir.writing import write_model

every_kind = pytest.mark.parametrize(
    ("k", "suffix"),
    [(keras, "keras"), (keras, "h5"), (tf_keras, "keras"), (tf_keras, "h5")],
    ids=["keras3", "keras3-h5", "keras2", "keras2-h5"],
)


def saved(k, path, *middle):
    keras.utils.set_random_seed(0)
    x = inputs = k.Input((5, 3))
    for layer in (k.layers.Dense(4, name="first"), *middle, k.layers.Dense(2, name="last")):
        x = layer(x)
    k.Model(inputs, x).save(path)
    return path


def rezipped(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def custom_layer(k, stride):
    class Gate(k.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=(shape[-1],))

        def call(self, x):
            return x[:, ::stride] * self.gain

    return Gate(name="gate")


@every_kind
def test_a_file_under_any_name(k, suffix, tmp_path):
    path = saved(k, tmp_path / f"m.{suffix}", k.layers.GRU(3, name="gru")).rename(tmp_path / "m [1].BIN")
    report = count_validated(path)
    assert layer_macs(report) == {"first": 5 * 12, "gru": 5 * 9 * 7, "last": 6}
    assert "random" not in report.validation.detail


@every_kind
def test_a_missing_class_is_opaque_and_its_weights_count(k, suffix, tmp_path):
    report = count(saved(k, tmp_path / f"m.{suffix}", custom_layer(k, 2)))
    behind = {} if (k, suffix) == (tf_keras, "h5") else {"last": 3 * 8}  # the one kind that records no shapes
    assert report.uncounted[0].op.endswith("Gate")
    assert (len(report.uncounted) == 1) == bool(behind)
    assert any("FILE.py:NAME" in note for note in report.notes) != bool(behind)
    assert layer_macs(report) == {"first": 5 * 12, **behind}
    assert (report.certainty, report.totals.params) == ("lower_bound", 16 + 4 + 10)


class Repeat(tf_keras.layers.Layer):
    def call(self, x):
        return tf.repeat(x, 5, 1)


L = tf_keras.layers
# The layers between the first and the last, and the MACs behind the missing one that are certain.
UNRECORDED = {
    "a flatten confirms the length": (
        lambda: [custom_layer(tf_keras, 1), L.Dense(6, name="middle"), L.Flatten()],
        {"middle": 5 * 24, "last": 30 * 2},
    ),
    "a global pool makes it irrelevant": (
        lambda: [custom_layer(tf_keras, 2), L.Conv1D(6, 1), L.GlobalAveragePooling1D()],
        {"last": 6 * 2},
    ),
    "a second missing layer may undo the first": (
        lambda: [custom_layer(tf_keras, 5), L.Dense(6), Repeat(), L.Flatten()],
        {"last": 30 * 2},
    ),
}


@pytest.mark.parametrize(("middle", "behind"), UNRECORDED.values(), ids=UNRECORDED)
def test_nothing_is_counted_on_an_unconfirmed_shape(middle, behind, tmp_path):
    assert layer_macs(count(saved(tf_keras, tmp_path / "m.h5", *middle()))) == {"first": 5 * 12, **behind}


def test_weights_that_contradict_a_guessed_shape(tmp_path):
    with pytest.raises(ModelError, match=r"Gate.*FILE\.py:NAME"):
        count(saved(tf_keras, tmp_path / "m.h5", custom_layer(tf_keras, 2), L.Flatten()))


@every_kind
def test_an_open_length_is_not_taken_from_the_input(k, suffix, tmp_path):
    inputs = k.Input((None, 4))
    gated = custom_layer(k, 2)(k.layers.Dense(4, name="first")(inputs))
    k.Model(inputs, k.layers.Dense(2, name="last")(gated)).save(tmp_path / f"m.{suffix}")
    report = count(tmp_path / f"m.{suffix}", input_shapes=(1, 6, 4))
    assert (report.certainty, layer_macs(report)) == ("lower_bound", {"first": 6 * 16})
    assert any("FILE.py:NAME" in note for note in report.notes)


@pytest.mark.parametrize("config", [{}, {"layers": [3]}, {"layers": [{"class_name": "Dense"}]}])
def test_a_config_without_layers_is_damaged(config, tmp_path):
    text = json.dumps({"class_name": "Sequential", "config": config}).encode()
    path = rezipped(saved(keras, tmp_path / "m.keras"), lambda name, old: text if name == "config.json" else old)
    with pytest.raises(ModelError, match="damaged"):
        count(path)


@every_kind
def test_a_missing_activation_leaves_its_layer_counted(k, suffix, tmp_path):
    def wiggle(x):
        return tf.sin(x)

    report = count(saved(k, tmp_path / f"m.{suffix}", k.layers.Dense(4, activation=wiggle)))
    assert (report.totals.macs, len(report.uncounted)) == (5 * (12 + 16 + 8), 1)


@every_kind
def test_stored_code_runs_only_when_trusted(k, suffix, tmp_path):
    marker = tmp_path / "ran"
    layer = k.layers.Lambda(lambda x, name: (open(name, "w").close(), x * 2)[1], arguments={"name": str(marker)})  # noqa: PTH123
    path = saved(k, tmp_path / f"m.{suffix}", k.Sequential([layer]))
    marker.unlink()
    with pytest.raises(ModelError, match="--trust-code"):
        count(path)
    assert not marker.exists()
    assert count_validated(path, trust_code=True).totals.macs == 5 * (12 + 8)
    assert marker.exists()


def test_a_config_imports_no_module(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    path = saved(tf_keras, tmp_path / "m.keras", custom_layer(tf_keras, 1))
    rezipped(path, lambda name, content: content.replace(json.dumps(__name__).encode(), b'"planted"'))
    assert count(path).certainty == "lower_bound"
    assert not (tmp_path / "ran").exists()


def test_weights_that_will_not_load(tmp_path):
    path = rezipped(saved(keras, tmp_path / "m.keras"), lambda name, content: content[:99] if "h5" in name else content)
    report = count_validated(path)
    assert report.totals.params == 16 + 10
    assert "weights would not load" in report.validation.detail


def test_a_file_of_keras_1(tmp_path):
    conv = {"nb_filter": 4, "nb_row": 3, "nb_col": 3, "border_mode": "valid", "subsample": [1, 1], "dim_ordering": "tf"}
    common = {"init": "glorot_uniform", "bias": True, "W_regularizer": None, "activation": "relu"}
    layers = [
        (
            "Convolution2D",
            {"name": "conv", "batch_input_shape": [None, 6, 6, 2], **conv, **common},
            [(3, 3, 2, 4), (4,)],
        ),
        ("Dropout", {"name": "drop", "p": 0.5}, []),
        ("Flatten", {"name": "flat"}, []),
        ("Dense", {"name": "dense", "output_dim": 3, "input_dim": 64, **common}, [(64, 3), (3,)]),
    ]
    with h5py.File(tmp_path / "old.h5", "w") as file:
        config = [{"class_name": kind, "config": settings} for kind, settings, _ in layers]
        file.attrs.update(
            keras_version="1.2.2", model_config=json.dumps({"class_name": "Sequential", "config": config})
        )
        stored = file.create_group("model_weights")
        stored.attrs["layer_names"] = [settings["name"].encode() for _, settings, _ in layers]
        for _, settings, shapes in layers:
            group = stored.create_group(settings["name"])
            group.attrs["weight_names"] = [f"w{index}".encode() for index in range(len(shapes))]
            group.update({f"w{index}": numbers(*shape) for index, shape in enumerate(shapes)})
    report = count_validated(tmp_path / "old.h5")
    assert layer_macs(report) == {"conv": 16 * 4 * 18, "dense": 64 * 3}
    assert "random" not in report.validation.detail


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_truncated_file(suffix, tmp_path):
    path = saved(keras, tmp_path / f"m.{suffix}")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ModelError, match="truncated"):
        count(path)


def test_weights_alone(tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(ModelError, match="only weights"):
        count(tmp_path / "m.weights.h5")


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_bfloat16_weights_load(k, tmp_path):
    x = k.Input((4,))
    model = k.Model(x, k.layers.Dense(3, dtype="bfloat16")(x))
    model.save(tmp_path / "m.keras")
    conversion = files.convert_file(tmp_path / "m.keras", Request())
    [kernel] = [
        onnx.numpy_helper.to_array(item)
        for item in write_model(conversion.main).graph.initializer
        if len(item.dims) == 2
    ]
    assert not conversion.validation_caveat
    assert (kernel == model.get_weights()[0]).all()


@pytest.mark.parametrize(
    ("k", "before"),
    [
        (keras, lambda x: x),
        (tf_keras, lambda x: x),
        (tf_keras, lambda x: x.to_tensor()),
        (tf_keras, lambda x: x.with_flat_values(x.flat_values * 2)),
    ],
)
def test_a_ragged_input_takes_rows_of_one_length(k, before, tmp_path):
    x = k.Input((None, 4), ragged=True)
    k.Model(x, k.layers.Dense(3)(before(x))).save(tmp_path / "m.keras")
    report = count(tmp_path / "m.keras", input_shapes=(2, 5, 4))
    assert report.totals.macs == 2 * 5 * 4 * 3
    assert any("ragged" in note for note in report.notes)


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_automatic_names_neither_follow_nor_move_the_process_s_counters(k, tmp_path):
    x = k.Input((5, 4))
    k.Model(x, k.layers.MultiHeadAttention(2, 2, dropout=0.1, name="attention")(x, x)).save(tmp_path / "m.keras")
    k.layers.Softmax()
    number = int(k.layers.Softmax().name.removeprefix("softmax_"))
    first, second = ([layer.name for layer in count(tmp_path / "m.keras").layers] for _ in range(2))
    assert first == second
    assert "attention/softmax" in first
    assert k.layers.Softmax().name == f"softmax_{number + 1}"


@pytest.mark.parametrize("source", [["first", 1, 0, {}], ["last", 0, 0, {}]], ids=["a call too many", "a cycle"])
def test_a_keras_2_layer_that_reads_what_no_layer_gives_is_refused(source, tmp_path):
    with h5py.File(saved(tf_keras, tmp_path / "m.h5"), "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][-1]["inbound_nodes"] = [[source]]
        file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(ModelError, match="'last' reads a tensor that no layer gives"):
        count(tmp_path / "m.h5")


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_keras_2_layers_and_models_that_are_called_in_turn(suffix, tmp_path):
    dense = tf_keras.layers.Dense(3)
    inner = tf_keras.Sequential([tf_keras.Input((3,)), dense, tf_keras.layers.Dense(3)])
    x = tf_keras.Input((3,))
    tf_keras.Model(x, dense(inner(dense(inner(x))))).save(path := tmp_path / f"m.{suffix}")
    assert count(path).totals.macs == 6 * 3 * 3


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])
def test_an_input_with_an_option_of_a_later_release(k, tmp_path):
    def with_option(value):
        with h5py.File(saved(k, tmp_path / "m.h5"), "r+") as file:
            config = json.loads(file.attrs["model_config"])
            config["config"]["layers"][0]["config"]["of_a_later_release"] = value
            file.attrs["model_config"] = json.dumps(config)
        return tmp_path / "m.h5"

    assert count_validated(with_option(False)).totals.macs == 5 * (3 * 4 + 4 * 2)
    if k is tf_keras:  # Keras 3 passes over an input's options that it does not know
        with pytest.raises(ModelError, match="cannot make the input"):
            count(with_option(True))
