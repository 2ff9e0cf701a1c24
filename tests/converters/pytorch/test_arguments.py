from collections import UserDict

import numpy as np
import pytest
import torch
from torch import nn

from converters.pytorch.torch_parts import Net, assert_counted, count, rows, small_cnn, small_cnn_macs
from onnxflops import ModelError
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.inputs import GivenShape, InputRequest
from onnxflops_converters.pytorch import convert_model


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.fc = nn.Embedding(9, 4), nn.Linear(4, 4)

    def forward(self, features, words, extra=None, *, repeats=1):
        x = features + self.table(words)
        for _ in range(repeats):
            x = self.fc(x if extra is None else x + extra["bias"][0])
        return {"tags": x}


FEATURES, WORDS = torch.rand(1, 3, 4), torch.tensor([[1, 2, 8]])
CALLS = {
    "tuple": ({"example_inputs": (FEATURES, WORDS)}, ["features", "words"], 3),
    "keywords in a mapping": (
        {"example_inputs": UserDict(words=WORDS, features=FEATURES, repeats=2)},
        ["words", "features"],
        2 * 3,
    ),
    "nested": (
        {"example_inputs": [FEATURES, WORDS, {"bias": [torch.rand(4)], "name": "x"}]},
        ["features", "words", "extra.bias.0"],
        3,
    ),
    "examples at another batch": ({"example_inputs": (FEATURES, WORDS), "batch": 5}, ["features", "words"], 5 * 3),
    "shapes in order, without types": ({"input_shapes": [(1, 3, 4), (1, 3)]}, ["features", "words"], 3),
    "named shapes and a number": (
        {"input_shapes": ["words=1,3:int32", "features=1,3,4"], "input_values": {"repeats": 4}},
        ["features", "words", "repeats"],
        4 * 3,
    ),
    "float64 data": (
        {"input_data": {"features": np.ones((1, 3, 4)), "words": WORDS.numpy()}},
        ["features", "words"],
        3,
    ),
}


@pytest.mark.parametrize(("options", "names", "products"), CALLS.values(), ids=CALLS)
def test_ways_to_give_inputs(options, names, products):
    report = count(Tagger(), **options)
    assert_counted(report, products * 4 * 4)
    assert [item.name for item in report.inputs] == names
    assert [item.name for item in report.outputs] == ["tags"]


def test_dict_goes_whole_to_a_forward_that_takes_one():
    model = Net(lambda m, batch: m.fc(batch["image"]), fc=nn.Linear(4, 2))
    assert_counted(count(model, example_inputs={"image": torch.rand(3, 4)}), 3 * 4 * 2)


ERRORS = {
    "no shape": (small_cnn, {}, r"--input-shape input=1,3,\?,\?"),
    "channels last": (small_cnn, {"input_shapes": (1, 8, 9, 3)}, "channels-first.*--input-shape 1,3,8,9"),
    "unknown name": (Tagger, {"input_shapes": {"word": (1, 3)}}, "no input 'word'.*features, words, extra"),
    "wrong size": (lambda: nn.Linear(4, 2), {"input_shapes": (1, 5)}, r"input \(1,5, float32\) failed"),
    "no result": (lambda: Net(lambda m, x: None), {"input_shapes": (1, 5)}, "returns no tensor"),
    "signature": (small_cnn, {"signature": "serve"}, "Leave --signature out"),
}


@pytest.mark.parametrize(("build", "options", "message"), ERRORS.values(), ids=ERRORS)
def test_errors(build, options, message):
    with pytest.raises(ModelError, match=message):
        count(build(), **options)


def test_shared_shape_moves_the_channels_only_where_the_module_needs_it():
    request = Request(InputRequest((GivenShape(None, (1, 8, 9, 3)),), shared=True))
    conversion = convert_model(small_cnn(), request)
    assert conversion.inputs[0].shape == (1, 3, 8, 9)
    assert "channels-first" in conversion.notes[0]
    permuting = Net(lambda m, x: m.cnn(x.permute(0, 3, 1, 2)), cnn=small_cnn())
    assert_counted(count(permuting, input_shapes=(1, 8, 9, 3)), small_cnn_macs(8, 9))


def tiny_llama():
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=20, hidden_size=8, intermediate_size=12, num_hidden_layers=1, num_attention_heads=2
    )
    return transformers.LlamaForCausalLM(config)


def llama_macs(new, past=0):
    return new * (4 * 8 * 8 + 3 * 8 * 12 + 8 * 20) + 2 * new * (past + new) * 8


def test_hugging_face_model_from_a_shape():
    report = count(tiny_llama(), input_shapes=(1, 5))
    assert_counted(report, llama_macs(5))
    assert rows(report)["model.layers.0.mlp.up_proj"] == (5 * 8 * 12, 8 * 12)
    assert report.outputs[0].name == "logits"


def test_hugging_face_cache_as_an_input():
    model = tiny_llama()
    cache = model(torch.tensor([[1, 2, 3]])).past_key_values
    report = count(model, example_inputs={"input_ids": torch.tensor([[4]]), "past_key_values": cache})
    assert_counted(report, llama_macs(1, past=3))
    assert cache.get_seq_length() == 3


def test_a_models_own_wrong_index_is_not_called_our_bug():
    with pytest.raises(ModelError, match="too many indices"):
        count(Net(lambda m, x: x[:, :, 0]), input_shapes=(2, 3))
