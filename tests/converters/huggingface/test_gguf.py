"""GGUF files as llama.cpp lays them out, against the transformers model that each was written from."""

import re
import struct

import gguf
import numpy as np
import pytest
import torch
import transformers

import onnxflops
from onnxflops_converters.files.search import find_models

pytestmark = pytest.mark.usefixtures("in_process")
Q8, F32 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.F32
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"num_key_value_heads": 2, "max_position_embeddings": 50}
BLOCKS = {"embedding_length": 64, "block_count": 2, "context_length": 50}
KEYS = BLOCKS | {"feed_forward_length": 96, "attention.head_count": 4, "attention.head_count_kv": 2}
WIDE = {"head_dim": 32}, {"attention.key_length": 32}
WINDOW = {"sliding_window": 4}, {"attention.sliding_window": 4}
ROUTED = {"num_experts_per_tok": 3}, {"expert_count": 5, "expert_used_count": 3}
LATENT = (
    {"num_key_value_heads": 4, "kv_lora_rank": 32, "qk_rope_head_dim": 4, "qk_nope_head_dim": 12, "v_head_dim": 8}
    | {"n_routed_experts": 5, "n_shared_experts": 2, "moe_intermediate_size": 32, "first_k_dense_replace": 1}
    | {"n_group": 1, "topk_group": 1},
    {"attention.kv_lora_rank": 32, "rope.dimension_count": 4, "expert_shared_count": 2}
    | {"expert_feed_forward_length": 32, "leading_dense_block_count": 1},
)
# By model type: the file's architecture, then pairs of settings and the keys that stand for them.
FAMILIES = {
    "llama": ("llama", WIDE),
    "mistral": ("llama", WINDOW),
    "mixtral": ("llama", ROUTED, ({"num_local_experts": 5}, {})),
    "qwen2": ("qwen2", ({"tie_word_embeddings": True}, {})),
    "qwen3": ("qwen3", WIDE),
    "qwen2_moe": (
        "qwen2moe",
        ROUTED,
        ({"num_experts": 5, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 160}, {}),
    ),
    "qwen3_moe": ("qwen3moe", WIDE, ROUTED, ({"num_experts": 5, "moe_intermediate_size": 32}, {})),
    "gemma": ("gemma", WIDE),
    "gemma2": ("gemma2", WIDE, WINDOW),
    "gemma3_text": ("gemma3", WIDE, WINDOW),
    "granite": ("granite",),
    "cohere": ("command-r", ({"use_qk_norm": True}, {})),
    "glm4": ("glm4", WIDE, ({}, {"rope.dimension_count": 16})),
    "glm4_moe": (
        "glm4moe",
        ROUTED,
        ({"n_routed_experts": 5, "moe_intermediate_size": 32}, {"expert_feed_forward_length": 32}),
        ({}, {"rope.dimension_count": 8, "expert_shared_count": 1, "leading_dense_block_count": 1}),
    ),
    "olmo3": (
        "olmo2",
        WINDOW,
        ({"layer_types": ["full_attention", "sliding_attention"]}, {"attention.sliding_window_pattern": [False, True]}),
    ),
    "smollm3": ("smollm3",),
    "olmo2": ("olmo2",),
    "phi3": ("phi3", WINDOW, ({}, {"rope.dimension_count": 16})),
    "gpt2": ("gpt2", ({"n_inner": 96}, {})),
    "gpt_oss": ("gpt-oss", WIDE, WINDOW, ROUTED, ({"num_local_experts": 5}, {})),
    "deepseek_v2": (
        "deepseek2",
        ROUTED,
        LATENT,
        ({"q_lora_rank": None}, {"attention.key_length": 16, "attention.value_length": 8}),
    ),
    "deepseek_v3": (
        "deepseek2",
        ROUTED,
        LATENT,
        ({"q_lora_rank": 64}, {"attention.q_lora_rank": 64, "expert_gating_func": 2, "attention.head_count_kv": 1}),
        ({}, {"attention.key_length": 36, "attention.key_length_mla": 16, "attention.value_length_mla": 8}),
    ),
    "mamba": (
        "mamba",
        (
            {"state_size": 8, "time_step_rank": 5, "conv_kernel": 3, "intermediate_size": 128},
            {"ssm.state_size": 8, "ssm.time_step_rank": 5, "ssm.conv_kernel": 3, "ssm.inner_size": 128},
        ),
    ),
    "lfm2": (
        "lfm2",
        (
            {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
            {"attention.head_count_kv": [0, 2], "shortconv.l_cache": 3, "rope.freq_base": 1e6},
        ),
        ({}, {"attention.layer_norm_rms_epsilon": 1e-5}),
    ),
}


def described(kind):
    """The model, and its file's architecture, keys and tensor shapes."""
    architecture, *pairs = FAMILIES[kind]
    settings, keys = dict(SIZES), dict(KEYS)
    for own_settings, own_keys in pairs:
        settings, keys = settings | own_settings, keys | own_keys
    config = transformers.AutoConfig.for_model(kind, vocab_size=70, pad_token_id=None, **settings)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, shapes = gguf.get_tensor_name_map(number, 2), {}
    for name, parameter in model.named_parameters():
        shape, block = tuple(parameter.shape), "blk." + "".join(re.findall(r"\.(\d+\.)", name))
        if one := re.search(r"\.(\d+)\.\w+\.experts\.\d+\.(\w+?)(_proj)?\.", name):  # transformers 4
            part = {"w1": "gate", "w2": "down", "w3": "up"}.get(one[2], one[2])
            shapes[f"blk.{one[1]}.ffn_{part}_exps.weight"] = (keys["expert_count"], *shape)
        elif ".experts." in name:
            shape = (shape[0], *shape[:0:-1]) if kind == "gpt_oss" else shape
            parts, ending = ("gate", "up") if "gate_up" in name else ("down",), "bias" if "bias" in name else "weight"
            shapes |= {f"{block}ffn_{x}_exps.{ending}": (shape[0], shape[1] // len(parts), *shape[2:]) for x in parts}
        elif "kv_b_proj" in name and kind == "deepseek_v3":
            shapes |= {f"{block}attn_k_b.weight": (4, 32, 12), f"{block}attn_v_b.weight": (4, 8, 32)}
        else:
            shapes[names.get_name(name + ".weight" * name.endswith("sinks"), (".weight", ".bias"))] = shape
    return model, architecture, keys, shapes


def write(path, architecture, keys, shapes, *, tokens=0, nvfp4=None, **options):
    """Returns the bytes of all tensors."""
    writer, total = gguf.GGUFWriter(path, architecture, **options), 0
    for key, value in keys.items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    if tokens:
        writer.add_token_list([f"token {index}" for index in range(tokens)])
        writer.add_token_scores([0.5] * tokens)
    for name, shape in shapes.items():
        is_packed = len(shape) > 1 and shape[-1] % 32 == 0
        data = np.zeros((*shape[:-1], shape[-1] // 32 * 34), np.uint8) if is_packed else np.zeros(shape, np.float32)
        writer.add_tensor(name, data, raw_dtype=Q8 if is_packed else F32)
        total += data.nbytes
    for name, data in (nvfp4 or {}).items():
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType.NVFP4)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return total


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_file_counts_as_its_model(kind, tmp_path):
    model, *layout = described(kind)
    stored = write(tmp_path / "model.gguf", *layout)
    report, original = onnxflops.count(tmp_path / "model.gguf", prompt=6), onnxflops.count(model, prompt=6)
    assert (report.model.format, report.certainty) == ("gguf", "exact")
    assert report.totals.memory.weight_bytes == stored
    assert report.totals.params == model.num_parameters()
    assert (report.totals.macs, report.totals.active_params) == (original.totals.macs, original.totals.active_params)
    assert report.tokens.cache_bytes == original.tokens.cache_bytes


def test_a_step_reads_the_packed_bytes(tmp_path):
    stored = write(tmp_path / "model.gguf", *described("llama")[1:])
    tokens = onnxflops.count(tmp_path / "model.gguf", prompt=6, generate=2).tokens
    unread_rows = 69 * 64 // 32 * 34
    folded_norms = 5 * 64 * 4
    assert tokens.decode.least_bytes == stored - folded_norms - unread_rows + tokens.cache_bytes


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_a_long_vocabulary_is_stepped_over(order, tmp_path):
    stored = write(tmp_path / "model.gguf", *described("llama")[1:], tokens=5000, endianess=order)
    assert onnxflops.count(tmp_path / "model.gguf", input_shapes=(1, 4)).totals.memory.weight_bytes == stored


def test_shards_are_one_model(tmp_path):
    stored = write(tmp_path / "model.gguf", *described("llama")[1:], split_max_tensors=8)
    first, second, third = sorted(tmp_path.iterdir())
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    assert list(find_models(tmp_path, configs_first=True)) == [first]
    assert onnxflops.count(second, input_shapes=(1, 4)).totals.memory.weight_bytes == stored

    third.write_bytes(third.read_bytes()[:-100])  # the cached count must not hide it
    with pytest.raises(onnxflops.ModelError, match=r"00003-of-00003\.gguf is a truncated"):
        onnxflops.count(second, input_shapes=(1, 4))
    third.unlink()
    with pytest.raises(onnxflops.ModelError, match=r"00003-of-00003\.gguf is missing"):
        onnxflops.count(first, input_shapes=(1, 4))
    with pytest.raises(onnxflops.ModelError, match="is a shard"):
        onnxflops.count(first.rename(tmp_path / "renamed.gguf"), input_shapes=(1, 4))


def test_experts_one_by_one_and_tensors_that_are_no_parameters(tmp_path):
    model, architecture, keys, shapes = described("mixtral")
    for name in [name for name in shapes if "_exps" in name]:
        shape = shapes.pop(name)[1:]
        shapes |= {name.replace("_exps", f".{expert}"): shape for expert in range(5)}
    stored = write(tmp_path / "model.gguf", architecture, keys, shapes | {"rope_freqs.weight": (8,)})
    totals = onnxflops.count(tmp_path / "model.gguf", input_shapes=(1, 4)).totals
    assert (totals.params, totals.memory.weight_bytes) == (model.num_parameters(), stored - 8 * 4)


@pytest.mark.parametrize(
    ("architecture", "keys", "shapes", "message"),
    [
        ("llama", {"attention.key_length": None}, {}, "8,192 values for 'model.layers.0.self_attn.q_proj.weight'"),
        ("llama", {"block_count": 1}, {}, "has the tensor 'blk.1."),
        ("llama", {}, {"blk.0.attn_gate.weight": (4,)}, "has the tensor 'blk.0.attn_gate.weight'"),
        ("llama", {"embedding_length": None}, {}, "has no 'llama.embedding_length'"),
        ("llama", {"attention.head_count": [4, 2]}, {}, "differ between layers"),
        ("llama", {"block_count": 10**9}, {}, "num_hidden_layers is 1000000000"),
        ("rwkv7", {}, {}, "architecture 'rwkv7'.*config.json"),
        ("clip", {}, {}, "main GGUF file"),
    ],
)
def test_a_file_that_is_not_its_headers_model_is_refused(architecture, keys, shapes, message, tmp_path):
    *_, own_keys, own_shapes = described("llama")
    keys = {key: value for key, value in (own_keys | keys).items() if value is not None}
    write(tmp_path / "model.gguf", architecture, keys, own_shapes | shapes)
    with pytest.raises(onnxflops.ModelError, match=message):
        onnxflops.count(tmp_path / "model.gguf", input_shapes=(1, 4))


def test_a_file_cut_anywhere_or_with_an_absurd_count_is_refused(tmp_path):
    write(path := tmp_path / "model.gguf", *described("llama")[1:], tokens=5000)
    whole = path.read_bytes()
    cuts = [whole[:size] for size in (4, 10, 30, 200, 50_000, *range(90_000, len(whole), 9000), len(whole) - 40)]
    for content in (*cuts, whole[:8] + struct.pack("<Q", 2**60) + whole[16:]):
        path.write_bytes(content)
        with pytest.raises(onnxflops.ModelError, match="truncated or corrupt GGUF"):
            onnxflops.count(path, input_shapes=(1, 4))


def test_a_gemma3_without_a_window_keeps_every_token(tmp_path):
    _, architecture, keys, shapes = described("gemma3_text")
    del keys["attention.sliding_window"]
    write(tmp_path / "model.gguf", architecture, keys, shapes)
    assert onnxflops.count(tmp_path / "model.gguf", prompt=9).tokens.cache_bytes == 2 * 9 * 2 * 2 * 32 * 2


def test_a_reranker_has_its_head(tmp_path):
    model, architecture, keys, shapes = described("qwen3")
    write(tmp_path / "model.gguf", architecture, keys, shapes | {"cls.output.weight": (2, 64)})
    macs = onnxflops.count(tmp_path / "model.gguf", prompt=6).totals.macs
    assert macs == onnxflops.count(model, prompt=6).totals.macs - 6 * 64 * (70 - 2)


def test_nvfp4s_scales_belong_to_their_weight(tmp_path):
    _, architecture, keys, shapes = described("llama")
    del shapes["blk.0.ffn_up.weight"]
    packed = {"blk.0.ffn_up.weight": np.zeros((96, 36), np.uint8)}
    scales = {"blk.0.ffn_up.scale": (1,), "blk.0.ffn_up.input_scale": (1,)}
    stored = write(tmp_path / "model.gguf", architecture, keys, shapes | scales, nvfp4=packed)
    assert onnxflops.count(tmp_path / "model.gguf", prompt=6).totals.memory.weight_bytes == stored + 96 * 36
