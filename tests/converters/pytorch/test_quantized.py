import copy
import importlib
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized
from torch.ao.quantization import quantize_fx
from torch.nn.utils import parametrizations, prune, rnn

import torchscript
from converters.pytorch.torch_parts import Net, assert_counted, count, recorded, rows

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")


def parameters(model):
    return sum(x.numel() for x in model.parameters())


def macs_by_type(report):
    return {row.dtype: row.macs for row in report.totals.macs_by_dtype}


def static(model, x):
    mapping = quantization.get_default_qconfig_mapping(torch.backends.quantized.engine)
    prepared = quantize_fx.prepare_fx(copy.deepcopy(model).eval(), mapping, (x,))
    prepared(x)
    return quantize_fx.convert_fx(prepared)


def eager_cnn(x):
    layers = quantization.QuantStub(), nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 5), quantization.DeQuantStub()
    model = nn.Sequential(*layers).eval()
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    prepared = quantization.prepare(model)
    prepared(x)
    return quantization.convert(prepared)


@pytest.mark.parametrize(
    "counted",
    [
        lambda model, x: count(model, example_inputs=x),
        lambda model, x: count(model, input_shapes=x.shape),
        lambda model, x: count(torchscript.trace(model, x), example_inputs=x),
        recorded,
    ],
    ids=["example", "shape", "traced", "block"],
)
def test_static_int8_has_the_float_rows(counted):
    x = torch.randn(1, 3, 8, 8)
    report = counted(eager_cnn(x), x)
    assert_counted(report, 36 * 4 * 27 + 144 * 5)
    assert rows(report) == {"1": (36 * 4 * 27, 4 * 27 + 4), "3": (144 * 5, 144 * 5 + 5)}
    assert macs_by_type(report) == {"int8": report.totals.macs}
    assert report.totals.flops == 2 * report.totals.macs


def test_a_quantized_layer_alone():
    x = torch.randn(1, 3, 8, 8)
    stub, layer, *_ = eager_cnn(x)
    assert_counted(count(layer, example_inputs=stub(x)), 36 * 4 * 27)
    assert_counted(recorded(layer, stub(x)), 36 * 4 * 27)


@pytest.mark.parametrize("inputs", [{"example_inputs": torch.ones(2, 4)}, {"input_shapes": (2, 4)}])
def test_observers_are_free_and_stay_as_they_were(inputs):
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 3))
    model.qconfig = quantization.get_default_qat_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare_qat(model)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    report = count(model, **inputs)
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
    assert (report.totals.flops, report.certainty) == (2 * 2 * 4 * 3, "exact")


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.BatchNorm2d(8))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4), nn.Hardswish())
        self.line = nn.Sequential(nn.Conv1d(16, 4, 3, 2, 1), nn.LeakyReLU(), nn.GroupNorm(2, 4), nn.ELU())
        self.head = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 6), nn.ReLU6(), nn.AdaptiveAvgPool1d(2))

    def forward(self, x):
        x = self.stem(x)
        x = torch.cat([(x + self.block(x)).relu(), x * x.sigmoid()], 1)
        return self.head(self.line(x.flatten(2)))


def test_static_int8_has_the_float_counts():
    model, x = Residual(), torch.randn(2, 3, 8, 8)
    report = count(static(model, x), example_inputs=x)
    assert_counted(report, 2 * (64 * 8 * 27 + 16 * 8 * 18 + 8 * 4 * 48 + 4 * 8 * 6))
    assert report.totals.params == parameters(model)


def test_quantized_transposed_convolution():
    layer = quantized.ConvTranspose2d(2, 4, 3, stride=2, output_padding=1)
    layer.set_weight_bias(torch.quantize_per_tensor(torch.randn(2, 4, 3, 3), 0.1, 0, torch.qint8), torch.randn(4))
    layer.scale, layer.zero_point = 0.1, 128
    model = Net(lambda m, x: m.layer(torch.quantize_per_tensor(x, 0.05, 64, torch.quint8)), layer=layer)
    assert_counted(count(model, input_shapes=(1, 2, 4, 4)), 2 * 16 * 9 * 4)


@pytest.mark.parametrize(("dtype", "name"), [(torch.qint8, "int8"), (torch.float16, "float32")])
def test_dynamic_quantization(dtype, name):
    def forward(m, x):
        return m.head(m.cell(m.gru(m.lstm(x)[0])[0][-1]))

    parts = {"lstm": nn.LSTM(4, 6, bidirectional=True), "gru": nn.GRU(12, 5, 2), "cell": nn.GRUCell(5, 3)}
    model = Net(forward, **parts, head=nn.Linear(3, 7))
    report = count(quantization.quantize_dynamic(model, dtype=dtype), input_shapes=(3, 2, 4))
    macs = 6 * (2 * 24 * 10 + 15 * 17 + 15 * 10) + 2 * (9 * 8 + 21)
    assert_counted(report, macs)
    assert rows(report) == rows(count(model, input_shapes=(3, 2, 4), validate=False))
    assert macs_by_type(report) == {name: macs}


def test_dynamic_quantization_of_packed_steps():
    model = Net(lambda m, x: m.rnn(rnn.pack_padded_sequence(x, [4, 3, 1]))[0].data, rnn=nn.LSTM(4, 5, 2))
    report = recorded(quantization.quantize_dynamic(model), torch.randn(4, 3, 4))
    assert (report.totals.macs, report.totals.params) == (8 * 20 * (9 + 10), parameters(model))
    assert (report.uncounted, report.validation.status) == ((), "passed")


@pytest.mark.parametrize("dtype", [torch.quint8, torch.quint4x2])
def test_quantized_embeddings(dtype):
    table, bags = (kind(9, 4, dtype=dtype) for kind in (quantized.Embedding, quantized.EmbeddingBag))
    for part in (table, bags):
        part.set_weight(torch.quantize_per_channel(torch.randn(9, 4), torch.rand(9) / 4, torch.rand(9) * 9, 0, dtype))
    model = Net(lambda m, ids: m.table(ids) + m.bags(ids, torch.tensor([0, 1]))[:, None], table=table, bags=bags)
    report = count(model, example_inputs=torch.tensor([1, 8, 3, 0]))
    assert_counted(report, 0)
    assert report.totals.params == 2 * 9 * 4
    assert report.totals.memory.weight_bytes == 2 * 9 * 4 * (8 if dtype is torch.quint8 else 4) // 8


def test_fake_quantization_is_free():
    def forward(m, x):
        weight = torch.fake_quantize_per_channel_affine(m.fc.weight, torch.full((3,), 0.01), m.zeros, 0, -128, 127)
        return nn.functional.linear(torch.fake_quantize_per_tensor_affine(x, 0.1, 9, 0, 255), weight)

    report = count(Net(forward, fc=nn.Linear(4, 3), zeros=torch.zeros(3, dtype=torch.int32)), input_shapes=(2, 4))
    assert_counted(report, 24)
    assert report.totals.flops == 48


def test_quantizing_spelled_in_ops_of_its_own_is_free():
    x = torch.randn(2, 4)
    mapping = quantization.get_default_qconfig_mapping("qnnpack")
    prepared = quantize_fx.prepare_fx(nn.Sequential(nn.Linear(4, 3)).eval(), mapping, (x,))
    prepared(x)
    report = count(quantize_fx._convert_to_reference_decomposed_fx(prepared), example_inputs=x)
    assert_counted(report, 24)
    assert (report.totals.flops, macs_by_type(report)) == (48, {"int8": 24})


def test_fused_products_of_bytes():
    def int8(m, x):
        return torch._weight_int8pack_mm(x, (m.w * 20).to(torch.int8), m.w[:, 0].abs())

    def float8(m, x):
        x, weight = (side.to(torch.float8_e4m3fn) for side in (x, m.w))
        return torch._scaled_mm(x, weight.T, torch.tensor(0.5), torch.tensor(3.0), out_dtype=torch.float32)

    for function, name in [(int8, "int8"), (float8, "float8_e4m3fn")]:
        report = count(Net(function, w=torch.randn(16, 32)), example_inputs=torch.randn(3, 32))
        assert_counted(report, 3 * 32 * 16)
        assert macs_by_type(report) == {name: 3 * 32 * 16}


@pytest.fixture
def torchao(monkeypatch):
    """`./run` installs it apart, and it is hidden again, since transformers imports it wherever it finds it."""
    folder = Path(sys.prefix, "torchao")
    assert folder.is_dir(), f"run: pip install --no-deps --target {folder} torchao==0.18.0"
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder)])
    yield importlib.import_module("torchao.quantization")
    for name in [name for name in sys.modules if name.partition(".")[0] == "torchao"]:
        del sys.modules[name]


def test_torchao(torchao):
    """In one test, because its ops can be registered only once."""
    for kind in ("Int8WeightOnly", "Int8DynamicActivationInt8Weight", "IntxWeightOnly", "Float8WeightOnly"):
        model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))
        torchao.quantize_(model, getattr(torchao, f"{kind}Config")())
        report = count(model, input_shapes=(20, 32))
        assert_counted(report, 2 * 20 * 32 * 64)
        assert rows(report) == {"0": (20 * 32 * 64, 33 * 64), "2": (20 * 32 * 64, 65 * 32)}, kind


@pytest.mark.parametrize(
    "change",
    [
        parametrizations.orthogonal,
        parametrizations.spectral_norm,
        parametrizations.weight_norm,
        nn.utils.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
    ids=["orthogonal", "spectral norm", "weight norm", "spectral norm as a hook", "pruned"],
)
def test_a_computed_weight_costs_nothing_and_stays_in_its_layer(change):
    model = nn.Sequential(change(nn.Linear(8, 6)))
    report = count(model, input_shapes=(2, 8))
    assert_counted(report, 2 * 8 * 6)
    assert rows(report) == rows(recorded(model.eval(), torch.rand(2, 8)))
    assert rows(report) == {"0": (2 * 8 * 6, parameters(model))}


def test_masks_and_tables_in_buffers_have_no_weight_bytes():
    def forward(m, x):
        return torch.addmm(m.causal[:4, :4], x, (m.fc.weight * m.pruned).T) @ m.positions[:4]

    model = Net(forward, fc=nn.Linear(32, 4, bias=False))
    for name, shape in {"causal": (64, 64), "pruned": (4, 32), "positions": (64, 8)}.items():
        model.register_buffer(name, torch.ones(shape))
    assert count(model, input_shapes=(4, 32)).totals.memory.weight_bytes == 4 * 32 * 4


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_weights_in_buffers_have_bytes_and_are_no_parameters(device):
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.randint(-9, 9, (32, 32), dtype=torch.int8))
            self.register_buffer("scales", torch.rand(32, 1))
            self.register_buffer("mask", torch.ones(4, 32))

        def forward(self, x):
            return x @ (self.weight * self.scales).T * self.mask

    report = count(nn.Sequential(*(Packed() for _ in range(6))).to(device), input_shapes=(4, 32))
    assert (report.totals.params, report.totals.memory.weight_bytes) == (0, 6 * (32 * 32 + 4 * 32))
    assert report.validation.status != "failed"
