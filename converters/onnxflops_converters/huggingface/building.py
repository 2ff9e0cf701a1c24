"""From a configuration to the model's own code, without weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import transformers

from onnxflops_converters.common.errors import ConversionError

# They may name a kernel to download and run, and none of them changes what the model computes.
_KERNEL_CHOICES = ("attn_implementation", "experts_implementation")


def build(settings: Mapping[str, Any]) -> Any:
    kind = settings["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        raise ConversionError(
            f"transformers {transformers.__version__} does not know the architecture '{kind}'. Upgrade it."
        )
    config = transformers.CONFIG_MAPPING[kind].from_dict(_without_kernels(settings))
    config.use_cache = False  # or else the cache is among the outputs
    with torch.device("meta"):
        return _model_class(config)._from_config(config, dtype=config.dtype or torch.float32).eval()


def _without_kernels(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _without_kernels(x) for key, x in value.items() if not any(name in key for name in _KERNEL_CHOICES)}


def _model_class(config: Any) -> Any:
    for name in config.architectures or ():
        found = getattr(transformers, name, None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    mappings = (
        transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        transformers.MODEL_MAPPING,
    )
    return next(mapping[type(config)] for mapping in mappings if type(config) in mapping)
