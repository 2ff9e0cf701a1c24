import contextlib
import copy
import logging
import random
import re
from types import SimpleNamespace

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import torchscript
from converters.pytorch.torch_parts import (
    Net,
    assert_counted,
    count,
    recorded,
    rows,
    small_cnn,
    small_cnn_macs,
    with_custom_op,
)
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.pytorch import convert_model
from onnxflops_converters.pytorch.loading import load
from onnxflops_converters.pytorch.recording import recorder
from onnxflops_converters.pytorch.translation.emitter import TRANSLATORS
from onnxflops_ir.file_origins import metadata_of
from onnxflops_ir.graph import PYTORCH
from onnxflops_ir.origin import Origin
from onnxflops_ir.writing import write_model


def write_in_place(m, x):
    y = m.fc(x)
    y[:, :2] += 1
    return y.relu_()


def without_gradients(m, x):
    with torch.no_grad():
        return m.fc(x)


def loop_three_times(m, x):
    return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, m.fc(y)), (torch.tensor(0), x))[1]


def attend(m, x):
    return functional.scaled_dot_product_attention(x, x, x, torch.ones(5, 5, dtype=torch.bool).tril(), scale=0.3)


def with_fc(function):
    return Net(function, fc=nn.Linear(4, 4))


MODELS = {
    "grouped dilated conv": (lambda: nn.Conv2d(4, 6, 3, dilation=2, groups=2), (1, 4, 9, 9), 5 * 5 * 6 * 9 * 2),
    "same padding": (lambda: nn.Conv1d(2, 3, 4, padding="same"), (1, 2, 8), 8 * 3 * 4 * 2),
    "transposed conv": (lambda: nn.ConvTranspose2d(2, 3, 2, stride=2), (1, 2, 4, 4), 2 * 4 * 4 * 4 * 3),
    "two-way LSTM": (lambda: nn.LSTM(3, 5, bidirectional=True), (7, 1, 3), 2 * 7 * 4 * 5 * (3 + 5)),
    "projected LSTM": (lambda: nn.LSTM(3, 5, proj_size=2), (4, 1, 3), 4 * (4 * 5 * (3 + 2) + 5 * 2)),
    "attention of rank 2": (lambda: Net(attend), (5, 4), 2 * 5 * 5 * 4),
    "attention of rank 3": (lambda: Net(attend), (3, 5, 4), 3 * 2 * 5 * 5 * 4),
    "attention of rank 5": (lambda: Net(attend), (2, 3, 2, 5, 4), 2 * 3 * 2 * 2 * 5 * 5 * 4),
    "unlifted program": (lambda: torch.export.export(nn.Linear(4, 3), (torch.rand(2, 4),)).module(), (2, 4), 2 * 4 * 3),
    "GRU": (lambda: nn.GRU(3, 5, batch_first=True), (1, 7, 3), 7 * 3 * 5 * (3 + 5)),
    "RNN": (lambda: nn.RNN(3, 5), (3, 1, 3), 3 * 5 * (3 + 5)),
    "deep two-way RNN": (
        lambda: nn.RNN(3, 5, 2, "relu", bias=False, batch_first=True, bidirectional=True),
        (2, 3, 3),
        2 * 3 * 2 * 5 * ((3 + 5) + (10 + 5)),
    ),
    "LSTM cell": (lambda: Net(lambda m, x: m.cell(x, (x, x)), cell=nn.LSTMCell(3, 3)), (1, 3), 4 * 3 * (3 + 3)),
    "encoder layer": (
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).requires_grad_(False),
        (1, 5, 8),
        5 * (4 * 8 * 8 + 2 * 8 * 16) + 2 * 5 * 5 * 8,
    ),
    "norms": (
        lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm1d(4), nn.RMSNorm(6), nn.GELU(), nn.Linear(6, 2)),
        (1, 4, 6),
        4 * 6 * 2,
    ),
    "ops that changed after opset 18": (
        lambda: Net(
            lambda m, x: torch.fft.rfft(functional.grid_sample(x, x[..., :2], align_corners=False), dim=2).abs()
        ),
        (1, 4, 4, 4),
        0,
    ),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), (2, 4), 2 * 4 * 3),
    "lazy_norm": (lambda: nn.Sequential(nn.LazyConv1d(3, 1), nn.LazyBatchNorm1d()), (1, 4, 2), 2 * 4 * 3),
    "lazy": (lambda: nn.LazyConv1d(3, 1), (1, 4, 2), 2 * 4 * 3),
    "float64": (lambda: nn.Linear(4, 3).double(), (2, 4), 2 * 4 * 3),
    "compiled": (lambda: torch.compile(nn.Linear(4, 3), backend="eager"), (2, 4), 2 * 4 * 3),
    "in place": (lambda: with_fc(write_in_place), (2, 4), 2 * 4 * 4),
    "no_grad": (lambda: with_fc(without_gradients), (2, 4), 2 * 4 * 4),
    "returns its input too": (lambda: with_fc(lambda m, x: (x, m.fc(x), None, 3)), (2, 4), 2 * 4 * 4),
    "returns a distribution": (
        lambda: with_fc(lambda m, x: torch.distributions.Normal(m.fc(x), 1.0, validate_args=False)),
        (2, 4),
        2 * 4 * 4,
    ),
    "constants": (lambda: with_fc(lambda m, x: m.fc(x * torch.tensor([1, 2, 3, 4]))), (2, 4), 2 * 4 * 4),
    "while_loop": (lambda: with_fc(loop_three_times), (2, 4), 3 * 2 * 4 * 4),
}


@pytest.mark.parametrize(("build", "shape", "macs"), MODELS.values(), ids=MODELS)
def test_counts_and_validates(build, shape, macs):
    assert_counted(count(build(), input_shapes=shape), macs)


def test_data_dependent_graphs_are_measured():
    branch = with_fc(lambda m, x: torch.cond(x.sum() > 0, lambda y: m.fc(y), lambda y: y + 1, (x,)))
    selection = with_fc(lambda m, x: m.fc(x[x[:, 0] > 0]))
    example = torch.tensor([[1.0] * 4, [2.0] * 4, [-1.0] * 4])
    number = with_fc(lambda m, x: m.fc(x).sum().item())
    for model, macs in [(branch, 3 * 4 * 4), (selection, 2 * 4 * 4), (number, 3 * 4 * 4)]:
        report = count(model, example_inputs=example)
        assert (report.totals.macs, report.certainty, rows(report)) == (macs, "measured", {"fc": (macs, 20)})


def test_python_branch_on_data_says_where():
    report = count(with_fc(lambda m, x: m.fc(x) if x.sum() > 0 else x), input_shapes=(1, 4))
    assert (report.totals.macs, report.certainty, report.validation.status) == (16, "measured", "passed")
    assert re.search(r"test_modules.py, line \d+.*--input-data", report.notes[0])


def test_rows_are_the_module_tree():
    def forward(m, x):
        for block in m.blocks[1:]:
            x = block(x)
        return m.alias(m.shared(x)) @ m.matrix

    shared = nn.Linear(4, 4)
    blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4, bias=False)) for _ in range(3))
    model = Net(forward, blocks=blocks, shared=shared, alias=shared, matrix=nn.Parameter(torch.rand(4, 2)))
    assert rows(count(model, input_shapes=(1, 4))) == {
        "blocks.0.0": (0, 16),
        "blocks.1.0": (16, 16),
        "blocks.2.0": (16, 16),
        "shared": (2 * 16, 20),
        "matmul": (8, 8),
    }


def test_labels_weights_and_inner_tensors():
    model = nn.Sequential(nn.Embedding(10, 4), nn.LayerNorm(4), nn.GELU(), nn.Linear(4, 10))
    model[3].weight = model[0].weight
    model[3].bias.requires_grad = False
    conversion = convert_model(model, Request(), torch.tensor([[1, 2]]))
    graph = write_model(conversion.main).graph
    onnx.checker.check_model(write_model(conversion.main), full_check=True)
    tags = {node.op_type: {entry.key: entry.value for entry in node.metadata_props} for node in graph.node}
    assert tags["MatMul"] == metadata_of(
        Origin("pytorch", "aten.linear", "linear", ("3",), "Linear", variant="default")
    )
    assert {"Gelu", "LayerNormalization"} <= tags.keys()
    assert all(key.startswith("onnxflops.") for tag in tags.values() for key in tag)
    assert [(w.name, w.layer, w.elements, w.trainable, w.tensors) for w in conversion.weights] == [
        ("0.weight", "0", 40, True, ("0.weight",)),
        ("1.weight", "1", 4, True, ("1.weight",)),
        ("1.bias", "1", 4, True, ("1.bias",)),
        ("3.bias", "3", 10, False, ("3.bias",)),
    ]
    assert len(graph.initializer) == 4
    assert len(set(conversion.original.inner_tensors) & {name for node in graph.node for name in node.output}) == 4


def test_custom_op_is_opaque():
    conversion = convert_model(with_custom_op(), Request(), torch.rand(2, 4))
    (node,) = [node for node in write_model(conversion.main).graph.node if node.domain == PYTORCH]
    assert (node.op_type, node.attribute[0].name, node.attribute[0].i) == ("tests.double.default", "times", 2)
    report = count(with_custom_op(), input_shapes=(2, 4))
    assert (report.totals.macs, report.certainty) == (2 * 4 * 3 + 2 * 6 * 5, "lower_bound")


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 4, max_norm=0.1)
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.register_buffer("steps", torch.zeros(1))
        self.calls, self.history = 0, []

    def forward(self, ids):
        logging.getLogger("model").warning("called")
        self.steps += 1
        self.calls += 1
        self.history.append((random.random(), torch.rand(1).shape))
        self.last = self.body(self.table(ids))
        return self.last * self.steps


def test_module_and_process_are_left_as_they_were(capfd, caplog):
    model = Stateful()
    model.body[2].eval()
    before, weight = copy.deepcopy(model), model.table.weight
    report = count(model, example_inputs=torch.arange(5))
    assert (report.totals.macs, report.validation.status) == (5 * 4 * 4, "passed")
    assert [part.training for part in model.modules()] == [part.training for part in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert (model.calls, model.history, hasattr(model, "last")) == (0, [], False)
    assert model.table.weight is weight
    # torch.__trace is for a tool that attaches a handler to it, as pytest does to every logger.
    assert [record for record in caplog.records if record.name != "torch.__trace"] == []
    assert capfd.readouterr() == ("", "")


def test_a_layer_that_forward_freezes_is_thawed():
    model = Net(lambda m, x: m.fc.requires_grad_(False)(x), fc=nn.Linear(4, 3))
    assert count(model, input_shapes=(1, 4)).totals.trainable_params == 4 * 3 + 3
    assert model.fc.weight.requires_grad


def test_caches_and_replaced_data_are_put_back():
    def forward(model, x):
        model.fc.weight.data = model.fc.weight.data * 2
        model.helper.seen.append(x)
        scale = model.tables["scales"].setdefault(4, torch.full((4,), 2.0, device=x.device))
        return model.fc(torch.cat(model.helper.seen) * scale)

    model = Net(forward, fc=nn.Linear(4, 3), helper=SimpleNamespace(seen=[]), tables={"scales": {}})
    weight = model.fc.weight.clone()
    assert_counted(count(model, input_shapes=(2, 4)), 2 * 4 * 3)
    assert (model.helper.seen, model.tables) == ([], {"scales": {}})
    assert torch.equal(model.fc.weight, weight)


@pytest.mark.parametrize("form", ["attribute", "buffer", "exported buffer"])
def test_work_on_a_state_from_the_last_call_counts(form):
    def forward(model, x):
        result = model.new(x) + model.old(model.state)
        if form == "attribute":
            model.state = result
        else:
            model.state.copy_(result.detach())
        return result

    model, x = Net(forward, new=nn.Linear(4, 3), old=nn.Linear(3, 3)), torch.randn(2, 4)
    model.state = torch.randn(2, 3) if form == "attribute" else nn.Buffer(torch.randn(2, 3))
    report = count(torch.export.export(model, (x,))) if "exported" in form else count(model, example_inputs=x)
    assert_counted(report, 2 * 4 * 3 + 2 * 3 * 3)


def _twice_unless_it_fails(model, x):
    with contextlib.suppress(Exception):
        return model.fc(model.fc(x)) if x.abs().sum() > 0 else x
    return x


@pytest.mark.parametrize(
    "forward", [_twice_unless_it_fails, torch.autocast("cpu")(lambda model, x: model.fc(model.fc(x)))]
)
def test_shapes_alone_give_the_count_of_an_example(forward):
    model = Net(forward, fc=nn.Linear(4, 4))
    by_shapes = count(model, input_shapes=(2, 4), validate=False)
    assert by_shapes.totals.macs == 2 * 2 * 4 * 4
    assert by_shapes.totals == count(model, example_inputs=torch.ones(2, 4), validate=False).totals


def _filled_in_parts(model, x):
    rows = torch.arange(3)
    return torch.empty_like(x).index_copy_(0, rows, x[:3]).index_copy_(0, rows + 3, model.fc(x[3:]))


RECORDED = {
    "lazy layers": (lambda m, x: m.lazy(m.fc(x)), 6 * 4 * 4 + 6 * 4 * 2),
    "statistics that a first pass updates": (lambda m, x: m.fc(m.norm(x)) + m.norm.eval()(x), 6 * 4 * 4),
    "empty memory, filled in parts": (_filled_in_parts, 3 * 4 * 4),
}


@pytest.mark.parametrize(("forward", "macs"), RECORDED.values(), ids=RECORDED)
def test_a_recording_of(forward, macs):
    model = Net(forward, fc=nn.Linear(4, 4), norm=nn.BatchNorm1d(4), lazy=nn.LazyLinear(2))
    report = recorded(model, torch.randn(6, 4))
    assert (report.totals.macs, report.validation.status != "failed") == (macs, True)


def test_validation_multiplies_in_full_precision():
    seen = []
    model = Net(lambda m, x: (seen.append(torch.get_float32_matmul_precision()), m.fc(x))[1], fc=nn.Linear(4, 3))
    torch.set_float32_matmul_precision("high")
    try:
        assert_counted(count(model, example_inputs=torch.randn(2, 4)), 2 * 4 * 3)
        assert (seen[-1], torch.get_float32_matmul_precision()) == ("highest", "high")
    finally:
        torch.set_float32_matmul_precision("highest")


def test_meta_device_needs_no_weights():
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(2**20, 2**20), nn.Linear(2**20, 2**20))
    report = count(model, input_shapes=(3, 2**20))
    assert (report.totals.macs, report.totals.params, report.certainty) == (2 * 3 * 2**40, 2 * (2**40 + 2**20), "exact")
    assert "meta device" in report.validation.detail


def test_weights_over_the_protobuf_limit_stay_out():
    model = nn.Linear(2**15, 2**15, bias=False, device="meta").to_empty(
        device="cpu"
    )  # never touched, so never resident
    report = count(model, input_shapes=(1, 2**15))
    assert (report.totals.macs, report.totals.params, report.validation.status) == (2**30, 2**30, "skipped")
    assert "4.3 GB" in report.validation.detail


def test_validation_sees_a_wrong_translation(monkeypatch):
    assert_counted(count(small_cnn(), input_shapes=(1, 3, 8, 8)), small_cnn_macs(8, 8))
    monkeypatch.setitem(TRANSLATORS, "relu", TRANSLATORS["abs"])
    assert count(small_cnn(), input_shapes=(1, 3, 8, 8)).validation.status == "failed"


@pytest.mark.parametrize("form", ["script", "exported", "pt2"])
def test_every_form_tags_the_module_and_its_class(form, tmp_path):
    model, example = nn.Sequential(nn.Sequential(nn.Linear(4, 2))).eval(), torch.ones(1, 4)
    given = torchscript.script(model) if form == "script" else torch.export.export(model, (example,))
    if form == "pt2":
        torch.export.save(given, tmp_path / "m.pt2")
        given = load(tmp_path / "m.pt2", "exported", trust_code=False)
    (node,) = (
        node for node in write_model(convert_model(given, Request(), example).main).graph.node if node.op_type == "Gemm"
    )
    tags = {entry.key: entry.value for entry in node.metadata_props}
    assert (tags["onnxflops.path"], tags["onnxflops.layer_class"]) == ('["0", "0"]', "Linear")


def test_a_bfloat16_convolution_is_valid_onnx():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4)).bfloat16()
    conversion = convert_model(model, Request(), torch.ones(1, 2, 4, 4).bfloat16())
    onnx.checker.check_model(write_model(conversion.main), full_check=True)


def test_a_bug_in_a_translator_is_ours(monkeypatch):
    monkeypatch.setitem(TRANSLATORS, "relu", lambda g, x: [][0])
    with pytest.raises(IndexError):
        convert_model(nn.ReLU(), Request(), torch.ones(2))
    monkeypatch.delenv("ONNXFLOPS_DEBUG")
    assert "a bug in onnxflops" in count(nn.ReLU(), input_shapes=(2,)).uncounted[0].reason


def test_a_bug_in_tracing_is_not_blamed_on_the_inputs(monkeypatch):
    monkeypatch.setattr(recorder, "schema_of", None)
    with pytest.raises(TypeError):
        convert_model(nn.ReLU(), Request(), torch.ones(2))
