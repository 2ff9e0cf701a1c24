"""A block that repeats another is priced once. The report must be the one that the whole graph gives."""

import pytest
import torch
import transformers
from torch import nn

import onnxflops
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.dispatch import convert_object

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 4, "vocab_size": 50}
TOKENS = torch.zeros(2, 9, dtype=torch.long)


def language_model(kind, **more):
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=10, **SIZES, **more)
    return transformers.AutoModelForCausalLM.from_config(config)


def stack(widths, frozen=()):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(8, w), nn.GELU(), nn.Linear(w, 8)) for w in widths))
    for index in frozen:
        model[index].requires_grad_(False)
    return model


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.register_buffer("factor", torch.tensor(factor))

    def forward(self, x):
        return x.tanh() * self.factor


CASES = {  # the model, its input, and the blocks that are left out
    "llama": (lambda: language_model("llama", num_key_value_heads=2, use_cache=False), TOKENS, range(3, 9)),
    "windows in turn": (
        lambda: language_model("gemma2", num_key_value_heads=2, head_dim=4, sliding_window=4, use_cache=False),
        TOKENS,
        range(5, 9),
    ),
    "one wider block": (lambda: stack([4, 4, 4, 4, 5, 4, 4]), torch.ones(3, 8), [3, 5]),
    "one frozen block": (lambda: stack([4] * 7, frozen=[4]), torch.ones(3, 8), [3, 5]),
    "a factor of 1": (lambda: nn.Sequential(*map(Scaled, [2.0, 2.0, 2.0, 1.0, 2.0, 2.0])), torch.ones(3), [4]),
    "one block called again": (lambda: nn.Sequential(*[nn.Linear(8, 8), nn.Tanh()] * 5), torch.ones(3, 8), []),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_report_is_that_of_the_whole_graph(case, training):
    build, example, left_out = CASES[case]
    model = build()
    conversion = convert_object(model, Request(validate=False, training=training, allows_repeats=True), example)
    assert [int(repeat.path[-1]) for repeat in conversion.repeats] == list(left_out)

    options = {"example_inputs": example, "training": training, "validate": False}
    short = onnxflops.count(model, **options)
    whole = onnxflops.count(model, rules={"NoSuchOp": lambda node: onnxflops.Cost()}, **options)  # rules see every node
    assert (short.totals, short.layers, short.notes) == (whole.totals, whole.layers, whole.notes)
    assert [node for node in short.nodes if node.flops] == [node for node in whole.nodes if node.flops]
