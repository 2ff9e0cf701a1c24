"""The kernels of CUDA, ROCm and MPS, on fake tensors or with PyTorch's own CPU functions in their place."""

from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional

import onnxflops
from converters.pytorch.torch_parts import Net, assert_counted, count, recorded
from onnxflops_converters.pytorch.translation.emitter import DECOMPOSITIONS

aten = torch.ops.aten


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


@contextmanager
def standing_in(**kernels):
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name, kernel in kernels.items():
            library.impl(name, kernel, "CPU")
        yield


def gradients(function, inputs, gradient):
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*leaves), leaves, gradient)


def by_tokens(function):
    return lambda *x: function(*(y.transpose(1, 2) for y in x)).transpose(1, 2)


def windowed(q, k, v):
    distance = torch.arange(6)[:, None] - torch.arange(6)
    return functional.scaled_dot_product_attention(q, k, v, (distance >= 0) & (distance <= 2))


def attention_results(function, others):
    return lambda q, k, v, *_, **__: (by_tokens(function)(q, k, v), *(q.new_zeros(1) for _ in range(others)))


TOKENS = [(2, 6, 4, 8)] * 3
SCORES = 2 * 4 * 6 * 6 * 8
# The kernel, its other arguments, the shapes of its tensors, its stand-in and its MACs.
STAND_INS = {
    "linear_backward": (
        lambda *x: aten.linear_backward(*x, [True] * 3),
        [(2, 3, 4), (2, 3, 5), (5, 4)],
        lambda x, dy, w, _: gradients(functional.linear, [x, w, w.new_zeros(5)], dy),
        2 * 6 * 4 * 5,
    ),
    "max_pool2d_backward": (
        lambda *x: aten.max_pool2d_backward(*x, [2, 2]),
        [(1, 2, 2, 2), (1, 2, 4, 4)],
        lambda dy, x, *_: gradients(lambda y: functional.max_pool2d(y, 2), [x], dy)[0],
        0,
    ),
    "mps_convolution_backward": (
        lambda *x: aten.mps_convolution_backward(*x, [1, 1], [2, 2], [1, 1], 1, [True] * 3),
        [IMAGE[0], (2, 4, 4, 4), IMAGE[1]],
        lambda x, dy, w, *_: gradients(lambda *y: functional.conv2d(*y, 2, 1), [x, w, w.new_zeros(4)], dy),
        2 * 128 * 27,
    ),
    "miopen_convolution": (
        lambda *x: aten.miopen_convolution(*x, None, [1, 1], [2, 2], [1, 1], 1, False, False),
        IMAGE,
        lambda x, w, *_: convolution(x, w),
        128 * 27,
    ),
    "cudnn_convolution_add_relu": (
        lambda *x: aten.cudnn_convolution_add_relu(*x, 2, None, [2, 2], [1, 1], [1, 1], 1),
        [*IMAGE, (2, 4, 4, 4)],
        lambda x, w, z, *_: (convolution(x, w) + 2 * z).relu(),
        128 * 27,
    ),
    "_flash_attention_forward": (
        lambda *x: aten._flash_attention_forward(*x, None, None, 6, 6, 0.0, True, False, window_size_left=2)[0],
        TOKENS,
        attention_results(windowed, 4),
        2 * SCORES,
    ),
    "_efficient_attention_forward": (
        lambda *x: aten._efficient_attention_forward(*x, None, None, None, None, None, 0.0, 1)[0],
        TOKENS,
        lambda *x, **_: (*attention_results(attention, 3)(*x), 6, 6),
        2 * SCORES,
    ),
    "_flash_attention_backward": (
        lambda dy, *x: aten._flash_attention_backward(
            dy, *x, by_tokens(attention)(*x), dy, dy.new_zeros(0), dy.new_zeros(0), 6, 6, 0.0, True, dy, dy
        ),
        [TOKENS[0], *TOKENS],
        lambda dy, *x, **_: gradients(by_tokens(attention), x[:3], dy),
        (2 + 5) * SCORES,
    ),
    "cudnn_affine_grid_generator_backward": (
        lambda dy: aten.cudnn_affine_grid_generator_backward(dy, 2, 1, 3, 4),
        [(2, 3, 4, 2)],
        lambda dy, *size: gradients(lambda x: functional.affine_grid(x, size, True), [torch.zeros(2, 2, 3)], dy)[0],
        2 * 12 * 2 * 3,
    ),
}


@pytest.mark.parametrize("name", STAND_INS)
def test_a_kernel_computes_what_its_stand_in_does(name):
    call, shapes, stand_in, macs = STAND_INS[name]
    with standing_in(**{name: stand_in}):
        assert_counted(count(Net(lambda m, *x: call(*x)), example_inputs=tuple(map(torch.randn, shapes))), macs)


def test_sequences_end_to_end_count_at_their_own_lengths():
    def stand_in(q, k, v, starts, *_, **__):
        parts = zip(*(x.split(starts.diff().tolist()) for x in (q, k, v)), strict=True)
        return torch.cat([by_tokens(attention)(*(x[None] for x in part))[0] for part in parts]), *[q.new_zeros(1)] * 4

    model = Net(lambda m, x, at: aten._flash_attention_forward(x, x, x, at, at, 5, 5, 0.0, True, False)[0])
    with standing_in(_flash_attention_forward=stand_in):
        report = count(model, example_inputs=(torch.randn(8, 2, 4), torch.tensor([0, 3, 8], dtype=torch.int32)))
    assert (report.totals.macs, report.certainty) == (2 * 2 * 4 * (3 * 3 + 5 * 5), "measured")
    assert report.validation.status == "passed", report.validation.detail


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_fused_cell_has_the_results_and_gradients_of_the_plain_one(kind):
    cell = (nn.LSTMCell if kind == "lstm" else nn.GRUCell)(4, 6)
    x, h, c, dy = torch.randn(3, 4), *(torch.randn(3, 6, requires_grad=True) for _ in range(3))
    products, biases = (x @ cell.weight_ih.T, h @ cell.weight_hh.T), (cell.bias_ih, cell.bias_hh)
    if kind == "lstm":
        expected, (result, new, gates) = (
            cell(x, (h, c))[0],
            DECOMPOSITIONS["_thnn_fused_lstm_cell"](*products, c, *biases),
        )
        _, *found = DECOMPOSITIONS["_thnn_fused_lstm_cell_backward_impl"](dy, None, c, new, gates, True)
        wanted = torch.autograd.grad(expected, [c, cell.bias_ih], dy)
    else:
        expected, (result, workspace) = cell(x, h), DECOMPOSITIONS["_thnn_fused_gru_cell"](*products, h, *biases)
        found = DECOMPOSITIONS["_thnn_fused_gru_cell_backward"](dy, workspace, True)[-2:]
        wanted = torch.autograd.grad(expected, biases, dy)
    torch.testing.assert_close([result, *found], [expected, *wanted])


def test_two_processes_of_sync_batch_norm_make_one_batch_norm():
    x, dy, weight, bias = torch.randn(5, 3, 4, requires_grad=True), torch.randn(5, 3, 4), torch.rand(3), torch.rand(3)
    expected, counts = functional.batch_norm(x, None, None, weight, bias, True), torch.tensor([8, 12])
    own = zip(*(DECOMPOSITIONS["batch_norm_stats"](part, 1e-5) for part in x.split([2, 3])), strict=True)
    pooled = DECOMPOSITIONS["batch_norm_gather_stats_with_counts"](
        x, *map(torch.stack, own), None, None, 0.1, 1e-5, counts
    )
    torch.testing.assert_close(DECOMPOSITIONS["batch_norm_elemt"](x, weight, bias, *pooled, 1e-5), expected)
    sums = DECOMPOSITIONS["batch_norm_backward_reduce"](dy, x, *pooled)[:2]
    found = DECOMPOSITIONS["batch_norm_backward_elemt"](dy, x, *pooled, weight, *sums, counts)
    torch.testing.assert_close(found, torch.autograd.grad(expected, x, dy)[0])


def blanks(*likes):
    return tuple([x.clone() for x in like] if isinstance(like, list) else like.clone() for like in likes)


@pytest.mark.parametrize("kernel", ["_cudnn_rnn", "miopen_rnn", "_lstm_mps"])
def test_a_training_step_of_an_lstm_kernel(kernel):
    layer, x, h = nn.LSTM(4, 6, 2), torch.randn(5, 3, 4, requires_grad=True), torch.randn(2, 3, 6, requires_grad=True)
    weights, y, spare = layer._flat_weights, torch.zeros(5, 3, 6), torch.zeros(1)
    settings = (False, 0.0, True, False, [], None)
    forward = {
        "_cudnn_rnn": lambda: aten._cudnn_rnn(x, weights, 4, None, h, h, 2, 6, 0, 2, *settings),
        "miopen_rnn": lambda: aten.miopen_rnn(x, weights, 4, h, h, 2, 6, 2, *settings),
        "_lstm_mps": lambda: aten._lstm_mps(x, [h, h], weights, True, 2, 0.0, True, False, False),
    }[kernel]
    if kernel == "_lstm_mps":
        kernels = {
            kernel: lambda *_: blanks(y, h, h, *[spare] * 3),
            "lstm_mps_backward": lambda *_: blanks(x, [h, h], weights),
        }
    else:
        kernels = {
            kernel: lambda *_: blanks(y, h, h, spare, spare),
            f"{kernel}_backward": lambda *_: blanks(x, h, h, weights),
        }
    with standing_in(**kernels), onnxflops.record(validate=False) as recording:
        forward()[0].sum().backward()
    assert (recording.report.totals.macs, recording.report.uncounted) == (3 * 15 * 24 * (4 + 6 + 6 + 6), ())


def test_cudnn_on_packed_steps():
    layer, x, h = nn.GRU(4, 6), torch.randn(7, 4), torch.zeros(1, 3, 6)
    settings = (3, 6, 0, 1, False, 0.0, False, False, [3, 2, 2], None)
    with standing_in(_cudnn_rnn=lambda *_: blanks(torch.zeros(7, 6), h, h, h, h)):
        report = recorded(lambda: aten._cudnn_rnn(x, layer._flat_weights, 4, None, h, None, *settings))
    dense = count(layer, example_inputs=x[:, None]).totals
    assert (report.totals.macs, report.totals.flops, report.certainty) == (7 * 18 * 10, dense.flops, "exact")


def meta(*shape, dtype=torch.float8_e4m3fn):
    return torch.empty(shape, device="meta", dtype=dtype)


FLOAT4, E8M0, HALF = torch.float4_e2m1fn_x2, torch.float8_e8m0fnu, torch.bfloat16
ROWS, ENDS = meta(128, dtype=torch.float32), meta(2, dtype=torch.int32)
ROWWISE = functional.ScalingType.RowWise
SQUARE, PACKED, SCALES = meta(128, 128), meta(128, 64, dtype=FLOAT4), meta(1024)
EXPERTS, POWERS, SMALL = meta(2, 128, 128), meta(512, dtype=E8M0), meta(8, 8, dtype=torch.float16)
PRUNED = meta(32, 32, dtype=HALF), meta(32, 4, dtype=torch.int16), meta(64, 8, dtype=HALF)
FOUR_BITS = torch.ones(3, 128), torch.zeros(16, 64, dtype=torch.uint8), 32, torch.ones(4, 16, 2)
FLOAT8 = "float8_e4m3fn", 128**3
LOW_PRECISION = {
    "blocks": (lambda: torch._scaled_mm(SQUARE, SQUARE.t(), POWERS, POWERS, out_dtype=HALF), FLOAT8),
    "float4": (lambda: torch._scaled_mm(PACKED, PACKED.t(), SCALES, SCALES, out_dtype=HALF), ("float4_e2m1fn", 128**3)),
    "version 2": (
        lambda: functional.scaled_mm(SQUARE, SQUARE.t(), ROWS[:, None], ROWWISE, ROWS[None], ROWWISE),
        FLOAT8,
    ),
    "grouped": (
        lambda: torch._scaled_grouped_mm(SQUARE, EXPERTS.mT, ROWS, ROWS.expand(2, -1), ENDS, out_dtype=HALF),
        FLOAT8,
    ),
    "a wider sum": (lambda: torch.addmm(ROWS[:8], SMALL, SMALL, out_dtype=torch.float32), ("float16", 8**3)),
    "4-bit weights": (lambda: aten._weight_int4pack_mm_for_cpu(*FOUR_BITS), ("int4", 3 * 128 * 16)),
    "2:4 sparse": (lambda: aten._sparse_semi_structured_mm(*PRUNED), ("bfloat16", 32 * 64 * 8)),
}


@pytest.mark.parametrize(("work", "expected"), LOW_PRECISION.values(), ids=LOW_PRECISION)
def test_low_precision_products(work, expected):
    report = recorded(work)
    assert ([(x.dtype, x.macs) for x in report.totals.macs_by_dtype], report.uncounted) == ([expected], ())


@pytest.mark.parametrize(("factors", "work_for_each_result"), [({}, 1), ({"beta": 0.5}, 2)])
def test_scaled_addmm_is_a_product_and_a_sum(factors, work_for_each_result):
    added, operands = meta(128, 128, dtype=HALF), (SQUARE, SQUARE.t(), ROWS[:, None], ROWWISE, ROWS[None], ROWWISE)
    product = recorded(lambda: functional.scaled_mm(*operands))
    report = recorded(lambda: functional.scaled_addmm(added, *operands, **factors))
    assert ([(x.dtype, x.macs) for x in report.totals.macs_by_dtype], report.uncounted) == ([FLOAT8], ())
    assert report.totals.flops == product.totals.flops + work_for_each_result * 128**2


def test_the_ctc_loss_of_cudnn_has_its_gradient():
    scores, targets = torch.randn(7, 2, 5), torch.ones(6, dtype=torch.int32)
    with standing_in(_cudnn_ctc_loss=lambda *_: blanks(torch.zeros(2), scores)):
        report = recorded(lambda: aten._cudnn_ctc_loss(scores, targets, [7, 7], [3, 3], 0, True, False))
    assert (report.totals.flops, report.certainty) == (33 * 7 * 2 * (2 * 3 + 1) + 6 * 70, "exact")
