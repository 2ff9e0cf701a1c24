import pytest
import torch
from torch import nn
from torch.nn import functional

from converters.pytorch.torch_parts import Net, assert_counted, count

ROWS = torch.tensor([0, 2, 2, 0])

DECOMPOSED = {
    "means": lambda x: [
        x.scatter_reduce(0, ROWS[:, None].expand(4, 6), x, "mean", include_self=s) for s in (True, False)
    ],
    "reduced slices": lambda x: x.index_reduce(0, ROWS, x * 2, "amax"),
    "put": lambda x: x.put(ROWS, x[1, :4], accumulate=True),
    "diagonal": lambda x: x.diagonal_scatter(x[0, :4], 1),
    "broadcast masked scatter": lambda x: x[0].masked_scatter(x > 0, x),
    "copied views": lambda x: (torch.select_copy(x, 0, 1), torch.slice_copy(x, 1, 2), *torch.split_copy(x, 3)),
    "ranks": lambda x: (x.median(), *x.median(1), *x.kthvalue(2, 0, keepdim=True)),
    "pointwise": lambda x: (x.hypot(x[0]), x.copysign(x[1]), x.fmax(x[2].log()), x.fmin(x[3]), functional.rrelu(x)),
}


@pytest.mark.parametrize("function", DECOMPOSED.values(), ids=DECOMPOSED)
def test_agrees_with_pytorch(function):
    assert_counted(count(Net(lambda m, x: function(x)), example_inputs=torch.randn(4, 6)), 0)


@pytest.mark.parametrize("hidden", [-torch.inf, -1e9])
def test_a_running_log_sum_holds_over_any_range(hidden):
    model = Net(lambda m, x: (x * 100).masked_fill(x < 0, hidden).logcumsumexp(-1))
    report = count(model, example_inputs=torch.randn(4, 6))
    assert_counted(report, 0)
    assert sum(node.flops for node in report.nodes if node.op.endswith("RunningLogSum")) == 2 * 24 + 4 * 5


@pytest.mark.parametrize(("mode", "width"), [("bilinear", 2), ("bicubic", 4)])
def test_an_antialiased_resize_places_its_samples_by_the_given_scale(mode, width):
    model = Net(lambda m, x: functional.interpolate(x, scale_factor=0.34, mode=mode, antialias=True))
    report = count(model, example_inputs=torch.randn(1, 2, 12, 12))
    assert_counted(report, 0)
    assert report.totals.flops == 2 * 4 * 4 * (2 * (3 * width) ** 2 - 1)


def test_a_linear_resize_copies_an_axis_whose_scale_leaves_its_size():
    model = Net(lambda m, x: functional.interpolate(x, scale_factor=(1.05, 2), mode="bilinear"))
    report = count(model, example_inputs=torch.randn(1, 2, 12, 8))
    assert_counted(report, 0)
    assert report.totals.flops == 2 * 12 * 16 * 3


@pytest.mark.parametrize("antialias", [False, True])
def test_a_model_that_resizes_its_image_as_bytes_is_validated(antialias):
    def forward(m, image):
        return m.conv(functional.interpolate(image, (5, 7), mode="bilinear", antialias=antialias) / 255)

    image = torch.randint(256, (1, 3, 12, 16), dtype=torch.uint8)
    assert_counted(count(Net(forward, conv=nn.Conv2d(3, 4, 1)), example_inputs=image), 5 * 7 * 3 * 4)


def test_bilinear_takes_one_side_after_the_other():
    report = count(nn.Bilinear(3, 4, 5), example_inputs=(torch.randn(2, 3), torch.randn(2, 4)))
    assert_counted(report, 2 * 5 * 3 * 4 + 2 * 5 * 4)


WITHOUT_ONNX_FORM = {
    "running product": (lambda x: x.cumprod(-1), 4 * 5),
    "running maximum": (lambda x: x.cummax(0)[0], 3 * 6),
    "search": (lambda x: torch.searchsorted(torch.arange(7.0), x), 24 * 3),
    "special function": (torch.lgamma, 24),
    "bits": (lambda x: x.view(torch.int32) + 1, 24),
    "fractional pool": (lambda x: functional.fractional_max_pool2d(x[None], 2, (2, 3)), 6 * 3),
}


@pytest.mark.parametrize(("function", "flops"), WITHOUT_ONNX_FORM.values(), ids=WITHOUT_ONNX_FORM)
def test_priced_by_a_rule(function, flops):
    report = count(Net(lambda m, x: function(x)), example_inputs=torch.rand(4, 6))
    assert (report.totals.flops, report.certainty) == (flops, "exact")
