"""Seeded random programs have FlopCounterMode's MACs, whatever becomes of their results."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import onnxflops
from converters.pytorch.torch_parts import count

SIDE = 6


class Program(nn.Module):
    """Each step reads any earlier tensors: the input, weights, constants or results. Only one result is returned."""

    def __init__(self, seed):
        super().__init__()
        self.seed = seed
        self.table, self.linear = nn.Parameter(torch.randn(SIDE, SIDE)), nn.Linear(SIDE, SIDE)
        self.conv = nn.Conv1d(SIDE, SIDE, 3, padding=1)
        self.register_buffer("grid", torch.randn(SIDE, SIDE))
        choices = random.Random(seed)
        self.plan = [(choices.randrange(13), choices.randrange(4 + n), choices.randrange(4 + n)) for n in range(10)]

    def steps(self):
        return [
            lambda a, b: a @ b,
            lambda a, b: self.linear(a),
            lambda a, b: self.conv(a[None])[0],
            lambda a, b: torch.addmm(a, b.t(), a),
            lambda a, b: torch.einsum("ij,kj->ik", a, b),
            lambda a, b: torch.bmm(a.reshape(2, 3, SIDE), b.expand(2, -1, -1)).flatten(0, 1),
            lambda a, b: functional.linear(a, b).detach(),
            lambda a, b: torch.cat([a[:2] @ b, a[2:]]),
            lambda a, b: torch.zeros_like(a @ b),
            lambda a, b: a.clone().add_(b @ b),
            lambda a, b: a.softmax(-1) * b,
            lambda a, b: setattr(self, "kept", a @ b) or a,
            lambda a, b: torch.where(a > 0, a @ b, b),
        ]

    def forward(self, x):
        made, steps = [x, self.table, self.grid, torch.eye(SIDE)], self.steps()
        for step, first, second in self.plan:
            made.append(steps[step](made[first], made[second]).tanh())
        return made[-1 - self.seed % 3] + self.linear(x)


def their_macs(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() // 2


@pytest.mark.parametrize("seed", range(40))
def test_a_forward_pass(seed):
    model, x = Program(seed), torch.randn(SIDE, SIDE)
    report = count(model, example_inputs=x, validate=seed < 10)
    assert (report.totals.macs, report.certainty) == (their_macs(lambda: model(x)), "exact")
    assert report.validation.status != "failed", report.validation.detail


@pytest.mark.parametrize("seed", range(15))
def test_a_recorded_training_step(seed):
    model, x = Program(seed), torch.randn(SIDE, SIDE)
    with onnxflops.record(validate=False) as recording:
        model(x).square().sum().backward()
    assert recording.report.totals.macs == their_macs(lambda: model(x).square().sum().backward())
