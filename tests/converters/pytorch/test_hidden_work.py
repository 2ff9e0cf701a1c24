"""Work that leads to no result we see, or that runs where we cannot look."""

import random
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import register_flop_formula

import onnxflops
from converters.pytorch.torch_parts import Net, assert_counted, count, recorded

ROWS, WIDTH = 4, 8
LAYER = ROWS * WIDTH * WIDTH


def two_layers(function):
    return Net(function, first=nn.Linear(WIDTH, WIDTH), second=nn.Linear(WIDTH, WIDTH))


def rows():
    return torch.randn(ROWS, WIDTH)


class Slotted:
    __slots__ = ("boxes", "scores")

    def __init__(self, scores, boxes):
        self.scores, self.boxes = scores, boxes


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: Slotted(m.first(x), m.second(x)),
        lambda m, x: setattr(m, "extra", m.second(x)) or m.first(x),
        lambda m, x: (m.second(x), m.first(x))[1],
        lambda m, x: m.first(x) + m.second(torch.ones(ROWS, WIDTH)),
    ],
)
def test_all_that_ran_counts(function):
    assert_counted(count(two_layers(function), example_inputs=rows()), 2 * LAYER)


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_kernel_that_takes_a_pointer_makes_a_lower_bound(is_in_place):
    def forward(m, x):
        hidden = m.first(x)
        target = hidden if is_in_place else torch.zeros_like(hidden)
        hidden.data_ptr(), target.data_ptr()
        return m.second(target)

    report = count(two_layers(forward), example_inputs=rows(), validate=False)
    assert (report.totals.macs, report.certainty) == (2 * LAYER, "lower_bound")
    assert "test_hidden_work.py" in report.uncounted[0].reason


def test_a_custom_op_is_priced_by_its_registered_formula():
    @torch.library.custom_op("tests::gram", mutates_args=())
    def gram(x: torch.Tensor) -> torch.Tensor:
        return x.t() @ x

    register_flop_formula(torch.ops.tests.gram)(lambda shape, **_: 2 * shape[0] * shape[1] ** 2)
    report = count(Net(lambda m, x: gram(x)), example_inputs=rows())
    assert (report.totals.flops, report.certainty) == (2 * LAYER, "exact")


def test_another_threads_work_makes_a_lower_bound():
    def forward(m, x):
        (thread := threading.Thread(target=m.second, args=(m.first(x),))).start()
        thread.join()

    assert recorded(two_layers(forward), rows()).certainty == "lower_bound"


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_a_depth_drawn_in_python_is_measured(draw):
    model = two_layers(lambda m, x: m.second(x) if draw() < 0.5 else m.first(m.second(x)))
    assert count(model, example_inputs=rows()).certainty == "measured"


def test_a_note_names_the_models_own_line():
    report = count(two_layers(lambda m, x: m.first(x[x.sum(1) > -9])), input_shapes=(ROWS, WIDTH))
    assert any("test_hidden_work.py" in note for note in report.notes), report.notes


def test_a_method_and_a_function_count():
    class Coder(nn.Linear):
        def decode(self, z):
            return z @ self.weight

    coder = Coder(WIDTH, WIDTH)
    assert_counted(count(coder.decode, example_inputs=rows()), LAYER)
    assert_counted(count(lambda x: coder.decode(coder(x)), example_inputs=rows()), 2 * LAYER)


def test_training_follows_a_functions_own_backward():
    class Rounding(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient @ torch.eye(WIDTH)

    model = two_layers(lambda m, x: m.second(Rounding.apply(m.first(x))))
    assert count(model, example_inputs=rows(), training=True).totals.macs == (2 + 3 + 1) * LAYER
    assert all(weight.grad is None for weight in model.parameters())


def test_inference_mode_ends_the_backward_pass():
    def forward(m, x):
        with torch.inference_mode():
            hidden = m.first(x)
        return m.second(hidden.clone())

    assert count(two_layers(forward), example_inputs=rows(), training=True).totals.macs == (2 + 1) * LAYER


def test_recording_leaves_a_padded_encoders_result():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, WIDTH), torch.arange(5) >= torch.tensor([[5], [2]])
    with torch.no_grad():
        with onnxflops.record() as recording:
            result = model(x, src_key_padding_mask=padding)
        torch.testing.assert_close(result, model(x, src_key_padding_mask=padding))
    assert recording.report.totals.macs == 2 * ((5 + 2) * (4 * WIDTH + 2 * 16) * WIDTH + 2 * (5 * 5 + 2 * 2) * WIDTH)
