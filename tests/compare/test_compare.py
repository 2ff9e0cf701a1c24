import json

import onnx
import pytest

import onnxflops
from graphs import dense, model, with_unknown_op
from networks import CNN_MACS, frozen, keras_cnn, tflite_of
from onnxflops._api.options import read_options
from onnxflops._api.tasks import count as count_here
from onnxflops._render import render
from onnxflops._render.rows import View


def torch_cnn():
    from torch import nn

    stem = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU()]
    return nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10), nn.Softmax(-1))


def test_one_network_has_one_count_in_every_framework_and_the_parameters_are_explained(small_cnn):
    comparison = onnxflops.compare([keras_cnn(), small_cnn / "cnn.tflite", torch_cnn()], input_shapes=(1, 16, 16, 3))
    relus, mean, softmax = 14 * 14 * 8 + 6 * 6 * 16, 6 * 6 * 16, 5 * 10
    expected = (CNN_MACS, 2 * CNN_MACS + relus + mean + softmax, "passed")
    assert [(r.totals.macs, r.totals.flops, r.validation.status) for r in comparison.models] == [expected] * 3
    findings = " ".join(comparison.findings)
    assert f"{2 * 8} fewer parameters than cnn: exactly the batch-norm statistics" in findings
    assert "batch norm folded" in findings
    assert "1,16,16,3 was read as 1,3,16,16" in findings
    assert comparison.warnings == ()


TOKENS, WIDTH, HEADS = 6, 16, 2


def keras_block(keras):
    x = keras.Input((TOKENS, WIDTH), batch_size=1)
    random = {"gamma_initializer": "random_normal", "beta_initializer": "random_normal"}
    normed = keras.layers.LayerNormalization(**random)(x)
    y = x + keras.layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(normed, normed)
    y = keras.layers.LayerNormalization()(keras.layers.Dense(WIDTH, activation="gelu")(y))
    return keras.Model(x, keras.layers.Dense(WIDTH, activation="swish")(y))


def torch_block():
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.attention = nn.LayerNorm(WIDTH), nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
            self.rest = nn.Sequential(
                nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.SiLU()
            )

        def forward(self, x):
            normed = self.norm(x)
            return self.rest(x + self.attention(normed, normed, normed, need_weights=False)[0])

    return Block()


@pytest.mark.parametrize("source", ["keras", "tf_keras", "keras.pb", "keras.tflite", "tf_keras.tflite", "torch"])
def test_a_transformer_block_has_the_same_flops_from_every_exporter(tmp_path, source):
    framework, _, suffix = source.partition(".")
    network = torch_block() if framework == "torch" else keras_block(pytest.importorskip(framework))
    if suffix:
        content = tflite_of(network) if suffix == "tflite" else frozen(network).graph.as_graph_def().SerializeToString()
        (network := tmp_path / source).write_bytes(content)
    totals = count_here(network, read_options(input_shapes=(1, TOKENS, WIDTH), validate=False), lambda _: None).totals
    macs = 6 * TOKENS * WIDTH * WIDTH + 2 * TOKENS * TOKENS * WIDTH
    norms, residual, gelu, silu = 2 * 7, 1, 5, 2
    pointwise = (norms + residual + gelu + silu) * TOKENS * WIDTH + 5 * HEADS * TOKENS * TOKENS
    assert (totals.macs, totals.flops) == (macs, 2 * macs + pointwise)


def test_the_layer_that_differs_is_named_and_saved_reports_take_part(cli, tmp_path):
    text = "(float[1,8] x) => (float[] y) { [stem] h = MatMul(x, w)  [head] y = MatMul(h, v) }"
    for name, classes in (("ten", 10), ("five", 5)):
        onnx.save(model(text, w=(8, 4), v=(4, classes)), tmp_path / f"{name}.onnx")
    cli("count", "ten.onnx", "-o", "ten.json", cwd=tmp_path)
    shown = " ".join(cli("compare", "ten.json", "five.onnx", cwd=tmp_path).stdout.split())
    assert f"×{(32 + 20) / (32 + 40):.4f}" in shown
    assert "All of it is in 'head' (-20 MACs): fewer output features, 10 → 5." in shown


def test_a_model_gets_its_own_shape_and_different_sizes_are_flagged(cli, tmp_path):
    onnx.save(model("(float[n,3,h,w] x) => (float[] y) { y = Conv(x, k) }", k=(4, 3, 1, 1)), tmp_path / "m@2.onnx")
    done = cli("compare", "m@2.onnx", "m@2.onnx@1,3,5,5", "--input-shape", "1,8,8,3", "--format", "json", cwd=tmp_path)
    comparison = json.loads(done.stdout)
    assert [item["totals"]["macs"] for item in comparison["models"]] == [8 * 8 * 4 * 3, 5 * 5 * 4 * 3]
    assert [item["model"]["name"] for item in comparison["models"]] == ["m@2.onnx (1×3×8×8)", "m@2.onnx (1×3×5×5)"]
    assert comparison["warnings"] == ["The input sizes differ: m@2.onnx (1×3×8×8), but m@2.onnx (1×3×5×5)."]


def test_a_saved_report_must_have_the_weight_type_that_is_asked_for(cli, tmp_path):
    dense(tmp_path / "m.onnx")
    cli("count", "m.onnx", "--weight-type", "int8", "-o", "m.json", cwd=tmp_path)
    for weight_type, is_refused in (("int8", False), ("fp16", True)):
        (saved,) = onnxflops.compare([tmp_path / "m.json"], weight_type=weight_type).to_dict()["models"]
        assert ("counted in another way" in saved.get("error", "")) == is_refused


def test_chosen_columns_keep_the_warnings(cli, tmp_path):
    onnx.save(model("(float[n,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4)), tmp_path / "m.onnx")
    assert "input sizes differ" in cli("compare", "m.onnx@1,8", "m.onnx@2,8", "--columns", "macs", cwd=tmp_path).stdout


def test_files_of_one_name_are_told_apart(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        dense(tmp_path / folder / "model.onnx")
    names = [report.model.name for report in onnxflops.compare([tmp_path]).models]
    assert [name[-12:] for name in names] == ["a/model.onnx", "b/model.onnx"]


def test_swapped_sides_are_another_size_and_a_lower_bound_is_never_the_same():
    proto = model("(float[n,3,h,w] x) => (float[] y) { y = Conv(x, k) }", k=(4, 3, 1, 1))
    reports = [onnxflops.count(proto, input_shapes=shape) for shape in ((1, 3, 4, 8), (1, 3, 8, 4))]
    assert "input sizes differ" in onnxflops.compare(reports).warnings[0]
    whole = model("(float[1,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    comparison = onnxflops.compare([whole, with_unknown_op()])
    assert "≥ ×1.000" in render(comparison, "table", View())
    assert [finding.partition(": ")[2] for finding in comparison.findings] == list(comparison.models[1].notes)


def test_a_recurrent_state_is_no_input_size():
    import keras

    def network(stateful):
        return keras.Sequential([keras.Input((3, 4), batch_size=1), keras.layers.LSTM(5, stateful=stateful)])

    comparison = onnxflops.compare([network(False), network(True)])
    assert [(r.totals.macs, r.validation.status) for r in comparison.models] == [(3 * 4 * 5 * (4 + 5), "passed")] * 2
    assert comparison.warnings == ()


def test_norms_are_paired_by_their_shapes_where_their_parameters_mislead():
    """A batch norm in Keras has as many parameters as one of twice the channels in PyTorch."""
    import keras
    from torch import nn

    layers = [layer for n in (4, 8) for layer in (keras.layers.Conv2D(n, 1), keras.layers.BatchNormalization())]
    modules = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 8, 1), nn.BatchNorm2d(8))
    network = keras.Sequential([keras.Input((5, 5, 3)), *layers])
    changes = onnxflops.diff(network, modules, input_shapes=(1, 5, 5, 3), validate=False).changes
    assert [(c.before, c.after, c.params) for c in changes] == [(layers[3].name, "3", -16), (layers[1].name, "1", -8)]


def test_keras_against_pytorch_shows_no_change_in_work():
    import keras

    block = onnxflops.diff(keras_block(keras), torch_block(), input_shapes=(1, TOKENS, WIDTH), validate=False)
    assert block.changes == ()
    options = {"input_shapes": (1, 16, 16, 3), "validate": False}
    cnn = onnxflops.diff(keras_cnn(), torch_cnn(), **options)
    assert [(change.after, change.macs, change.flops, change.params) for change in cnn.changes] == [("1", 0, 0, -2 * 8)]
    assert "batch-norm statistics" in cnn.changes[0].reason

    from torch import nn

    wider = torch_cnn()
    wider[3] = nn.Conv2d(8, 16, 5, 2, padding=1)
    change, _ = onnxflops.diff(cnn.before, wider, **options).changes
    assert (change.after, change.macs, change.reason) == ("3", 6 * 6 * 16 * 8 * (25 - 9), "a wider kernel, 3×3 → 5×5")
