"""A block that repeats another is priced once. The report must be the one that the whole graph gives."""

import pytest
import torch
import transformers
from torch import nn

import onnxflops
from converters.pytorch.torch_parts import Net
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


def layers(letters):
    kinds = {"L": lambda: nn.Linear(8, 8), "N": lambda: nn.BatchNorm1d(8), "R": nn.ReLU}
    return nn.Sequential(*(kinds[letter]() for letter in letters))


def looped(between):
    def forward(model, x):
        for index, block in enumerate(model.blocks):
            x = between(index, block(x))
        return x

    return Net(forward, blocks=stack([4] * 11))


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
        range(5, 7),
    ),
    "one wider block": (lambda: stack([4] * 5 + [5] + [4] * 5), torch.ones(3, 8), [3, 8]),
    "one frozen block": (lambda: stack([4] * 11, frozen=[5]), torch.ones(3, 8), [3, 8]),
    "a factor of 1": (lambda: nn.Sequential(*map(Scaled, [2.0] * 4 + [1.0, 2.0])), torch.ones(3), [2]),
    "layers in turn": (lambda: layers("LNR" * 5), torch.ones(3, 8), [7, 8, 9]),
    "norms that fold and norms that do not": (lambda: layers("LNLNLNRNRNLLRL"), torch.ones(3, 8), []),
    "work between the blocks": (lambda: looped(lambda i, x: x * 2 if i % 3 == 1 else x.relu()), torch.ones(3, 8), []),
    "a cut gradient": (lambda: looped(lambda i, x: x.detach() + 1 if i == 6 else x), torch.ones(3, 8), [3, 4, 5]),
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
