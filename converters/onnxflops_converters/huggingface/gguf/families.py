"""From a GGUF header to a transformers configuration. Every size is set, since a default is some other model's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from statistics import NormalDist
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
        if head := header.tensors.get("cls.output.weight"):  # a reranker
            settings |= {"num_labels": head.shape[0] if head.shape[1:] else 1, "architectures": [_classifier(settings)]}
        return settings | {
            "vocab_size": header.tensors["token_embd.weight"].shape[0],
            "tie_word_embeddings": "output.weight" not in header.tensors,
            "dtype": "float16",
            **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
            **({"pad_token_id": 0} if head else {}),  # by which a classifier finds each text's last token
        }
    except KeyError as error:
        raise header.refusal(f"has no {error}") from None
    except (ArithmeticError, IndexError, StopIteration, TypeError, ValueError):
        raise header.refusal("has sizes that differ between layers, or are no sizes") from None


def _classifier(settings: Settings) -> str:
    from transformers.models.auto.modeling_auto import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES

    return str(MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES[settings["model_type"]])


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


def _each_layer(header: Header, key: str, default: Any = None) -> list[Any]:
    value = header[key] if default is None else header.get(key, default)
    return value if isinstance(value, list) else [value] * int(header["block_count"])


def _windows(header: Header) -> Settings:
    """The pattern says of each layer whether it has the window, or else that every n-th has none."""
    pattern, layers = header.get("attention.sliding_window_pattern"), header["block_count"]
    if not _window(header):
        return {"sliding_window": header["context_length"], "layer_types": ["full_attention"] * layers}
    if pattern is None:
        return {"sliding_window": _window(header)}
    if type(pattern) is int:
        pattern = [(layer + 1) % pattern for layer in range(layers)]
    slides = pattern if isinstance(pattern, list) else [pattern] * layers
    types = ["sliding_attention" if has_window else "full_attention" for has_window in slides]
    return {"sliding_window": _window(header), "layer_types": types}


def _capping(header: Header) -> Settings:
    return {"final_logit_softcapping": header.get("final_logit_softcapping")}


def _rotary(header: Header) -> Settings:
    width = header.get("attention.key_length", header["embedding_length"] // header["attention.head_count"])
    return {"partial_rotary_factor": header["rope.dimension_count"] / width}


def _per_layer_inputs(header: Header) -> Settings:
    table = header.tensors.get("per_layer_token_embd.weight")
    return {
        "hidden_size_per_layer_input": header["embedding_length_per_layer_input"],
        "num_kv_shared_layers": int(header.get("attention.shared_kv_layers", 0)),
        **({"vocab_size_per_layer_input": table.shape[0]} if table else {}),
    }


def _gemma3n(header: Header) -> Settings:
    scales = _each_layer(header, "activation_sparsity_scale")
    return {
        "intermediate_size": _each_layer(header, "feed_forward_length"),
        "laurel_rank": _width(header, "laurel_r"),
        "activation_sparsity_pattern": [max(round(NormalDist().cdf(scale), 4), 0.0) for scale in scales],
    }


def _gemma4(header: Header) -> Settings:
    """The layers without a window have heads of another number and size."""
    heads = dict(zip(_windows(header)["layer_types"], _each_layer(header, "attention.head_count_kv"), strict=True))
    widths = _each_layer(header, "feed_forward_length")
    experts = {"num_experts": "expert_count", "top_k_experts": "expert_used_count"} | _EXPERT_WIDTH
    last_own = header["block_count"] - header.get("attention.shared_kv_layers", 0)
    return {
        "num_key_value_heads": heads.get("sliding_attention", heads["full_attention"]),
        "num_global_key_value_heads": heads["full_attention"],
        "attention_k_eq_v": any(f"blk.{layer}.attn_v.weight" not in header.tensors for layer in range(last_own)),
        "intermediate_size": widths[0],
        "use_double_wide_mlp": widths[-1] > widths[0],
        "enable_moe_block": bool(header.get("expert_count")),
        **{name: header[key] for name, key in experts.items() if header.get("expert_count")},
    }


def _llama4(header: Header) -> Settings:
    """As in llama.cpp, only the model with 128 experts has no norm on its queries and keys."""
    own = {"use_qk_norm": header["expert_count"] != 128}
    own |= {"attention_chunk_size": None} if header.get("attention.sliding_window") == 0 else {}
    return own | _rotary_layers(header)


def _rotary_layers(header: Header) -> Settings:
    has_pattern = header.get("attention.rope_pattern") is not None
    return {"no_rope_layers": [*map(int, _each_layer(header, "attention.rope_pattern"))]} if has_pattern else {}


def _qwen3_next(header: Header) -> Settings:
    kinds = ["linear" if f"blk.{layer}.ssm_a" in header.tensors else "full" for layer in range(header["block_count"])]
    return {
        "layer_types": [f"{kind}_attention" for kind in kinds[: len(kinds) - header.get("nextn_predict_layers", 0)]],
        "linear_value_head_dim": header["ssm.inner_size"] // header["ssm.time_step_rank"],
    }


def _nemotron_h(header: Header) -> Settings:
    """A layer is attention, an MLP or Mamba, and has 0 for the others' sizes."""
    heads, widths = (_each_layer(header, key) for key in ("attention.head_count_kv", "feed_forward_length"))
    mamba_heads = next(entry.elements for name, entry in header.tensors.items() if name.endswith(".ssm_a"))
    return {
        "hybrid_override_pattern": "".join("*" if n else "-" if m else "M" for n, m in zip(heads, widths, strict=True)),
        "num_key_value_heads": max(heads),
        "intermediate_size": max(widths),
        "mamba_num_heads": mamba_heads,
        "mamba_head_dim": header["ssm.inner_size"] // mamba_heads,
    }


def _bert(header: Header) -> Settings:
    return {"type_vocab_size": header.tensors["token_types.weight"].shape[0], "architectures": ["BertModel"]}


def _norm_on_queries(header: Header) -> Settings:
    return {"use_qk_norm": header.has("attn_q_norm.weight"), "attention_bias": header.has("attn_q.bias")}


def _family(kind: str, *parts: Callable[[Header], Settings], **keys: str) -> Callable[[Header], Settings]:
    """A decoder with further settings: those of `parts`, and those that are one key of the header each."""

    def settings(header: Header) -> Settings:
        own = {name: value for part in parts for name, value in part(header).items()}
        return _decoder(header, kind) | own | {name: header[key] for name, key in keys.items()}

    return settings


def _gpt2(header: Header) -> Settings:
    keys = {"n_embd": "embedding_length", "n_layer": "block_count", "n_head": "attention.head_count"}
    keys |= {"n_inner": "feed_forward_length", "n_positions": "context_length"}
    return {"model_type": "gpt2", **{name: header[key] for name, key in keys.items()}}


def _gpt_oss(header: Header) -> Settings:
    own = {"intermediate_size": _width(header, "ffn_down_exps"), "sliding_window": header["attention.sliding_window"]}
    return _decoder(header, "gpt_oss", **own, **_experts(header, "num_local_experts"))


def _groups(header: Header) -> Settings:
    return {
        "n_group": header.get("expert_group_count", 1),
        "topk_group": header.get("expert_group_used_count", 1),
        "norm_topk_prob": header.get("expert_weights_norm", False),
        "routed_scaling_factor": header.get("expert_weights_scale", 1.0),
    }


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
        **_groups(header),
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


_EXPERT_WIDTH = {"moe_intermediate_size": "expert_feed_forward_length"}
_ROUTED = {"num_local_experts": "expert_count", "num_experts_per_tok": "expert_used_count"}
_FAMILIES: Mapping[str, Callable[[Header], Settings]] = {
    "bert": _family("bert", _bert),
    "command-r": _family("cohere", _norm_on_queries),
    "deepseek2": _deepseek,
    "gemma": _family("gemma"),
    "gemma2": _family("gemma2", _windows),
    "gemma3": _family("gemma3_text", _windows, _capping),
    "gemma3n": _family(
        "gemma3n_text", _windows, _capping, _per_layer_inputs, _gemma3n, altup_num_inputs="altup.num_inputs"
    ),
    "gemma4": _family(
        "gemma4_text", _windows, _capping, _per_layer_inputs, _gemma4,
        head_dim="attention.key_length_swa", global_head_dim="attention.key_length",
    ),
    "glm4": _family("glm4", _rotary, _norm_on_queries),
    "glm4moe": _family(
        "glm4_moe", _rotary, _norm_on_queries, _groups, **_EXPERT_WIDTH, n_routed_experts="expert_count",
        num_experts_per_tok="expert_used_count", n_shared_experts="expert_shared_count",
        first_k_dense_replace="leading_dense_block_count",
    ),
    "gpt-oss": _gpt_oss,
    "gpt2": _gpt2,
    "granite": _family("granite"),
    "granitemoe": _family("granitemoe", **_ROUTED),
    "llama": _llama,
    "llama4": _family(
        "llama4_text", _llama4, **_ROUTED, intermediate_size="expert_feed_forward_length",
        intermediate_size_mlp="feed_forward_length", interleave_moe_layer_step="interleave_moe_layer_step",
    ),
    "mamba": _mamba,
    "minimax-m2": _family("minimax_m2", _rotary, **_ROUTED, intermediate_size="expert_feed_forward_length"),
    "mistral3": _llama,
    "nemotron_h": _family(
        "nemotron_h", _nemotron_h, conv_kernel="ssm.conv_kernel", ssm_state_size="ssm.state_size",
        n_groups="ssm.group_count",
    ),
    "olmo2": lambda header: _family("olmo3", _windows)(header) if _window(header) else _decoder(header, "olmo2"),
    "phi3": _family("phi3", _rotary, lambda header: {"sliding_window": _window(header)}),
    "qwen2": _family("qwen2"),
    "qwen2moe": lambda header: _qwen_experts(
        header, "qwen2_moe", shared_expert_intermediate_size=_width(header, "ffn_down_shexp")
    ),
    "qwen3next": _family(
        "qwen3_next", _rotary, _qwen3_next, **_EXPERT_WIDTH, num_experts="expert_count",
        num_experts_per_tok="expert_used_count", shared_expert_intermediate_size="expert_shared_feed_forward_length",
        linear_conv_kernel_dim="ssm.conv_kernel", linear_key_head_dim="ssm.state_size",
        linear_num_key_heads="ssm.group_count", linear_num_value_heads="ssm.time_step_rank",
    ),
    "smollm3": _family("smollm3", _rotary_layers),
    # A vision-language model's main file holds its text model alone.
    **dict.fromkeys(("qwen3", "qwen3vl"), _family("qwen3")),
    **dict.fromkeys(("qwen3moe", "qwen3vlmoe"), lambda header: _qwen_experts(header, "qwen3_moe", norm_topk_prob=True)),
}  # fmt: skip
