"""--skip-masked, against masks that are counted by formula or by a run in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from onnx import helper

import onnxflops

HEADS, WIDTH, LAYERS = 4, 8, 2
SIZES = {"hidden_size": HEADS * WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "vocab_size": 50}
GROUPED = SIZES | {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": WIDTH}


def hidden_scores(tokens, window=None):
    return tokens**2 - sum(min(row + 1, window or tokens) for row in range(tokens))


def saved(report):
    assert not [note for note in report.notes if "no values" in note]
    return report.totals.macs - report.totals.unmasked_macs


DECODERS = {  # the configuration, and each layer's window
    "llama": (GROUPED, [None, None]),
    "mistral": (GROUPED | {"sliding_window": 5}, [5, 5]),
    "gemma2": (GROUPED | {"sliding_window": 5}, [5, None]),  # with a soft cap
    "gpt_oss": (GROUPED | {"sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 1}, [5, None]),  # sinks
    "bloom": (SIZES, [None, None]),  # with a bias by distance
}


@pytest.mark.parametrize(
    ("kind", "attention", "tokens", "training"),
    [(kind, "eager", 12, False) for kind in DECODERS]
    + [("llama", "sdpa", 12, True), ("llama", "sdpa", 100_000, False), ("mistral", "sdpa", 30_000, False)]
    + [("gemma2", "eager", 30_000, False)],
)
def test_a_decoders_hidden_scores(kind, attention, tokens, training):
    sizes, windows = DECODERS[kind]
    config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention, dtype="bfloat16")
    report = onnxflops.count(model, prompt=tokens, batch=2, skip_masked=True, training=training)
    scores = 2 * HEADS * sum(hidden_scores(tokens, window) for window in windows)
    assert saved(report) == scores * 2 * WIDTH * (3 if training else 1)
    assert report.certainty == "exact"
    assert report.tokens.unmasked_flops_per_token == (report.totals.flops - 2 * saved(report)) // (2 * tokens)


def test_only_the_decoders_own_attention_is_masked_beside_a_learned_bias():
    config = transformers.T5Config(d_model=16, d_kv=WIDTH, d_ff=8, num_layers=LAYERS, num_heads=HEADS, vocab_size=50)
    with torch.device("meta"):
        model = transformers.T5ForConditionalGeneration(config)
    report = onnxflops.count(model, prompt=9, skip_masked=True)
    assert saved(report) == LAYERS * HEADS * hidden_scores(9) * 2 * WIDTH


def test_a_keras_causal_mask():
    import keras

    x = keras.Input((9, 16), batch_size=1)
    model = keras.Model(x, keras.layers.MultiHeadAttention(HEADS, WIDTH)(x, x, use_causal_mask=True))
    report = onnxflops.count(model, skip_masked=True, validate=False)
    assert saved(report) == HEADS * hidden_scores(9) * 2 * WIDTH


def test_a_model_without_attention_saves_nothing():
    report = onnxflops.count(torch.nn.Linear(4, 4), input_shapes=(1, 4), skip_masked=True, validate=False)
    assert report.totals.unmasked_macs == 16


KEYS = 8
LENGTHS = {"last": np.array([KEYS - 1], np.int32), "total": np.array(KEYS, np.int32)}
CHEQUERED = {"mask": (np.indices((KEYS, KEYS)).sum(0) % 2 == 0)}
FUSED = {  # the domain, the inputs after the three operands, and the attributes
    "Attention causal": ("", {}, {"is_causal": 1, "q_num_heads": 1, "kv_num_heads": 1}),
    "Attention masked too": ("", CHEQUERED, {"is_causal": 1, "q_num_heads": 1, "kv_num_heads": 1}),
    "MultiHeadAttention": ("com.microsoft", {}, {"num_heads": 1, "unidirectional": 1}),
    "GroupQueryAttention": ("com.microsoft", LENGTHS, {"num_heads": 1, "kv_num_heads": 1}),
    "GroupQueryAttention window": (
        "com.microsoft",
        LENGTHS,
        {"num_heads": 1, "kv_num_heads": 1, "local_window_size": 3},
    ),
}


@pytest.mark.parametrize("case", FUSED)
def test_a_fused_op_sees_the_keys_that_onnxruntime_lets_it(case):
    (domain, constants, attributes), op = FUSED[case], case.split()[0]
    grouped = op == "GroupQueryAttention"
    inputs, outputs = ["q", "k", "v", *["", ""] * grouped, *constants], ["y", *["keys", "values"] * grouped]
    graph = helper.make_graph(
        [helper.make_node(op, inputs, outputs, domain=domain, **attributes)],
        "attention",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, KEYS, KEYS)) for name in "qkv"],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    # With each key's own unit vector as its value, the output shows the weights.
    feeds = {
        "q": np.zeros((1, KEYS, KEYS), "f"),
        "k": np.zeros((1, KEYS, KEYS), "f"),
        "v": np.eye(KEYS, dtype="f")[None],
    }
    (weights,) = onnxruntime.InferenceSession(model.SerializeToString()).run(["y"], feeds)
    assert onnxflops.count(model, skip_masked=True).totals.unmasked_macs == np.count_nonzero(weights > 1e-6) * 2 * KEYS


def test_picks_that_are_transposed_count_in_full():
    def symmetric(x):
        scores = x @ x.mT
        picked = torch.zeros(2, 16, 16, dtype=torch.bool).scatter(-1, scores.topk(4).indices, True)
        return scores.masked_fill(~(picked | picked.mT), -1e9).softmax(-1) @ x

    report = onnxflops.count(symmetric, example_inputs=torch.randn(2, 16, 8), skip_masked=True, validate=False)
    assert report.totals.unmasked_macs == 2 * 2 * 16 * 16 * 8
    assert any("count in full" in note for note in report.notes)
