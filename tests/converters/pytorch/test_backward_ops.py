"""Each backward op, by its MACs and by its values: the gradients end in an output, which validation compares."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import onnxflops
from converters.pytorch.torch_parts import Net, assert_counted


def record_gradients(layer, *shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    layer = layer if isinstance(layer, nn.Module) else Net(lambda _, *xs, f=layer: f(*xs))
    seed = torch.randn_like(layer(*inputs))
    with onnxflops.record() as recording:
        gradients = torch.autograd.grad(layer(*inputs), [*inputs, *layer.parameters()], seed)
        held = torch.cat([gradient.flatten() for gradient in gradients])
    report = recording.report
    assert not report.uncounted
    assert held.shape in [output.shape for output in report.outputs]
    return report


def first_result(module):
    return Net(lambda m, x: m.part(x)[0], part=module)


def with_last_cell(m, x):
    output, (_, cell) = m.part(x)
    return output.sum(0) + cell.sum(0).repeat(1, 2)


ATTENTION = 2 * 4 * 5 * 7 * 8  # one product
QKV = [(2, 4, 5, 8), (2, 4, 7, 8), (2, 4, 7, 8)]
MASK = torch.arange(35).reshape(5, 7) % 3 > 0
ENDS = torch.tensor([3, 3, 8], dtype=torch.int32)
PRODUCTS = {
    "conv": (lambda: nn.Conv2d(3, 4, 3, padding=1), [(2, 3, 6, 6)], 3 * 2 * 4 * 36 * 27),
    "strided conv": (lambda: nn.Conv2d(3, 4, (3, 2), (2, 3), (1, 0)), [(2, 3, 8, 9)], 3 * 2 * 4 * 4 * 3 * 18),
    "grouped dilated conv": (lambda: nn.Conv1d(4, 6, 3, 3, 1, 2, groups=2), [(3, 4, 14)], 3 * 3 * 6 * 4 * 6),
    "depthwise conv": (lambda: nn.Conv3d(2, 2, 2, groups=2), [(1, 2, 3, 4, 5)], 3 * 2 * 24 * 8),
    "transposed conv": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), [(2, 4, 3, 5)], 3 * 120 * 9 * 3),
    "transposed conv, padded": (lambda: nn.ConvTranspose1d(2, 3, 2, 3, 0, 2), [(2, 2, 5)], 3 * 20 * 2 * 3),
    # The fused kernel computes the scores again.
    "attention": (lambda: lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), QKV, 7 * ATTENTION),
    "masked attention": (lambda: lambda *x: F.scaled_dot_product_attention(*x, MASK, scale=0.2), QKV, 7 * ATTENTION),
    "grouped attention": (
        lambda: lambda *x: F.scaled_dot_product_attention(*x, enable_gqa=True),
        [QKV[0], (2, 2, 7, 8), (2, 2, 7, 8)],
        7 * ATTENTION,
    ),
    "LSTM": (lambda: first_result(nn.LSTM(3, 5, 2, bias=False)), [(4, 2, 3)], 3 * 8 * 20 * (8 + 10)),
    "both ways": (lambda: Net(with_last_cell, part=nn.LSTM(3, 5, bidirectional=True)), [(4, 2, 3)], 3 * 16 * 20 * 8),
    # The first state needs no gradient.
    "GRU": (lambda: first_result(nn.GRU(3, 5)), [(4, 2, 3)], 3 * 8 * 15 * 8 - 2 * 15 * 5),
    "experts": (lambda: lambda x, w: torch._grouped_mm(x, w, ENDS), [(8, 4), (3, 4, 12)], 3 * 8 * 4 * 12),
    "distances": (lambda: torch.cdist, [(4, 3), (5, 3)], 3 * 4 * 5 * 3),
}


@pytest.mark.parametrize(("build", "shapes", "macs"), PRODUCTS.values(), ids=PRODUCTS)
def test_products(build, shapes, macs):
    assert_counted(record_gradients(build(), *shapes), macs)


def each(*functions):
    """All of them in one recording."""
    parts = nn.ModuleList(function for function in functions if isinstance(function, nn.Module))
    return Net(lambda _, x: torch.cat([function(x).flatten() for function in functions]), parts=parts)


def resized(*args, **options):
    return lambda x: F.interpolate(x, *args, **options)


CLASSES = torch.tensor([[0, 2, -100, 1, 1], [2, 2, 0, -100, 1]])
SOFT = torch.linspace(0.1, 0.9, 30).reshape(2, 3, 5)
WITHOUT_PRODUCTS = {
    "max pools": (lambda: each(nn.MaxPool2d(3, 2, 1), nn.AdaptiveMaxPool2d((3, 2))), (2, 3, 7, 8)),
    "average pools": (
        lambda: each(
            nn.AvgPool2d(2),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
            nn.AvgPool2d(2, divisor_override=3),
            nn.AdaptiveAvgPool2d((3, 11)),
            nn.AdaptiveAvgPool2d(1),
        ),
        (2, 3, 7, 8),
    ),
    "volumes": (
        lambda: each(nn.MaxPool3d(2), nn.AvgPool3d(2, 1), nn.AdaptiveAvgPool3d(2), resized(5, mode="trilinear")),
        (1, 2, 3, 4, 5),
    ),
    "resizing": (
        lambda: each(
            resized(scale_factor=2),
            resized((3, 13), mode="bilinear"),
            resized(scale_factor=1.7, mode="bicubic", align_corners=True),
        ),
        (2, 2, 5, 6),
    ),
    "padding": (lambda: each(nn.ReflectionPad2d(2), nn.ReplicationPad2d((1, 2, 0, 3)), nn.ZeroPad2d(1)), (2, 3, 4, 5)),
    "norms": (
        lambda: each(
            nn.BatchNorm1d(4),
            nn.BatchNorm1d(4).eval(),
            nn.LayerNorm(5),
            nn.GroupNorm(2, 4),
            nn.InstanceNorm1d(4, affine=True),
            nn.RMSNorm(5),
            F.normalize,
        ),
        (3, 4, 5),
    ),
    "activations": (
        lambda: each(
            *(F.relu, F.relu6, F.gelu, nn.GELU("tanh"), F.silu, F.mish, F.elu, F.leaky_relu, F.softplus, F.hardswish),
            *(F.hardsigmoid, F.logsigmoid, F.softshrink, F.glu, torch.tanh, torch.sigmoid, nn.PReLU()),
            *(nn.Softmax(1), nn.LogSoftmax(0)),
        ),
        (3, 6),
    ),
    "losses": (
        lambda: each(
            lambda x: F.cross_entropy(x, CLASSES),
            lambda x: F.cross_entropy(x, CLASSES, SOFT[0, :, 0], reduction="none", label_smoothing=0.1),
            lambda x: F.nll_loss(x[..., 2], CLASSES[:, 2], reduction="sum"),
            lambda x: F.multi_margin_loss(x[0], CLASSES[0, :3].clamp(min=0)),
            lambda x: F.binary_cross_entropy(x.sigmoid(), SOFT),
            *(
                lambda x, loss=loss: loss(x, SOFT)
                for loss in (F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits)
            ),
        ),
        (2, 3, 5),
    ),
    "look-ups": (
        lambda: each(
            lambda x: F.embedding(CLASSES.clamp(min=0), x, padding_idx=1),
            lambda x: x[1:, ::2],
            lambda x: x[2],
            lambda x: x[:, -1],
            lambda x: x[-3:-1, 2:],
            lambda x: F.embedding(CLASSES.clamp(min=0), x, scale_grad_by_freq=True),
            lambda x: F.embedding_bag(CLASSES.clamp(min=0).flatten(), x, torch.tensor([0, 3, 4]), mode="mean"),
            lambda x: x[[0, 0, 2]],
            lambda x: x.topk(2).values,
            lambda x: x.unfold(1, 3, 2),
            lambda x: torch.zeros(5, 7).masked_scatter(MASK, x),
        ),
        (4, 7),
    ),
    "sampling": (lambda: lambda x: F.grid_sample(x, x[..., :2] / 2, align_corners=False), (2, 3, 4, 5)),
    "weight norm": (lambda: lambda x: torch._weight_norm(x, x[:, :1], 0), (4, 7)),
}


@pytest.mark.parametrize(("build", "shape"), WITHOUT_PRODUCTS.values(), ids=WITHOUT_PRODUCTS)
def test_ops_without_products(build, shape):
    assert_counted(record_gradients(build(), shape), 0)


def test_ctc_loss():
    scores, targets = torch.randn(7, 2, 5).log_softmax(2).requires_grad_(), torch.tensor([[1, 2, 2], [3, 1, 4]])
    with onnxflops.record(validate=False) as recording:
        F.ctc_loss(scores, targets, [7, 7], [3, 3]).backward()
    states = 2 * 7 * (2 * 3 + 1)
    assert not recording.report.uncounted
    assert [node.flops for node in recording.report.nodes if "_ctc_" in node.op] == [13 * states, 20 * states + 6 * 70]
