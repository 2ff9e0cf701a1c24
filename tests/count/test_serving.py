"""Fit and speed as a serving engine has them, on models small enough to work out by hand."""

import json
import os
import stat
import sys

import pytest
import torch
import transformers

import onnxflops
from onnxflops._api import tasks
from onnxflops._api.options import read_options
from onnxflops._planning.devices import read_device
from onnxflops._planning.estimate import COSTS

WIDTH, INNER, LAYERS, WORDS = 32, 64, 2, 100
SIZES = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "num_attention_heads": 4}
SIZES |= {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": WORDS, "max_position_embeddings": 2**14}
ATTENTION, MLP, HEAD = 3 * WIDTH * WIDTH, 3 * WIDTH * INNER, WIDTH * WORDS
PER_TOKEN = LAYERS * 2 * 16 * 2  # bytes of keys and values
LLAMA4 = {"num_local_experts": 8, "num_experts_per_tok": 1, "intermediate_size_mlp": INNER, "pad_token_id": 0}
LATENT = {"kv_lora_rank": 12, "q_lora_rank": None, "qk_rope_head_dim": 2, "qk_nope_head_dim": 6, "v_head_dim": 8}
LATENT |= {"num_key_value_heads": 4, "head_dim": 2, "first_k_dense_replace": LAYERS}


@pytest.fixture
def count(tmp_path):
    def by_name(kind="llama", settings=(), **options):
        transformers.AutoConfig.for_model(kind, dtype="bfloat16", **SIZES | dict(settings)).save_pretrained(tmp_path)
        return tasks.count(str(tmp_path), read_options(**options), lambda stage: None)

    return by_name


def test_no_engine_holds_the_scores(count):
    experts = {"num_local_experts": 4, "num_experts_per_tok": 2}
    report = count("gpt_oss", experts, prompt=2048, generate=2, device={"memory": 10**7})
    assert report.totals.memory.peak_activation_bytes > 4 * 2048**2 * 2  # its attention is eager
    assert report.device.fits


def test_prompts_are_read_in_pieces(count):
    one, many = (count(prompt=2048, generate=2, batch=batch, device={"memory": 2 * 10**7}).device for batch in (1, 50))
    assert many.needed_bytes - one.needed_bytes == pytest.approx(49 * 2049 * PER_TOKEN, rel=1e-3)
    edge = (many.most_sequences, many.most_sequences + 1)
    fits = [count(prompt=2048, generate=2, batch=batch, device={"memory": 2 * 10**7}).device.fits for batch in edge]
    assert fits == [True, False]


def test_the_longest_context_after_a_whole_piece_fits_as_a_prompt(count):
    options = {"generate": 1, "device": {"memory": 2 * 10**6}}
    longest = count(prompt=2048, **options).device.longest_context
    assert [count(prompt=prompt, **options).device.fits for prompt in (longest, longest + 1)] == [True, False]


def test_an_encoder_reads_its_prompt_whole():
    sizes = {"d_model": WIDTH, "d_kv": 8, "d_ff": INNER, "num_layers": 1, "num_heads": 4, "vocab_size": WORDS}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0, **sizes))
    report = onnxflops.count(model, prompt=4096, generate=2, device={"memory": 10**8})
    held = report.totals.memory.weight_bytes + report.tokens.cache_bytes
    assert report.device.needed_bytes - held >= 4 * 4096 * (WIDTH + INNER)
    assert "decoder tokens" in str(report)


@pytest.mark.parametrize("kind", ["mamba2", "whisper"])
def test_padding_and_an_encoders_frames_fill_a_piece(count, kind):
    length, options = 256, {"prompt": 4, "generate": 2, "batch": 64, "device": {"memory": 10**9}}
    settings = {"chunk_size": length, "num_heads": 8, "n_groups": 1, "state_size": 4}
    if kind == "whisper":
        settings = {"max_source_positions": length, "decoder_layers": 1, "decoder_attention_heads": 4}
        settings |= {"architectures": ["WhisperForConditionalGeneration"], "pad_token_id": 0}
        options |= {"input_shapes": (64, 80, 2 * length)}
    report = count(kind, settings, **options)
    held = report.totals.memory.weight_bytes + report.tokens.cache_bytes
    assert report.device.needed_bytes - held == report.peak.fused_bytes * (2048 // length) // 64


def test_an_encoder_has_a_most_sequences_too(count):
    def at(batch):
        return count("bert", {"architectures": ["BertModel"]}, prompt=64, batch=batch, device={"memory": 10**7}).device

    most = at(2).most_sequences
    assert [at(batch).fits for batch in (most, most + 1)] == [True, False]


def test_the_type_of_the_cache_leaves_a_recurrent_state_as_it_is(count):
    layers = {"layer_types": ["conv", "full_attention"]}
    wide, narrow = (count("lfm2", layers, prompt=9, generate=2, cache_type=x).tokens for x in (None, "fp8"))
    assert wide.cache_bytes - narrow.cache_bytes == 10 * PER_TOKEN // LAYERS // 2


def test_a_step_attends_to_the_latents(count, tmp_path):
    report = count("deepseek_v3", LATENT, prompt=50, generate=2)
    expansion = 12 * 4 * (6 + 8)
    weights = LAYERS * (WIDTH * 4 * 8 + WIDTH * (12 + 2) + expansion + WIDTH * WIDTH + MLP) + HEAD
    assert report.tokens.decode.macs == weights + LAYERS * 4 * 51 * ((12 + 2) + 12)
    assert any("expands the whole cache" in note for note in report.notes)

    with torch.device("meta"):
        module = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(tmp_path))
    as_it_runs = onnxflops.count(module, prompt=50, generate=2).tokens
    assert as_it_runs.decode.macs == weights + LAYERS * (50 * expansion + 4 * 51 * (8 + 8))
    assert as_it_runs.prefill.macs == report.tokens.prefill.macs


def test_no_device_is_planned_with_an_expanded_cache(count):
    tokens = count("deepseek_v3", LATENT, prompt=5).tokens
    if tokens.cache_bytes_per_token == 2 * LAYERS * (12 + 2):
        assert count("deepseek_v3", LATENT, prompt=5, device="h100").device.fits
    else:
        with pytest.raises(onnxflops.ModelError, match="Install transformers"):
            count("deepseek_v3", LATENT, prompt=5, device="h100")


@pytest.mark.parametrize("prompt", [1, 8, 13])
def test_llama_4_runs_one_routed_expert(count, prompt):
    report = count("llama4_text", LLAMA4, prompt=prompt)
    each = LAYERS * (ATTENTION + 8 * WIDTH + 2 * MLP + 2 * WIDTH * prompt) + HEAD  # with the shared expert
    assert report.totals.macs == prompt * each
    assert report.totals.params - report.totals.active_params == LAYERS * 7 * MLP
    assert count("llama4_text", LLAMA4, prompt=prompt, training=True).totals.macs == 3 * prompt * each


@pytest.mark.parametrize(("weight_type", "peak"), [("bf16", 2250e12), ("fp8", 4500e12), ("nvfp4", 9000e12)])
def test_the_bound_takes_the_fastest_unit(count, weight_type, peak):
    report = count(prompt=4000, weight_type=weight_type, device={"name": "b200", "bandwidth": 1e18})
    macs = 4000 * (LAYERS * (ATTENTION + MLP) + HEAD) + LAYERS * 2 * WIDTH * 4000 * 4001 // 2
    assert report.device.least_seconds == pytest.approx(2 * macs / peak)
    assert report.device.bound_type == {"bf16": "", "fp8": "float8", "nvfp4": "float4"}[weight_type]


def test_the_bound_takes_the_luckiest_routing_and_the_estimate_a_random_one(count):
    device = {"peak_flops": 1e18, "bandwidth": 1e6}
    settings = {"num_local_experts": 8, "num_experts_per_tok": 2}
    found = count("mixtral", settings, prompt=3, generate=2, batch=4, device=device).device
    others = 2 * (LAYERS * (ATTENTION + 8 * WIDTH) + HEAD + 4 * WIDTH) + 4 * 4 * PER_TOKEN
    experts = 2 * LAYERS * 8 * MLP
    assert found.most_tokens_per_second == pytest.approx(4 * 1e6 / (others + experts / 4))
    step = COSTS.memory * (others + experts * (1 - 0.75**4)) / 1e6 + LAYERS * (COSTS.block + COSTS.routing)
    assert found.expected_tokens_per_second == pytest.approx(4 / step)
    assert found.expected_range[0] < found.expected_tokens_per_second < found.expected_range[1]


def test_new_prompts_are_read_between_the_steps(count):
    report = count(prompt=100, generate=11, device={"peak_flops": 1e6, "bandwidth": 1e18})
    dense = LAYERS * (ATTENTION + MLP)
    prefill = 100 * dense + HEAD + LAYERS * 2 * WIDTH * 100 * 101 // 2
    macs = dense + HEAD + LAYERS * 2 * WIDTH * 105.5 + prefill / 11
    step = COSTS.compute * 2 * macs / 1e6 + LAYERS * COSTS.block
    assert report.device.expected_tokens_per_second == pytest.approx(1 / step)


def test_one_written_token_for_each_prompt_waits_for_that_prompt(count):
    device = count(prompt=100, generate=1, batch=8, device={"peak_flops": 1e9, "bandwidth": 1e18}).device
    assert device.expected_tokens_per_second < 8 / device.least_seconds


def test_several_gpus_split_the_weights_and_the_caches_heads(count):
    reports = {gpus: count(prompt=1000, device={"memory": 10**9}, gpus=gpus) for gpus in (1, 2, 4)}
    weights, cache = reports[1].totals.memory.weight_bytes, 1000 * PER_TOKEN
    needed = {gpus: x.device.needed_bytes - x.peak.fused_bytes for gpus, x in reports.items()}
    assert needed == {1: weights + cache, 2: (weights + cache) / 2, 4: weights / 4 + cache / 2}
    tight = count(prompt=1000, device={"memory": reports[4].device.needed_bytes}).device
    assert (tight.fits, tight.least_gpus) == (False, 4)
    with pytest.raises(onnxflops.ModelError, match=r"4 attention heads cannot be split over 3 GPUs\. Give 1, 2, 4"):
        count(prompt=8, device="h100", gpus=3)


@pytest.mark.skipif(not hasattr(transformers, "Gemma4ForCausalLM"), reason="needs Gemma 4")
def test_several_gpus_split_each_layers_cache_by_its_own_heads(count):
    settings = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16, "attention_k_eq_v": True}
    settings |= {"num_key_value_heads": 4, "num_global_key_value_heads": 1, "global_head_dim": 8}
    settings |= {"hidden_size_per_layer_input": 0}
    report = count("gemma4_text", settings, prompt=40, generate=2, gpus=4, device={"memory": 10**5})
    held = -(-report.totals.memory.weight_bytes // 4) + report.peak.fused_bytes
    head = 2 * 8 * 2  # of each layer, a device holds one
    assert report.device.needed_bytes == held + (15 + 41) * head
    assert report.device.longest_context == (10**5 - held) // head - 15


def test_several_gpus_split_a_recurrent_state_whatever_the_heads(count):
    layers = {"layer_types": ["conv", "full_attention"], "num_key_value_heads": 1}
    one, four = (count("lfm2", layers, prompt=9, device={"memory": 10**9}, gpus=gpus) for gpus in (1, 4))
    state = one.tokens.cache_bytes - 9 * 2 * 8 * 2
    assert state >= 2 * WIDTH * 3
    assert one.device.needed_bytes - four.device.needed_bytes == (one.totals.memory.weight_bytes + state) * 3 / 4


@pytest.mark.parametrize(("tokens", "batch"), [(40, 1), (40, 3), (3000, 1)])
def test_sparse_attention_sees_the_picked_keys(count, tokens, batch):
    picks, heads, width = 10, 16, 4
    settings = LATENT | {"q_lora_rank": 8, "index_topk": picks, "index_n_heads": heads, "index_head_dim": width}
    options = {"batch": batch, "skip_masked": True, "cache_type": "fp8", "device": "h100"}
    report = count("deepseek_v32", settings, prompt=tokens, generate=2, **options)
    prefill, step = report.tokens.prefill, report.tokens.decode
    unpicked = tokens**2 - sum(min(row + 1, picks) for row in range(tokens))
    ahead = tokens * (tokens - 1) // 2
    assert prefill.macs - prefill.unmasked_macs == batch * LAYERS * (unpicked * 4 * 16 + ahead * heads * (width + 1))
    assert step.macs - step.unmasked_macs == batch * LAYERS * (tokens + 1 - picks) * 4 * (14 + 12)
    assert report.tokens.cache_bytes == batch * LAYERS * (tokens + 1) * (14 + width)
    read = batch * LAYERS * (picks * 14 + (tokens + 1) * width)
    assert step.least_bytes - step.dense_bytes == pytest.approx(read, rel=0.1)
    assert report.peak.fused_bytes < batch * tokens**2 * heads * 4
    assert report.device.unmeasured == ("sparse attention",)


def test_yarn_stretches_the_longest_context(count):
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    report = count(settings={"max_position_embeddings": 64, "rope_scaling": rope}, prompt=100, device="h100")
    assert report.device.longest_context == 256


def test_without_measurements_the_range_is_wider_and_says_so(count):
    measured, other = (count(prompt=8, generate=8, device=name).device for name in ("h100", "Apple M2 Max"))
    assert (measured.unmeasured, other.unmeasured) == ((), ("this kind of device",))
    spreads = [device.expected_range[1] / device.expected_range[0] for device in (measured, other)]
    assert spreads[0] < spreads[1]


@pytest.mark.parametrize(
    ("printed", "name"),
    [
        ("a100", "a100-80gb"),
        ("NVIDIA A100-SXM4-40GB", "a100-40gb"),
        ("NVIDIA A100 80GB PCIe", "a100-80gb-pcie"),
        ("Tesla T4", "t4"),
        ("Tesla V100-SXM2-32GB", "v100-32gb"),
        ("H100 SXM", "h100"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA B300 SXM6 AC", "b300"),
        ("NVIDIA GB10", "dgx-spark"),
        ("NVIDIA RTX A6000", "a6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx-pro-6000"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx-4070-ti-super"),
        ("AMD Instinct MI325X", "mi325x"),
        ("TPU v5 lite", "tpu-v5e"),
        ("m4-pro-48gb", "apple-m4-pro-48gb"),
    ],
)
def test_a_device_by_the_name_that_its_driver_prints(printed, name):
    assert read_device(printed).name == name


def test_a_mac_offers_three_quarters_of_its_memory():
    assert read_device("apple-m3-max-48gb").memory == 36 * 2**30


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for nvidia-smi is a shell script")
def test_auto_takes_the_name_and_the_memory_from_the_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA GeForce RTX 4060 Ti, 16380'\n")
    program.chmod(stat.S_IRWXU)
    device = read_device("auto")
    assert (device.name, device.memory, device.bandwidth) == ("rtx-4060-ti", 16380 * 2**20, 288e9)


def test_a_peft_model_takes_a_prompt():
    peft = pytest.importorskip("peft")
    base = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["q_proj"]))
    macs = LAYERS * (ATTENTION + MLP + 2 * WIDTH * 5 + 2 * 2 * WIDTH) + HEAD
    assert onnxflops.count(model, prompt=5).totals.macs == 5 * macs


def test_a_model_without_a_cache_takes_a_prompt(count):
    settings = {"emb_dim": WIDTH, "n_layers": 1, "n_heads": 4, "architectures": ["XLMWithLMHeadModel"]}
    assert count("xlm", settings | {"max_position_embeddings": 20}, prompt=5, device="h100").device.fits


def test_a_saved_report_must_have_the_cache_type_that_is_asked_for(count, tmp_path):
    (saved := tmp_path / "saved.json").write_text(json.dumps(count(prompt=4, cache_type="fp8").to_dict()))
    for cache_type, is_refused in ((None, False), ("fp8", False), ("int4", True)):
        (row,) = onnxflops.compare([saved], prompt=4, cache_type=cache_type).to_dict()["models"]
        assert ("counted in another way" in row.get("error", "")) == is_refused
