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


BLOCK, BLOCKS = 4, 3
BLOCK_SPARSE = {
    "minimax_m3_vl_text": {  # it pools the keys' scores
        "index_n_heads": 2, "index_head_dim": WIDTH, "index_block_size": BLOCK, "index_topk_blocks": BLOCKS,
        "layer_types": ["minimax_m3_sparse"] * LAYERS, "mlp_layer_types": ["dense"] * LAYERS, "rotary_dim": 4,
        "dense_intermediate_size": 16, "bos_token_id": 1, "eos_token_id": 1,
    },
    "qwen4_text": {  # it pools the keys, and always sees those of the last, unfinished block
        "indexer_n_heads": 2, "indexer_head_dim": WIDTH, "indexer_compress_ratio": BLOCK, "hc_lowrank": 4,
        "indexer_budget": BLOCKS * BLOCK, "num_hidden_layers": 4, "linear_key_head_dim": 4, "linear_value_head_dim": 4,
    },
}  # fmt: skip


@pytest.mark.parametrize("tokens", [10, 41])
@pytest.mark.parametrize("kind", BLOCK_SPARSE)
def test_picked_blocks_give_a_lower_bound_within_one_block(kind, tokens):
    config = transformers.AutoConfig.for_model(kind, **GROUPED | BLOCK_SPARSE[kind])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    weights = [x for x in model(torch.randint(2, 50, (1, tokens)), output_attentions=True).attentions if x is not None]
    in_indexer = hidden_scores(tokens)
    if kind == "qwen4_text":
        in_indexer = sum(tokens // BLOCK + 1 - (row + 1) // BLOCK for row in range(tokens))
    hidden = sum(int((x == 0).sum()) * 2 * WIDTH + in_indexer * 2 * WIDTH for x in weights)
    report = onnxflops.count(model, prompt=tokens, skip_masked=True, validate=False)
    shortfall = report.totals.macs - hidden - report.totals.unmasked_macs
    assert 0 <= shortfall <= len(weights) * tokens * (BLOCK - 1) * HEADS * 2 * WIDTH
    assert any(f"blocks of {BLOCK} keys" in note and "lower bound" in note for note in report.notes)


def test_picks_that_stand_for_an_unknown_number_of_keys_count_in_full():
    def by_pairs(x):
        first = (x @ x[:, ::2].mT).topk(2).indices * 2
        picked = torch.zeros(2, 16, 16, dtype=torch.bool).scatter(-1, torch.cat([first, first + 1], -1), True)
        return (x @ x.mT).masked_fill(~picked, -1e9).softmax(-1) @ x

    report = onnxflops.count(by_pairs, example_inputs=torch.randn(2, 16, 8), skip_masked=True, validate=False)
    assert report.totals.unmasked_macs == 2 * 16 * (8 + 2 * 16) * 8
    assert any("count in full" in note for note in report.notes)


def test_picks_that_are_transposed_count_in_full():
    def symmetric(x):
        scores = x @ x.mT
        picked = torch.zeros(2, 16, 16, dtype=torch.bool).scatter(-1, scores.topk(4).indices, True)
        return scores.masked_fill(~(picked | picked.mT), -1e9).softmax(-1) @ x

    report = onnxflops.count(symmetric, example_inputs=torch.randn(2, 16, 8), skip_masked=True, validate=False)
    assert report.totals.unmasked_macs == 2 * 2 * 16 * 16 * 8
    assert any("count in full" in note for note in report.notes)
