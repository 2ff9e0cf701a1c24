"""A quantization_config sets the bytes and leaves the MACs."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

import onnxflops
from onnxflops_converters.huggingface.packings import METHODS

pytestmark = pytest.mark.usefixtures("in_process")
ATTENTION, MLP, HEAD = [(64, 64)] * 8, [(128, 64), (128, 64), (64, 128)] * 2, [(96, 64)]  # outputs and inputs
ALL = ATTENTION + MLP


def tensors(weights, ignore=("lm_head",)):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": list(ignore)}


def gptq(o, i):
    """qweight, scales, qzeros and g_idx."""
    return i // 8 * o * 4 + i // 32 * o * 2 + i // 32 * o // 8 * 4 + i * 4


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
CASES = {
    "gptq": (GPTQ, ALL, gptq),
    "gptq with the head": (GPTQ | {"lm_head": True}, ALL + HEAD, gptq),
    "gptq by rule": (GPTQ | {"dynamic": {"-:.*attn.*": {}}}, MLP, gptq),
    "gptq by channel": (GPTQ | {"bits": 8, "group_size": -1}, ALL, lambda o, i: o * i + 3 * o + 4 * i),
    "awq": (
        GPTQ | {"quant_method": "awq", "modules_to_not_convert": ["mlp"]},
        ATTENTION,
        lambda o, i: gptq(o, i) - 4 * i,
    ),
    "nf4": (NF4, ALL, lambda o, i: o * i // 2 + o * i // 64 * 4),
    "old 8-bit": ({"load_in_8bit": True}, ALL, lambda o, i: o * i + 4 * o),
    "fp8": (
        {"quant_method": "fp8", "weight_block_size": [48, 64]},
        ALL,
        lambda o, i: o * i + 4 * -(-o // 48) * i // 64,
    ),
    "fp8 by tensor": (
        {"quant_method": "fp8", "ignored_layers": ["model.layers.*.self_attn"]},
        MLP,
        lambda o, i: o * i + 4,
    ),
    "w4a16": (
        tensors({"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32}, ["lm_head", "re:.*_attn"]),
        MLP,
        lambda o, i: o * i // 2 + o * i // 32 * 2,
    ),
    "w8a8": (
        tensors({"num_bits": 8, "type": "float", "strategy": "channel"}, ()),
        ALL + HEAD,
        lambda o, i: o * i + 2 * o,
    ),
    "modelopt fp8": (
        {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["lm_head"]},
        ALL,
        lambda o, i: o * i + 4,
    ),
    "modelopt nvfp4": (
        {"quant_algo": "NVFP4", "exclude_modules": ["lm_head", "*attn*"]},
        MLP,
        lambda o, i: o * i * 9 // 16,
    ),
    "modelopt mixed": (
        {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"lm_head": {"quant_algo": "MXFP8"}}},
        HEAD,
        lambda o, i: o * i + o * i // 32,
    ),
    "mlx": (
        {"bits": 4, "group_size": 32, "model.embed_tokens": False},
        ALL + HEAD,
        lambda o, i: o * i // 2 + o * i // 32 * (2 + 2),
    ),
    "aqlm": (
        {"quant_method": "aqlm", "num_codebooks": 2, "nbits_per_codebook": 8},
        ALL,
        lambda o, i: o * i // 8 * 2 + 2 * 256 * 8 * 2 + 2 * o,
    ),
    "auto-round": (
        GPTQ | {"quant_method": "auto-round", "extra_config": {"mlp": {"bits": 16}}},
        ATTENTION,
        lambda o, i: gptq(o, i) - 4 * i,
    ),
    "bitnet": ({"quant_method": "bitnet"}, ALL, lambda o, i: o * i // 4 + 2),
    "eetq": ({"quant_method": "eetq"}, ALL, lambda o, i: o * i + 2 * o),
    "fp_quant": ({"quant_method": "fp_quant", "forward_dtype": "mxfp4"}, ALL, lambda o, i: o * i // 32 * 17),
    "higgs": ({"quant_method": "higgs", "bits": 3, "group_size": 64}, ALL, lambda o, i: o * i * 3 // 8 + o * i // 32),
    "hqq": (
        {"quant_method": "hqq", "quant_config": {"mlp": {"weight_quant_params": {"nbits": 2, "group_size": 16}}}},
        MLP,
        lambda o, i: o * i // 4 + o * i // 16 * 4,
    ),
    "quanto": ({"quant_method": "quanto", "weights": "int4"}, ALL, lambda o, i: o * i // 2 + 4 * o),
    "quark": (
        {
            "quant_method": "quark",
            "exclude": ["lm_head"],
            "global_quant_config": {"weight": {"dtype": "fp4", "group_size": 32, "scale_format": "e8m0"}},
        },
        ALL,
        lambda o, i: o * i // 32 * 17,
    ),
    "torchao": (
        {
            "quant_method": "torchao",
            "quant_type": {"default": {"_type": "Int4WeightOnlyConfig", "_data": {"group_size": 32}}},
        },
        ALL,
        lambda o, i: o * i // 2 + o * i // 32 * 4,
    ),
}


@pytest.mark.parametrize(("settings", "packed", "size"), CASES.values(), ids=CASES)
def test_bytes(settings, packed, size, llama, folder_with):
    report = onnxflops.count(folder_with(llama | {"quantization_config": settings}), input_shapes=(1, 1))
    plain = report.totals.params - sum(o * i for o, i in packed)
    assert report.totals.memory.weight_bytes == 2 * plain + sum(size(*shape) for shape in packed)
    assert report.totals.macs == sum(o * i for o, i in ALL + HEAD) + 2 * 2 * 64


def test_every_method_of_transformers_is_known():
    """A `gguf` one only names a GGUF file, which is counted itself."""
    assert {name.removesuffix("_4bit").removesuffix("_8bit") for name in AUTO_QUANTIZER_MAPPING} - METHODS.keys() <= {
        "gguf"
    }


@pytest.mark.parametrize("settings", [{"quant_method": "novel"}, {"quant_algo": "NOVEL"}])
def test_an_unknown_method_leaves_the_bytes_unknown(settings, llama, folder_with):
    folder = folder_with(llama | {"quantization_config": settings})
    report = onnxflops.count(folder, prompt=4, generate=2, device="t4")
    assert (report.totals.memory.weight_bytes, report.device.needed_bytes, report.device.fits) == (None, None, None)
    assert "unknown bytes of weights" in str(report)
    assert "null" in report._repr_html_()
    assert onnxflops.Report.from_dict(report.to_dict()) == report
    assert onnxflops.count(folder, prompt=4, device="t4", weight_type="int8").device.fits


def test_modelopt_may_state_all_in_a_file_of_its_own(llama, folder_with):
    folder = folder_with(llama)
    plain = onnxflops.count(folder, prompt=4, generate=2, device="h100")
    stated = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": stated}))
    report = onnxflops.count(folder / "config.json", prompt=4, generate=2, device="h100")
    assert report.totals.memory.weight_bytes == 2 * report.totals.params - sum(o * i - 4 for o, i in ALL)
    assert (plain.tokens.cache_bytes_per_token, report.tokens.cache_bytes_per_token) == (2 * 2 * 64 * 2, 2 * 2 * 64)
    assert (plain.device.peak_type, report.device.peak_type) == ("bfloat16", "float8")


def test_mlx_packs_the_embedding_too(llama, folder_with):
    totals = onnxflops.count(folder_with(llama | {"quantization": {"bits": 8, "group_size": 64}}), prompt=1).totals
    norms = 5 * 64
    assert totals.memory.weight_bytes == (totals.params - norms) // 64 * (64 + 2 + 2) + 2 * norms


def test_bitsandbytes_leaves_fused_experts(llama, folder_with):
    llama |= {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_key_value_heads": 4}
    totals = onnxflops.count(folder_with(llama | {"quantization_config": NF4}), prompt=1).totals
    assert totals.memory.weight_bytes == 2 * totals.params - sum(o * i * 23 // 16 for o, i in ATTENTION)


@pytest.mark.parametrize(
    ("stored", "settings", "size", "is_assumed"),
    [("float16", None, 2, False), (None, None, 4, True), (None, NF4, 2, True), ("float32", NF4, 4, False)],
)
def test_a_missing_dtype(stored, settings, size, is_assumed, llama, folder_with):
    del llama["dtype"]
    folder = folder_with(llama | {"quantization_config": settings})
    if stored:
        save_file(
            {"norm.weight": np.ones(4, stored), "weight_scale": np.ones(9, "float64")}, folder / "model.safetensors"
        )
    report = onnxflops.count(folder, prompt=1, generate=2)
    assert report.tokens.cache_bytes_per_token == 2 * 2 * 64 * size
    assert any("was assumed" in note for note in report.notes) == is_assumed


def test_mxfp4_packs_the_experts_alone(llama, folder_with):
    left_out = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    llama |= {"model_type": "gpt_oss", "architectures": ["GptOssForCausalLM"], "num_key_value_heads": 2}
    llama |= {
        "num_local_experts": 4,
        "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": left_out},
    }
    totals, experts = onnxflops.count(folder_with(llama), input_shapes=(1, 1)).totals, 2 * 4 * 3 * 64 * 128
    assert totals.memory.weight_bytes == 2 * (totals.params - experts) + experts // 32 * 17


def test_modules_are_left_out_by_their_names_in_the_checkpoint(llama, folder_with):
    llama |= {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_key_value_heads": 4}
    llama["quantization_config"] = {"quant_method": "fp8", "ignored_layers": ["model.layers.0.block_sparse_moe"]}
    totals, packed = onnxflops.count(folder_with(llama), input_shapes=(1, 1)).totals, ATTENTION + 8 * MLP[:3]
    assert totals.memory.weight_bytes == 2 * totals.params - sum(o * i - 4 for o, i in packed)


@pytest.mark.parametrize("settings", [GPTQ | {"bits": -4}, GPTQ | {"bits": "4"}, {"quant_method": "gptq"}, "int4"])
def test_a_broken_one_is_refused(settings, llama, folder_with):
    with pytest.raises(onnxflops.ModelError, match=r"quantization_config.*--weight-type"):
        onnxflops.count(folder_with(llama | {"quantization_config": settings}), input_shapes=(1, 1))
