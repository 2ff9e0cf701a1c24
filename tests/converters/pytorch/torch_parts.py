"""What the PyTorch tests share."""

import torch
from torch import nn

import onnxflops
from onnxflops._api import tasks
from onnxflops._api.options import read_options
from onnxflops._api.running import user_errors


class Net(nn.Module):
    """A module from a function of itself and its inputs, and from its parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def count(model, **options):
    """Files too are counted in this process, which has PyTorch imported already."""
    with user_errors():
        return tasks.count(model, read_options(**options), lambda stage: None)


def recorded(model, *inputs):
    with onnxflops.record() as recording:
        _results = model(*inputs)
    return recording.report


def assert_counted(report, macs):
    assert (report.totals.macs, report.certainty) == (macs, "exact")
    assert report.validation.status == "passed", report.validation.detail


def rows(report):
    return {layer.name: (layer.macs, layer.params) for layer in report.layers if layer.macs or layer.params}


def small_cnn():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Conv2d(4, 2, 1))


def small_cnn_macs(height, width, batch=1):
    return batch * (height - 2) * (width - 2) * (4 * 3 * 3 * 3 + 2 * 4)


@torch.library.custom_op("tests::double", mutates_args=())
def double(x: torch.Tensor, times: int) -> torch.Tensor:
    return x.repeat(1, times)


@double.register_fake
def _(x, times):
    return x.new_empty(x.shape[0], times * x.shape[1])


def with_custom_op():
    return Net(lambda m, x: m.last(double(m.first(x), 2)), first=nn.Linear(4, 3), last=nn.Linear(6, 5))
