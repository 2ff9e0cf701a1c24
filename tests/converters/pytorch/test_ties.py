"""Equal scores may be ranked either way. A wrong ranking, or a fault behind a tie, still fails."""

import pytest
import torch
from torch import nn

import onnxflops
from converters.pytorch.torch_parts import Net, count
from onnxflops_converters.pytorch.translation import reductions
from onnxflops_converters.pytorch.translation.emitter import TRANSLATORS

CHOICES = {
    "all equal": lambda scores: (scores * 0).topk(3).indices,
    "the best are equal": lambda scores: scores.clamp(max=0).topk(3).indices,
    "the least are equal": lambda scores: scores.relu().topk(3, largest=False).indices,
    "a sort of integers": lambda scores: (scores > 0).long().sort().indices,
    "an open order": lambda scores: scores.topk(9, sorted=False).indices,
    "argmax": lambda scores: scores.clamp(max=0).argmax()[None],
}


def validation(choose, recorded=False, dtype=torch.float32):
    model = Net(lambda m, x: m.head(x[choose(m.score(x)[:, 0])]), score=nn.Linear(8, 1), head=nn.Linear(8, 4))
    model, x = model.to(dtype), torch.randn(60, 8, dtype=dtype)
    if not recorded:
        return count(model, example_inputs=x).validation
    with onnxflops.record() as recording:
        for _ in range(20):  # too many tensors for all to be kept
            x = x.roll(1, 0)
            result = model(x)  # noqa: F841
    return recording.report.validation


@pytest.mark.parametrize("name", CHOICES)
@pytest.mark.parametrize(
    "how", [{}, {"recorded": True}, {"dtype": torch.bfloat16}], ids=["count", "record", "bfloat16"]
)
def test_a_tie_passes(name, how):
    result = validation(CHOICES[name], **how)
    assert result.status == "passed", result.detail


@pytest.mark.parametrize("name", ["the best are equal", "the least are equal", "an open order"])
def test_the_wrong_end_of_a_ranking_fails(name, monkeypatch):
    def reversed_top(g, x, k, dim=-1, largest=True, ordered=True):
        return reductions.topk(g, x, k, dim, not largest, ordered)

    monkeypatch.setitem(TRANSLATORS, "topk", reversed_top)
    assert validation(CHOICES[name]).status == "failed"


@pytest.mark.parametrize("name", CHOICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fault_behind_a_tie_fails(name, dtype, monkeypatch):
    index = TRANSLATORS["index"]
    monkeypatch.setitem(TRANSLATORS, "index", lambda g, *args: g("Neg", index(g, *args)))
    assert validation(CHOICES[name], dtype=dtype).status == "failed"
