"""What `convert` writes counts the same as its source, from every front end."""

import jax
import jax.numpy as jnp
import onnx
import pytest
import tensorflow as tf
import torch
import transformers

import onnxflops
from onnxflops._api import tasks
from onnxflops._api.options import read_options

NUMBERS = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.lstm = torch.nn.LSTM(8, 4)

    def forward(self, x):
        y = torch.nn.functional.silu(self.lstm(self.layer(x))[0])
        return torch.atan2(y, y.log1p()).logsumexp(-1), torch.fft.rfft(y).abs()


def in_jax(params, x):
    y = jax.lax.scan(lambda state, row: (jnp.tanh(state @ params["w"] + row), None), x[0], x)[0]
    return jnp.arctan2(jax.nn.gelu(y), jnp.expm1(y))


def tiny_llama():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, use_cache=False, **sizes))


IN_MEMORY = {
    "module": lambda: (Block(), {"example_inputs": torch.ones(2, 5, 8)}),
    "exported": lambda: (torch.export.export(Block().eval(), (torch.ones(2, 5, 8),)), {}),
    "transformers": lambda: (tiny_llama(), {"example_inputs": torch.ones(1, 6, dtype=torch.int64)}),
    "jax": lambda: (in_jax, {"example_inputs": ({"w": jnp.asarray(NUMBERS)}, jnp.ones((5, 8)))}),
    "tf.function": lambda: (
        tf.function(lambda x: tf.math.atan2(tf.math.erfc(x @ NUMBERS.numpy()), x)),
        {"input_shapes": (2, 8)},
    ),
}


def assert_counts_the_same(model, **options):
    given = read_options(validate=False, **options)
    source = tasks.count(model, given, lambda stage: None)
    written = onnx.ModelProto.FromString(tasks.convert(model, given, lambda stage: None)[0])
    onnx.checker.check_model(written)
    converted = onnxflops.count(written)
    assert source.totals.flops > 2 * source.totals.macs > 0
    assert (converted.totals.macs, converted.totals.flops) == (source.totals.macs, source.totals.flops)
    assert converted.certainty == source.certainty == "exact"


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_a_model_in_memory(kind):
    model, options = IN_MEMORY[kind]()
    assert_counts_the_same(model, **options)


@pytest.mark.parametrize("file", ["cnn.keras", "cnn.h5", "saved", "cnn.pb", "cnn.tflite", "int8.tflite"])
def test_a_file(small_cnn, file):
    assert_counts_the_same(str(small_cnn / file))
