"""The figures from a configuration against those of a real `generate()` with real weights."""

import functools

import pytest
import torch
import transformers
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import onnxflops
from onnxflops_converters.huggingface import passes
from onnxflops_converters.pytorch.recording import tape

PROMPT, GENERATED, BATCH = 5, 9, 2
CACHED = ("keys", "values", "conv_states", "recurrent_states")
CACHED += ("key_cache", "value_cache", "conv_cache", "ssm_states")  # in transformers 4
DENSE = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = DENSE | {"num_key_value_heads": 2, "head_dim": 4}
MAMBA = {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4}
FAMILIES = {
    "gpt2": {"n_embd": 16, "n_layer": 6, "n_head": 4, "n_positions": PROMPT + GENERATED - 1},
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 8},  # it fills while the model writes
    "gemma2": GROUPED | {"sliding_window": 4},  # in every other layer, and full from the start
    "falcon": {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4},
    "mixtral": GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "deepseek_v3": DENSE
    | {"num_key_value_heads": 4, "q_lora_rank": 8, "kv_lora_rank": 6, "qk_rope_head_dim": 2, "qk_nope_head_dim": 4}
    | {"v_head_dim": 4, "n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1}
    | {"first_k_dense_replace": 1, "moe_intermediate_size": 8},
    "mamba": MAMBA,
    "mamba2": MAMBA | {"num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 4},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "qwen3_next": GROUPED  # a delta rule
    | {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 4, "linear_value_head_dim": 4}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "mlp_only_layers": [0, 1], "head_dim": 8},
    "t5": {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0},
    "bart": {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "encoder_attention_heads": 4}
    | {"decoder_attention_heads": 4, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24},
}


def tiny(kind):
    config = transformers.AutoConfig.for_model(kind, vocab_size=50, **FAMILIES[kind])
    seq2seq = config.is_encoder_decoder
    model = (transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM).from_config(config)
    model.generation_config = transformers.GenerationConfig(decoder_start_token_id=0)  # no end token
    return model.eval()


def cache_bytes(cache):
    parts = [cache.self_attention_cache, cache.cross_attention_cache] if hasattr(cache, "is_updated") else [cache]
    layers = [layer for part in parts for layer in getattr(part, "layers", [part])]
    held = tree_leaves([getattr(layer, name, None) for layer in layers for name in CACHED])
    return sum(x.nbytes for x in held if x is not None)


def real_cache(model, prompt, generated):
    tokens = torch.randint(3, 50, (BATCH, prompt), generator=torch.Generator().manual_seed(0))
    caches = []
    with model.register_forward_hook(lambda _, __, y: caches.append(y.get("cache_params", y.get("past_key_values")))):
        model.generate(tokens, max_new_tokens=generated)
    return cache_bytes(caches[-1])


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_figures_are_those_of_a_real_generation(kind, tmp_path):
    model = tiny(kind)
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(tmp_path)
    tokens = torch.randint(3, 50, (BATCH, PROMPT), generator=torch.Generator().manual_seed(0))
    # As an input: work on a start token that `generate` makes itself is work on a constant.
    start = {"decoder_input_ids": torch.zeros(BATCH, 1, dtype=torch.long)} if model.config.is_encoder_decoder else {}
    with onnxflops.record(validate=False) as recording:
        model.generate(tokens, max_new_tokens=GENERATED, **start)
    real = recording.report

    with torch.device("meta"):
        weightless = type(model)(transformers.AutoConfig.from_pretrained(tmp_path))
    report = onnxflops.count(weightless, prompt=PROMPT, generate=GENERATED, batch=BATCH)
    assert (report.certainty, real.uncounted) == ("exact", ())
    for measure in ("macs", "flops", "params"):
        assert getattr(report.totals, measure) == getattr(real.totals, measure)
        assert sum(getattr(layer, measure) for layer in report.layers) == getattr(report.totals, measure)
    assert sum(node.flops for node in report.nodes) == report.totals.flops
    assert report.tokens.prefill.macs + report.tokens.decode.macs == report.totals.macs
    assert report.tokens.cache_bytes == real_cache(model, PROMPT, GENERATED)
    assert report.tokens.cache_bytes_per_token == (real_cache(model, 1, 2) - real_cache(model, 1, 1)) // BATCH


def test_long_rope_reads_the_sequence_again(llama, folder_with):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
    llama |= {"model_type": "phi3", "architectures": ["Phi3ForCausalLM"], "pad_token_id": 0, "eos_token_id": None}
    llama |= {"original_max_position_embeddings": 11, "max_position_embeddings": 64, "rope_parameters": rope}
    config = transformers.AutoConfig.from_pretrained(folder := folder_with(llama))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        model.generate(torch.ones(1, 3, dtype=torch.long), max_new_tokens=20, do_sample=False)
    rotary = sum(sum(row.values()) for name, row in counter.get_flop_counts().items() if name.endswith("rotary_emb"))
    assert 2 * onnxflops.count(folder, prompt=3, generate=20).totals.macs == counter.get_total_flops() - rotary


@pytest.mark.parametrize("options", [{}, {"generate": 4}, {"device": "h100"}], ids=str)
def test_a_scan_over_tokens_counts_past_the_limit_of_ops(options, monkeypatch):
    model = deep_mamba().to("meta")
    monkeypatch.setattr(passes.Passes, "reach", lambda self: 48)
    whole = onnxflops.count(model, prompt=40, **options)
    for module in (passes, tape):
        monkeypatch.setattr(module, "MOST_NODES", 3000)
    monkeypatch.setattr(passes, "_MOST_OPS", 2000)
    monkeypatch.setattr("onnxflops_converters.pytorch.convert._LEAST_EVENTS_TO_FOLD", 0)
    short = onnxflops.count(model, prompt=40, **options)
    assert len(whole.nodes) > 2 * len(short.nodes)
    assert (short.totals, short.layers, short.certainty) == (whole.totals, whole.layers, "exact")
    assert (short.tokens.prefill, short.tokens.decode) == (whole.tokens.prefill, whole.tokens.decode)
    assert short.device == whole.device


def deep_mamba():
    return transformers.MambaForCausalLM(transformers.MambaConfig(vocab_size=50, **MAMBA | {"num_hidden_layers": 12}))


def test_a_long_scan_does_not_run_on_the_weights(monkeypatch):
    monkeypatch.setattr(passes, "_MOST_OPS", 2000)
    devices, forward = set(), (model := deep_mamba()).backbone.embeddings.forward

    @functools.wraps(torch.nn.Embedding.forward)  # so that the model still passes for transformers' own
    def embedding(self, tokens):
        devices.add(tokens.untyped_storage().device.type)
        return forward(tokens)

    monkeypatch.setattr(torch.nn.Embedding, "forward", embedding)
    onnxflops.count(model, prompt=40)
    assert devices == {"meta"}


def test_a_block_that_custom_code_changes_for_long_prompts_is_not_skipped(monkeypatch):
    monkeypatch.setattr(passes, "_MOST_OPS", 2000)
    model = deep_mamba().to("meta")
    plain = onnxflops.count(model, prompt=40).totals.macs
    model.backbone.layers[5].register_forward_hook(lambda _, __, y: y @ y.mT @ y if y.shape[1] > 20 else y)
    assert onnxflops.count(model, prompt=40).totals.macs == plain + 2 * 40 * 40 * 16


def test_a_block_that_custom_code_changes_for_late_steps_is_not_skipped(monkeypatch):
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=50, **GROUPED | {"num_hidden_layers": 12})
    )
    plain, sixth = onnxflops.count(model, prompt=4, generate=30).totals.macs, model.model.layers[5]
    forward = type(sixth).forward

    def late_product(self, x, **options):
        cache = next(value for value in options.values() if isinstance(value, transformers.Cache))
        return forward(self, x @ x.mT @ x if self is sixth and cache.get_seq_length(5) >= 20 else x, **options)

    monkeypatch.setattr(type(sixth), "forward", late_product)
    assert onnxflops.count(model, prompt=4, generate=30).totals.macs == plain + len(range(20, 4 + 29)) * 2 * 16


def test_a_prompt_far_past_the_limit_of_ops_is_refused_without_reaching_it(monkeypatch):
    for module in (passes, tape):
        monkeypatch.setattr(module, "MOST_NODES", 12_000)
    monkeypatch.setattr(passes, "_MOST_OPS", 2000)
    monkeypatch.setattr(passes, "_LONGEST_TRIAL", 16)
    monkeypatch.setattr(passes.Passes, "reach", lambda self: 48)
    model = deep_mamba().to("meta")
    with pytest.raises(onnxflops.ModelError, match="loops over its tokens") as refusal:
        onnxflops.count(model, prompt=100_000)
    longest = int(str(refusal.value).rpartition(" ")[2].rstrip("."))
    assert onnxflops.count(model, prompt=longest - 1).certainty == "exact"
    with pytest.raises(onnxflops.ModelError, match="limit"):
        onnxflops.count(model, prompt=longest * 21 // 20)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "mixtral"])
def test_blocks_that_later_passes_skip_count_as_they_run(kind):
    config = transformers.AutoConfig.for_model(kind, vocab_size=50, **FAMILIES[kind] | {"num_hidden_layers": 12})
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.generation_config = transformers.GenerationConfig()
    with onnxflops.record(validate=False) as recording:
        model.generate(torch.ones(BATCH, 2, dtype=torch.long), max_new_tokens=6)
    report = onnxflops.count(model.to("meta"), prompt=2, generate=6, batch=BATCH)
    for measure in ("macs", "flops"):
        rows = [
            {x.name: getattr(x, measure) for x in r.layers if "layers" in x.path and getattr(x, measure)}
            for r in (report, recording.report)
        ]
        assert rows[0] == rows[1]


def test_a_generation_is_exact_whichever_experts_are_chosen():
    """transformers 4 loops over the chosen experts in Python."""
    config = transformers.AutoConfig.for_model("mixtral", vocab_size=50, **FAMILIES["mixtral"])
    model = transformers.AutoModelForCausalLM.from_config(config).to("meta")
    assert onnxflops.count(model, prompt=5, generate=6, batch=BATCH).certainty == "exact"


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_a_model_with_weights_does_not_really_run_its_longest_context(kind):
    model, computed = tiny(kind), []
    model.get_output_embeddings().register_forward_hook(lambda _, __, y: computed.append(y.untyped_storage().device))
    report = onnxflops.count(model, prompt=PROMPT, generate=GENERATED, device="h100")
    assert report.tokens.contexts[-1].tokens >= 2048
    assert set(computed) == {torch.device("meta")}
