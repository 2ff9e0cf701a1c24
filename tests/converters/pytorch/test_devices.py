"""bfloat16 models are validated in float32, and a model is counted where it lies, also without values."""

import math

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional

import onnxflops
from converters.pytorch.torch_parts import Net, assert_counted, count, small_cnn, small_cnn_macs
from onnxflops_converters.pytorch.translation.emitter import TRANSLATORS

aten = torch.ops.aten
NARROW = {
    "a number that bfloat16 rounds": lambda x: (x * 1.7531).sin(),
    "a tensor of such a number": lambda x: (x * torch.tensor(math.sqrt(1153), dtype=x.dtype)).sin(),
    "the least number as a mask": lambda x: x.masked_fill(x < 0, torch.finfo(x.dtype).min).softmax(-1),
    "casts": lambda x: x.float().square().to(torch.bfloat16),
    "top-k": lambda x: x * x.topk(2).values.sum(-1, keepdim=True),
    "a resize": lambda x: functional.interpolate(x[None], scale_factor=2, mode="linear")[0, :, :8],
}


def narrow(function):
    model = Net(lambda m, x: m.last(function(m.first(x))), first=nn.Linear(4, 8), last=nn.Linear(8, 2))
    return count(model.bfloat16(), example_inputs=torch.randn(3, 4).bfloat16())


@pytest.mark.parametrize("name", NARROW)
def test_bfloat16_is_held_to_the_bound_of_float32(name):
    report = narrow(NARROW[name])
    assert_counted(report, 3 * (32 + 16))
    assert report.validation.detail.endswith("allowed 0.001)")
    assert [item.dtype for item in report.totals.macs_by_dtype] == ["bfloat16"]


def test_an_error_of_one_percent_fails_in_bfloat16(monkeypatch):
    monkeypatch.setitem(TRANSLATORS, "sin", lambda g, x: g("Sin", g("Mul", x, g.constant(1.01, x.dtype))))
    assert narrow(torch.sin).validation.status == "failed"


def test_a_branch_that_rounding_decides_is_validated_as_it_ran():
    report = narrow(lambda x: x.relu() if (x.new_ones(()) + x.tanh().mean() / 1000) == 1 else x.sin().cos())
    assert (report.certainty, report.validation.status) == ("measured", "passed"), report.validation.detail


def test_autocast():
    def forward(m, x):
        with torch.autocast("cpu", torch.bfloat16):
            return m.last(m.first(x).relu())

    report = count(Net(forward, first=nn.Linear(4, 8), last=nn.Linear(8, 2)), example_inputs=torch.randn(3, 4))
    assert_counted(report, 3 * (32 + 16))
    assert [item.dtype for item in report.totals.macs_by_dtype] == ["bfloat16"]


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)


MODELS = {
    "cnn": (small_cnn, (2, 3, 8, 8), small_cnn_macs(8, 8, 2)),
    "encoder": (encoder, (2, 5, 16), 10 * (4 * 16 * 16 + 2 * 5 * 16 + 2 * 16 * 32)),
    "lstm": (lambda: nn.LSTM(4, 6, 2, bidirectional=True), (5, 3, 4), 15 * 2 * 24 * (4 + 6 + 12 + 6)),
    "gru cell": (lambda: nn.GRUCell(4, 6), (3, 4), 3 * 18 * (4 + 6)),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("given", ["example_inputs", "input_shapes"])
def test_fake_tensors_count_as_real_ones_do(name, device, given):
    build, shape, macs = MODELS[name]
    real = count(build(), input_shapes=shape, validate=False).totals
    with FakeTensorMode(), torch.device(device):
        model, x = build(), torch.empty(shape)
    report = count(model, **{given: x if given == "example_inputs" else shape})
    assert (report.totals.macs, report.totals.flops, report.totals.params) == (macs, real.flops, real.params)
    assert (report.certainty, report.validation.status) == ("exact", "skipped")
    assert {parameter.device.type for parameter in model.parameters()} == {device}


def test_a_block_with_fake_tensors_on_a_gpu():
    with FakeTensorMode(), torch.device("cuda"), torch.no_grad():
        model, x = small_cnn().eval(), torch.empty(2, 3, 8, 8)
        with onnxflops.record() as recording:
            result = model(x)
    assert (recording.report.totals.macs, result.device.type) == (small_cnn_macs(8, 8, 2), "cuda")


def attention(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def convolution(x, w):
    return functional.conv2d(x, w, None, 2, 1)


def batch_norm(x, *rest):
    return functional.batch_norm(x, *rest[2:], *rest[:2])


HEADS = [(2, 4, 6, 8), (2, 4, 6, 8), (2, 4, 6, 8)]
IMAGE = [(2, 3, 8, 8), (4, 3, 3, 3)]
KERNELS = {
    "flash": (lambda *x: aten._scaled_dot_product_flash_attention(*x, 0.0, True)[0], attention, HEADS),
    "efficient": (
        lambda *x: aten._scaled_dot_product_efficient_attention(*x, None, False, 0.0, True)[0],
        attention,
        HEADS,
    ),
    "cudnn attention": (
        lambda *x: aten._scaled_dot_product_cudnn_attention(*x, None, False, 0.0, True)[0],
        attention,
        HEADS,
    ),
    "cudnn batch norm": (
        lambda *x: aten.cudnn_batch_norm(*x, False, 0.1, 1e-5)[0],
        batch_norm,
        [(2, 3, 4, 4), *[(3,)] * 4],
    ),
    "cudnn convolution": (
        lambda *x: aten._convolution(*x, None, [2, 2], [1, 1], [1, 1], False, [0, 0], 1, False, False, True, True),
        convolution,
        IMAGE,
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_gpu_kernel_costs_what_its_function_does(name):
    kernel, function, shapes = KERNELS[name]
    plain = count(Net(lambda m, *x: function(*x)), example_inputs=tuple(torch.rand(shape) for shape in shapes))
    with FakeTensorMode():
        inputs = tuple(torch.empty(shape, device="cuda") for shape in shapes)
    report = count(Net(lambda m, *x: kernel(*x)), example_inputs=inputs)
    assert (report.totals.macs, report.totals.flops, report.certainty) == (
        plain.totals.macs,
        plain.totals.flops,
        "exact",
    )
