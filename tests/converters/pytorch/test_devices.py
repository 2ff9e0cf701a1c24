"""bfloat16 models are validated in float32, and a model is counted where it lies, also without values."""

import math

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional

import onnxflops
from converters.pytorch.torch_parts import Net, assert_counted, count, small_cnn, small_cnn_macs
from onnxflops_converters.pytorch.translation.emitter import SPELLINGS, TRANSLATORS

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


def cudnn_rnn(x, weights, each, flat, h, c, mode, units, projected, depth, batch_first, dropout, train, both, *_):
    run = (torch.rnn_relu, torch.rnn_tanh, torch.lstm, torch.gru)[mode]
    results = run(x, h if c is None else (h, c), weights, each == 4, depth, dropout, train, both, batch_first)
    return (*results, *(x.new_empty(0) for _ in range(5 - len(results))))


def lstm_cell(given, held, c, *biases):
    """With weights that pass on the two halves of its input."""
    same, h = torch.eye(given.shape[1]), torch.zeros_like(c)
    weights = torch.cat([same, same], 1), torch.zeros(given.shape[1], c.shape[1])
    return *torch.lstm_cell(torch.cat([given, held], 1), (h, c), *weights, *biases), given + held


@pytest.fixture
def gpu_kernels_on_the_cpu():
    """These run only on a GPU, so PyTorch's own functions stand in, and validation checks the translations."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_cudnn_rnn", cudnn_rnn, "CPU")
        library.impl("_thnn_fused_lstm_cell", lstm_cell, "CPU")
        library.impl("cudnn_grid_sampler", lambda x, grid: functional.grid_sample(x, grid, align_corners=True), "CPU")
        yield


@pytest.mark.parametrize(("kind", "mode", "gates"), [(nn.RNN, 1, 1), (nn.LSTM, 2, 4), (nn.GRU, 3, 3)])
def test_cudnn_recurrences(gpu_kernels_on_the_cpu, kind, mode, gates):
    def forward(m, x, h):
        cell, options = h.sin() if kind is nn.LSTM else None, (True, 0.0, False, True, [], None)
        return aten._cudnn_rnn(x, m.rnn._flat_weights, 4, None, h, cell, mode, 6, 0, 2, *options)[:2]

    model = Net(forward, rnn=kind(4, 6, 2, bidirectional=True))
    report = count(model, example_inputs=(torch.randn(3, 5, 4), torch.randn(4, 3, 6)))
    assert_counted(report, 15 * 2 * gates * 6 * (4 + 6 + 12 + 6))


@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [
        (lambda *x: aten._thnn_fused_lstm_cell(*x)[:2], [(3, 24), (3, 24), (3, 6), (24,), (24,)]),
        (aten.cudnn_grid_sampler, [(1, 2, 4, 4), (1, 3, 3, 2)]),
    ],
)
def test_other_gpu_kernels(gpu_kernels_on_the_cpu, kernel, shapes):
    assert_counted(count(Net(lambda m, *x: kernel(*x)), example_inputs=tuple(map(torch.randn, shapes))), 0)


def test_the_gates_of_a_fused_gru_cell():
    cell, x, h = nn.GRUCell(4, 6), torch.randn(3, 4), torch.randn(3, 6)
    spelled = SPELLINGS["_thnn_fused_gru_cell"](
        x @ cell.weight_ih.T, h @ cell.weight_hh.T, h, cell.bias_ih, cell.bias_hh
    )
    torch.testing.assert_close(spelled, cell(x, h))
