"""A model's configuration, as the plain values of its config.json. What is wrong with it is said before any import."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxflops_converters.common.errors import ConversionError, first_line
from onnxflops_converters.huggingface.storage import Storage

_MOST_DEPTH = 16
# Patterns for whole keys, with the least and the most that each may be. The first that fits applies.
_RANGES = (
    (r"num_hidden_layers|n_layers?|num_layers", 1, 2_000),
    (r"(.*_)?(num|n)_(.*_)?(layers|blocks)|(en|de)coder_layers|depths?", 0, 2_000),
    (r"(num|n)_(.*_)?experts(_per_tok)?", 0, 2**16),
    (r"num_labels|num_classes", 0, 2**20),
    (r"(hidden|vocab)_size|n_embd|d_model|num_attention_heads|n_heads?", 1, 2**26),
    (r"(.*_)?intermediate_size|(.*_)?head_dim|num_key_value_heads|n_inner|d_ff|.*_ffn_dim", 0, 2**26),
    (r"max_position_embeddings|n_positions|sliding_window", -1, 2**32),  # -1 stands for no limit
)
_FLOAT_TYPES = ("float32", "float16", "bfloat16", "float64", "float", "half", "double")


@dataclass(frozen=True)
class Source:
    name: str  # as a command would give it
    settings: Mapping[str, Any]
    format: str = "huggingface"
    repository: str = ""  # the folder or the Hub's name, where its own code lies
    revision: str | None = None
    storage: Callable[[Any], Storage] | None = None  # given the model, for a file that lists its tensors

    def __post_init__(self) -> None:
        for path, key, value in _entries(self.settings, "", self.name):
            if why := _why_unusable(key, value):
                raise ConversionError(f"In {self.name}, {path} is {first_line(ValueError(repr(value)), 40)}. {why}.")


def read_config(path: Path) -> Source:
    file = path / "config.json" if path.is_dir() else path
    return Source(str(path), settings_in(file, str(file)), repository=str(file.parent))


def settings_in(file: Path, name: str) -> dict[str, Any]:
    try:
        settings = json.loads(file.read_bytes())  # from bytes, it tells UTF-16 and a byte order mark
    except (ValueError, RecursionError) as error:
        raise ConversionError(f"{name} is not valid JSON ({error}). Download it again, or mend it.") from None
    if isinstance(settings, dict) and "pretrained_cfg" in settings:
        settings = {"model_type": "timm_wrapper", "architectures": ["TimmWrapperForImageClassification"], **settings}
    if not isinstance(settings, dict) or not isinstance(settings.get("model_type"), str):
        raise ConversionError(
            f"{name} names no model_type, so it is not the configuration of a transformers model. Build the model "
            "in a script, and count FILE.py:NAME."
        )
    if not any(isinstance(x, int | dict | list) for key, x in settings.items() if key != "architectures"):
        raise ConversionError(
            f"{name} gives none of the model's sizes. Count the original model's config.json, or the GGUF file."
        )
    return settings


def _entries(settings: Mapping[str, Any], prefix: str, name: str, depth: int = 0) -> Iterator[tuple[str, str, Any]]:
    if depth > _MOST_DEPTH:
        raise ConversionError(f"{name} is nested more than {_MOST_DEPTH} deep, as no model's is. Download it again.")
    for key, value in settings.items():
        if not isinstance(value, Mapping):
            yield from ((prefix + key, key, item) for item in (value if isinstance(value, list) else [value]))
        elif key not in ("label2id", "id2label", "quantization_config"):
            yield from _entries(value, f"{prefix}{key}.", name, depth + 1)


def _why_unusable(key: str, value: Any) -> str:
    if value is None or isinstance(value, list):
        return ""
    if key in ("dtype", "torch_dtype"):
        return "" if value in _FLOAT_TYPES else "Make it float32, float16 or bfloat16; --weight-type gives other bytes"
    for pattern, least, most in _RANGES:
        if re.fullmatch(pattern, key):
            is_usable = type(value) in (int, float) and least <= value <= most and value == int(value)
            return "" if is_usable else f"It must be a whole number from {max(least, 0)} to {most:,}"
    return ""
