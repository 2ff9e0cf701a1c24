"""A quantization_config sets the bytes and leaves the MACs."""

import pytest

import onnxflops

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
    "unknown": ({"quant_method": "novel", "bits": 2}, [], None),
}


@pytest.mark.parametrize(("settings", "packed", "size"), CASES.values(), ids=CASES)
def test_bytes(settings, packed, size, llama, folder_with):
    report = onnxflops.count(folder_with(llama | {"quantization_config": settings}), input_shapes=(1, 1))
    plain = report.totals.params - sum(o * i for o, i in packed)
    assert report.totals.memory.weight_bytes == 2 * plain + sum(size(*shape) for shape in packed)
    assert report.totals.macs == sum(o * i for o, i in ALL + HEAD) + 2 * 2 * 64
    assert ("'novel' is not known" in report.notes[-1]) == (not packed)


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
