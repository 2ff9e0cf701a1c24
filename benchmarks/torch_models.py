"""Architectures from transformers and timm, with random weights: 24 tiny ones and 24 others at their real size.

They are frozen, since FlopCounterMode fails without gradients where a module is handed a view of a parameter.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Inputs = dict[str, torch.Tensor]
Build = Callable[[], tuple[torch.nn.Module, Inputs]]


def text(tokens: int) -> Inputs:
    return {"input_ids": torch.randint(5, 99, (1, tokens))}


def translation(tokens: int) -> Inputs:
    return text(tokens) | {"decoder_input_ids": torch.randint(5, 99, (1, tokens // 2))}


def image(size: int) -> Inputs:
    return {"pixel_values": torch.rand(1, 3, size, size)}


def captioned(size: int) -> Inputs:
    return text(16) | image(size)


def sound(samples: int) -> Inputs:
    return {"input_values": torch.randn(1, samples)}


def spectrogram(frames: int) -> Inputs:
    return {"input_features": torch.randn(1, 80, frames), "decoder_input_ids": torch.randint(5, 99, (1, 8))}


def _transformers(name: str, inputs: Callable[[int], Inputs], size: int, **config: Any) -> Build:
    def build() -> tuple[torch.nn.Module, Inputs]:
        import transformers

        kind = getattr(transformers, name)
        return kind(kind.config_class(**config)).eval().requires_grad_(False), inputs(size)

    return build


def _timm(name: str, size: int) -> Build:
    def build() -> tuple[torch.nn.Module, Inputs]:
        import timm

        return timm.create_model(name).eval().requires_grad_(False), {"x": torch.rand(1, 3, size, size)}

    return build


_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
_TEXT = _LAYERS | {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_GROUPED = _TEXT | {"num_key_value_heads": 2, "head_dim": 8}
_tiny_text = partial(_transformers, inputs=text, size=16)

TINY: dict[str, Build] = {
    "bert": _tiny_text("BertModel", **_TEXT),
    "deberta-v2": _tiny_text("DebertaV2Model", **_TEXT, relative_attention=True, pos_att_type=["c2p", "p2c"]),
    "modernbert": _tiny_text("ModernBertModel", **_TEXT, cls_token_id=1, sep_token_id=2),
    "llama": _tiny_text("LlamaForCausalLM", **_GROUPED),
    "qwen3": _tiny_text("Qwen3ForCausalLM", **_GROUPED),
    "gemma2": _tiny_text("Gemma2ForCausalLM", **_GROUPED, sliding_window=8),
    "phi3": _tiny_text("Phi3ForCausalLM", **_TEXT),
    "gpt-neox": _tiny_text("GPTNeoXForCausalLM", **_TEXT),
    "bloom": _tiny_text("BloomForCausalLM", vocab_size=100, hidden_size=32, n_layer=2, n_head=4),
    "mixtral": _tiny_text("MixtralForCausalLM", **_GROUPED, num_local_experts=4),
    "mamba": _tiny_text("MambaForCausalLM", vocab_size=100, hidden_size=32, num_hidden_layers=2, state_size=4),
    "bart": _transformers(
        "BartModel", translation, 16, vocab_size=100, d_model=32, encoder_layers=2, decoder_layers=2,
        encoder_attention_heads=4, decoder_attention_heads=4, encoder_ffn_dim=64, decoder_ffn_dim=64,
    ),
    "dinov2": _transformers("Dinov2Model", image, 28, **_LAYERS, image_size=28),
    "segformer": _transformers("SegformerModel", image, 64, hidden_sizes=[8, 16, 20, 32], depths=[1, 1, 1, 1]),
    "clip": _transformers(
        "CLIPModel", captioned, 32, text_config=_TEXT, vision_config=_LAYERS | {"image_size": 32, "patch_size": 8}
    ),
    "wav2vec2": _transformers("Wav2Vec2Model", sound, 4000, **_LAYERS, conv_dim=[16] * 7, num_conv_pos_embeddings=16),
    **{
        f"timm/{name}": _timm(name, 160)
        for name in (
            "test_byobnet", "test_convnext", "test_efficientnet", "test_efficientnet_evos", "test_mambaout",
            "test_nfnet", "test_resnet", "test_vit3",
        )
    },
}  # fmt: skip

FULL_SIZE: dict[str, Build] = {
    "roberta": _transformers("RobertaModel", text, 128),
    "distilbert": _transformers("DistilBertModel", text, 128),
    "electra": _transformers("ElectraModel", text, 128),
    "mobilebert": _transformers("MobileBertModel", text, 128),
    "mpnet": _transformers("MPNetModel", text, 128),
    "gpt2": _transformers("GPT2LMHeadModel", text, 128),
    "opt": _transformers("OPTForCausalLM", text, 128),
    "t5": _transformers("T5Model", translation, 128),
    "whisper": _transformers("WhisperModel", spectrogram, 3000),
    "vit": _transformers("ViTModel", image, 224),
    "swin": _transformers("SwinModel", image, 224),
    "mobilevit": _transformers("MobileViTModel", image, 256),
    **{
        f"timm/{name}": _timm(name, 224)
        for name in (
            "resnet50", "densenet121", "mobilenetv3_large_100", "efficientnet_b0", "regnety_016", "convnextv2_tiny",
            "ghostnet_100", "mixer_b16_224", "levit_128", "poolformer_s12", "maxvit_tiny_tf_224",
            "xcit_tiny_12_p16_224",
        )
    },
}  # fmt: skip
