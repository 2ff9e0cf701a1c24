"""From a GGUF header to a transformers configuration. Every size is set, since a default is some other model's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from onnxflops_converters.huggingface.gguf.header import Header
from onnxflops_converters.huggingface.internals import gguf_readers
from onnxflops_ir.errors import ModelError

Settings = dict[str, Any]
_SIGMOID = 2  # of expert_gating_func


def settings_of(header: Header) -> Settings:
    if header.architecture in ("", "clip") or header.keys.get("general.type", "model") != "model":
        raise ModelError(
            f"{header.path} holds no whole model, but a part such as an adapter or an image projector. Count the "
            "main GGUF file."
        )
    try:
        settings = _FAMILIES.get(header.architecture, _by_transformers)(header)
        return settings | {
            "vocab_size": header.tensors["token_embd.weight"].shape[0],
            "tie_word_embeddings": "output.weight" not in header.tensors,
            "dtype": "float16",
            **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
        }
    except KeyError as error:
        raise header.refusal(f"has no {error}") from None
    except (ArithmeticError, IndexError, TypeError):
        raise header.refusal("has sizes that differ between layers, or are no sizes") from None


def _by_transformers(header: Header) -> Settings:
    """Its older table of keys leaves sizes out; these newer functions do not."""
    readers = gguf_readers()
    if header.architecture not in readers:
        known = ", ".join(sorted({*_FAMILIES, *readers}))
        raise header.refusal(f"has the architecture '{header.architecture}', and onnxflops reads only {known}")
    return dict(readers[header.architecture]({**header.keys, "tokenizer.ggml.tokens": 0}, (*header.tensors,)))


def _decoder(header: Header, kind: str, **own: Any) -> Settings:
    width, heads = header["embedding_length"], header["attention.head_count"]
    return {
        "model_type": kind,
        "hidden_size": width,
        "num_hidden_layers": header["block_count"] - header.get("nextn_predict_layers", 0),
        "num_attention_heads": heads,
        "num_key_value_heads": header.get("attention.head_count_kv", heads),
        "head_dim": header.get("attention.key_length", width // heads),
        "intermediate_size": header.get("feed_forward_length", 0),
        "max_position_embeddings": header["context_length"],
        "attention_bias": header.has("attn_output.bias"),
        **own,
    }


def _experts(header: Header, count: str) -> Settings:
    return {count: header["expert_count"], "num_experts_per_tok": header["expert_used_count"]}


def _width(header: Header, name: str) -> int:
    """Of an expert, which older files do not state."""
    for tensor, entry in header.tensors.items():
        if tensor.endswith(f".{name}.weight"):
            return entry.shape[-1]
    raise KeyError(name)


def _window(header: Header) -> Any:
    return header.get("attention.sliding_window") or None


def _llama(header: Header) -> Settings:
    if header.get("expert_count"):
        return _decoder(header, "mixtral", sliding_window=_window(header), **_experts(header, "num_local_experts"))
    if window := _window(header):
        return _decoder(header, "mistral", sliding_window=window)
    return _decoder(header, "llama", mlp_bias=header.has("ffn_down.bias"))


def _qwen_experts(header: Header, kind: str, **own: Any) -> Settings:
    width = _width(header, "ffn_down_exps")
    return _decoder(header, kind, moe_intermediate_size=width, **_experts(header, "num_experts"), **own)


def _gemma3(header: Header) -> Settings:
    window = {"sliding_window": header["attention.sliding_window"]}
    return _decoder(header, "gemma3_text", final_logit_softcapping=header.get("final_logit_softcapping"), **window)


def _phi3(header: Header) -> Settings:
    settings = _decoder(header, "phi3", sliding_window=_window(header))
    return settings | {"partial_rotary_factor": header["rope.dimension_count"] / settings["head_dim"]}


def _gpt2(header: Header) -> Settings:
    keys = {"n_embd": "embedding_length", "n_layer": "block_count", "n_head": "attention.head_count"}
    keys |= {"n_inner": "feed_forward_length", "n_positions": "context_length"}
    return {"model_type": "gpt2", **{name: header[key] for name, key in keys.items()}}


def _gpt_oss(header: Header) -> Settings:
    own = {"intermediate_size": _width(header, "ffn_down_exps"), "sliding_window": header["attention.sliding_window"]}
    return _decoder(header, "gpt_oss", **own, **_experts(header, "num_local_experts"))


def _deepseek(header: Header) -> Settings:
    """Newer files describe the latents as one shared head, and the real heads under keys of their own."""
    rotary = header["rope.dimension_count"]
    is_v3 = header.get("expert_gating_func") == _SIGMOID
    return _decoder(
        header,
        "deepseek_v3" if is_v3 else "deepseek_v2",
        num_key_value_heads=header["attention.head_count"],
        head_dim=rotary,
        q_lora_rank=header.get("attention.q_lora_rank") or None,
        kv_lora_rank=header["attention.kv_lora_rank"],
        qk_rope_head_dim=rotary,
        qk_nope_head_dim=(header.get("attention.key_length_mla") or header["attention.key_length"]) - rotary,
        v_head_dim=header.get("attention.value_length_mla") or header["attention.value_length"],
        first_k_dense_replace=header.get("leading_dense_block_count", 0),
        moe_intermediate_size=header["expert_feed_forward_length"],
        n_shared_experts=header["expert_shared_count"],
        n_group=header.get("expert_group_count", 1),
        topk_group=header.get("expert_group_used_count", 1),
        norm_topk_prob=header.get("expert_weights_norm", False),
        routed_scaling_factor=header.get("expert_weights_scale", 1.0),
        **_experts(header, "n_routed_experts"),
    )


def _mamba(header: Header) -> Settings:
    return {
        "model_type": "falcon_mamba" if header.get("ssm.dt_b_c_rms") else "mamba",
        "hidden_size": header["embedding_length"],
        "num_hidden_layers": header["block_count"],
        "expand": header["ssm.inner_size"] // header["embedding_length"],
        **{name: header[f"ssm.{name}"] for name in ("conv_kernel", "state_size", "time_step_rank")},
    }


_FAMILIES: Mapping[str, Callable[[Header], Settings]] = {
    "deepseek2": _deepseek,
    "gemma": lambda header: _decoder(header, "gemma"),
    "gemma2": lambda header: _decoder(header, "gemma2", sliding_window=header["attention.sliding_window"]),
    "gemma3": _gemma3,
    "gpt-oss": _gpt_oss,
    "gpt2": _gpt2,
    "granite": lambda header: _decoder(header, "granite"),
    "llama": _llama,
    "mamba": _mamba,
    "mistral3": _llama,
    "olmo2": lambda header: _decoder(header, "olmo3" if _window(header) else "olmo2", sliding_window=_window(header)),
    "phi3": _phi3,
    "qwen2": lambda header: _decoder(header, "qwen2"),
    "qwen2moe": lambda header: _qwen_experts(
        header, "qwen2_moe", shared_expert_intermediate_size=_width(header, "ffn_down_shexp")
    ),
    "qwen3": lambda header: _decoder(header, "qwen3"),
    "qwen3moe": lambda header: _qwen_experts(header, "qwen3_moe", norm_topk_prob=True),
}
