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


def faked(model, shape, device):
    """Without a GPU, a model cannot be initialised on one or moved there."""
    with FakeTensorMode() as mode:
        for part in model.modules():
            for name, x in list(part.named_parameters(recurse=False)):
                setattr(part, name, nn.Parameter(torch.empty(x.shape, device=device)))
            for name, x in list(part.named_buffers(recurse=False)):
                setattr(part, name, torch.empty(x.shape, dtype=x.dtype, device=device))
        return mode, model, torch.empty(shape, device=device)


MODELS = {
    "cnn": (small_cnn, (2, 3, 8, 8), small_cnn_macs(8, 8, 2)),
    "encoder": (encoder, (2, 5, 16), 10 * (4 * 16 * 16 + 2 * 5 * 16 + 2 * 16 * 32)),
    "lstm": (lambda: nn.LSTM(4, 6, 2, bidirectional=True), (5, 3, 4), 15 * 2 * 24 * (4 + 6 + 12 + 6)),
    "gru cell": (lambda: nn.GRUCell(4, 6), (3, 4), 3 * 18 * (4 + 6)),
}


NEEDS_CUDA_BUILD = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="PyTorch cannot fake it otherwise")
ON_A_GPU = [("cnn", "cuda"), ("lstm", "cuda"), pytest.param("encoder", "cuda", marks=NEEDS_CUDA_BUILD)]


@pytest.mark.parametrize(("name", "device"), [*((name, "cpu") for name in MODELS), *ON_A_GPU])
@pytest.mark.parametrize("given", ["example_inputs", "input_shapes"])
def test_fake_tensors_count_as_real_ones_do(name, device, given):
    build, shape, macs = MODELS[name]
    real = count(build(), input_shapes=shape, validate=False).totals
    _, model, x = faked(build(), shape, device)
    report = count(model, **{given: x if given == "example_inputs" else shape})
    assert (report.totals.macs, report.totals.flops, report.totals.params) == (macs, real.flops, real.params)
    assert (report.certainty, report.validation.status) == ("exact", "skipped")
    assert {parameter.device.type for parameter in model.parameters()} == {device}


def test_a_block_with_fake_tensors_on_a_gpu():
    mode, model, x = faked(small_cnn().eval(), (2, 3, 8, 8), "cuda")
    with mode, torch.no_grad(), onnxflops.record() as recording:
        result = model(x)
    assert (recording.report.totals.macs, result.device.type) == (small_cnn_macs(8, 8, 2), "cuda")
