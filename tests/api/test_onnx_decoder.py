"""A decoder exported with past_key_values inputs, against its PyTorch original."""

import pytest
import torch
import transformers

import onnxflops
from graphs import ints
from graphs import model as onnx_model

WIDTH, VOCABULARY, POSITIONS = 16, 50, 32
CONFIGS = {
    "llama": {"intermediate_size": 24, "num_key_value_heads": 2, "head_dim": 4},
    "gpt2": {},
}


class AsOptimum(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, keys, values):
        cache = transformers.DynamicCache([(keys, values)])
        outputs = self.model(input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache)
        return outputs.logits, cache.layers[0].keys, cache.layers[0].values


@pytest.fixture(scope="module", params=CONFIGS)
def pair(request, tmp_path_factory):
    config = transformers.AutoConfig.for_model(
        request.param, hidden_size=WIDTH, num_hidden_layers=1, num_attention_heads=4, vocab_size=VOCABULARY,
        max_position_embeddings=POSITIONS, **CONFIGS[request.param],
    )  # fmt: skip
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    past = [torch.zeros(2, getattr(config, "num_key_value_heads", 4), 5, 4) for _ in range(2)]
    examples = (torch.zeros(2, 3).long(), torch.ones(2, 8).long(), torch.arange(5, 8).repeat(2, 1), *past)
    tokens, mask = ({0: "batch_size", 1: name} for name in ("sequence_length", "total_sequence_length"))
    cache = {0: "batch_size", 2: "past_sequence_length"}
    torch.onnx.export(
        AsOptimum(model).eval(), examples, path := tmp_path_factory.mktemp("decoder") / "model.onnx",
        input_names=["input_ids", "attention_mask", "position_ids", "past_key_values.0.key", "past_key_values.0.value"],
        output_names=["logits", "present.0.key", "present.0.value"],
        dynamic_shapes=(tokens, mask, tokens, cache, cache), dynamo=True, verbose=False,
    )  # fmt: skip
    return model, path


def test_a_prompt_costs_what_it_does_in_pytorch(pair):
    original, exported = (onnxflops.count(model, prompt=7, batch=3, skip_masked=True) for model in pair)
    assert exported.certainty == "exact"
    assert (exported.totals.macs, exported.totals.unmasked_macs) == (
        original.totals.macs,
        original.totals.unmasked_macs,
    )
    assert exported.tokens.cache_bytes == original.tokens.cache_bytes


def test_a_generation_differs_only_by_the_logits_of_the_prompt(pair):
    original, exported = (onnxflops.count(model, prompt=7, generate=20) for model in pair)
    assert exported.tokens.decode.macs == original.tokens.decode.macs
    assert exported.tokens.prefill.macs == original.tokens.prefill.macs + 6 * WIDTH * VOCABULARY
    assert any("logits at every position" in note for note in exported.notes)
    for name in ("cache_bytes", "cache_bytes_per_token"):
        assert getattr(exported.tokens, name) == getattr(original.tokens, name)


def test_past_the_positions_a_table_ends_and_a_rotation_goes_on(pair):
    original, exported = pair
    if original.config.model_type == "llama":
        assert any("32 positions" in note for note in onnxflops.count(original, prompt=POSITIONS + 1).notes)
        return
    for model in (original, exported):
        with pytest.raises(onnxflops.ModelError, match="only 32 positions"):
            onnxflops.count(model, prompt=POSITIONS, generate=2)


def as_genai(cache_type="float", tokens="batch_size, sequence_length", **attributes):
    """One fused attention of 4 heads over 2, each 8 wide, whose cache leaves that width open."""
    cache = f"{cache_type}[batch_size, 2, past_sequence_length, kv_cache_dim]"
    options = "".join(f", {name} = {value}" for name, value in attributes.items())
    return onnx_model(
        f"""(int64[{tokens}] input_ids, int64[batch_size, total_sequence_length] attention_mask,
             {cache} "past_key_values.0.key", {cache} "past_key_values.0.value")
            => (float[?, ?, 32] y, {cache_type}[?, ?, ?, ?] "present.0.key", {cache_type}[?, ?, ?, ?] "present.0.value")
        {{
            packed = Gather(table, input_ids)
            lengths = ReduceSum <keepdims = 0> (attention_mask, axis)
            lasts = Sub(lengths, axis)
            last = Cast <to = 6> (lasts)
            longest = ReduceMax <keepdims = 0> (lengths)
            total = Cast <to = 6> (longest)
            y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2{options}>
                (packed, "", "", "past_key_values.0.key", "past_key_values.0.value", last, total)
        }}""",
        table=(VOCABULARY, 64),
        axis=ints(1),
    )


@pytest.mark.parametrize(
    ("options", "keys", "cache_bytes"),
    [
        ({}, range(6, 15), 14 * 2 * 2 * 8 * 4),
        ({"cache_type": "uint8", "kv_cache_bit_width": 4}, range(6, 15), 14 * 2 * 2 * 8 // 2),
        ({"local_window_size": 8}, range(6, 15), 14 * 2 * 2 * 8 * 4),
        ({"local_window_size": 8, "sliding_window_cache": 1}, [6, 7, *[8] * 7], 8 * 2 * 2 * 8 * 4),
    ],
)
def test_the_attention_gives_its_cache_a_width_and_a_window(options, keys, cache_bytes):
    report = onnxflops.count(as_genai(**options), prompt=5, generate=10)
    assert report.certainty == "exact"
    assert report.tokens.prefill.macs == 4 * 5 * 5 * 2 * 8
    assert report.tokens.decode.macs == 4 * sum(keys) * 2 * 8
    assert report.tokens.cache_bytes == cache_bytes


def test_a_cache_of_another_width_is_refused():
    with pytest.raises(onnxflops.ModelError, match="cache must be 8 long"):
        onnxflops.count(as_genai(), prompt=5, dims={"kv_cache_dim": 4})


def test_packed_sequences_take_no_prompt():
    with pytest.raises(onnxflops.ModelError, match="paged attention"):
        onnxflops.count(as_genai(tokens="num_tokens"), prompt=5, dims={"num_tokens": 3})
