"""A model's configuration, as the plain values of its config.json. What is wrong with it is said before any import."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.files.kinds import MODELOPT_FILE
from onnxflops_converters.huggingface.storage import CheckpointStorage
from onnxflops_ir.errors import ModelError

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
_SAFETENSORS_TYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}


@dataclass(frozen=True)
class Source:
    name: str  # as a command would give it
    settings: Mapping[str, Any]
    format: str = "huggingface"
    repository: str = ""  # the folder or the Hub's name, where its own code lies
    revision: str | None = None
    storage: Callable[[Any], CheckpointStorage] | None = None  # given the model, for a file that lists its tensors
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for path, key, value in _entries(self.settings, "", self.name):
            if why := _why_unusable(key, value):
                raise ModelError(f"In {self.name}, {path} is {first_line(ValueError(repr(value)), 40)}. {why}.")
        if not any(
            isinstance(x, int | float | dict | list) for key, x in self.settings.items() if key != "architectures"
        ):
            raise ModelError(
                f"{self.name} gives none of the model's sizes. Count the original's config.json, or the GGUF file."
            )

    @property
    def quantization(self) -> Any:
        """MLX writes its settings under `quantization`."""
        found = (self._setting(key) for key in ("quantization_config", "compression_config"))
        own = self._setting("quantization")
        return own if isinstance(own, Mapping) and own else next(filter(None, found), None)

    def completed(self, modelopt_file: Callable[[], Path | None], stored_type: Callable[[], str | None]) -> Source:
        """With what only other files say: ModelOpt's quantization, and the type of the weights."""
        source = self
        if not self.quantization and (file := modelopt_file()):
            stated = _json_in(file, f"The {MODELOPT_FILE} of {self.name}")
            stated = stated.get("quantization", stated) if isinstance(stated, dict) else None
            if isinstance(stated, dict) and "quant_algo" in stated:
                source = replace(self, settings={**self.settings, "quantization_config": stated})
        if self._setting("dtype") or self._setting("torch_dtype"):
            return source
        if (dtype := stored_type()) is not None:
            return replace(source, settings={**source.settings, "dtype": dtype})
        dtype = "bfloat16" if source.quantization else "float32"
        note = f"The configuration gives no dtype, and no safetensors file shows it, so {dtype} was assumed."
        return replace(source, settings={**source.settings, "dtype": dtype}, notes=(*source.notes, note))

    def _setting(self, key: str) -> Any:
        text = self.settings.get("text_config")
        return self.settings.get(key) or (text.get(key) if isinstance(text, Mapping) else None)


def read_config(path: Path) -> Source:
    file = path / "config.json" if path.is_dir() else path
    folder, modelopt_file = file.parent, file.with_name(MODELOPT_FILE)
    source = Source(str(path), settings_in(file, str(file)), repository=str(folder))
    return source.completed(lambda: modelopt_file if modelopt_file.is_file() else None, lambda: _stored_type(folder))


def _stored_type(folder: Path) -> str | None:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(min(folder.glob("*.safetensors")), "numpy") as file:
            slices = ((name, file.get_slice(name)) for name in file.keys())  # noqa: SIM118
            return main_float_type((name, item.get_dtype(), math.prod(item.get_shape())) for name, item in slices)
    except (OSError, SafetensorError, ValueError):  # there is none, or only Git LFS's pointer to it
        return None


def main_float_type(tensors: Iterable[tuple[str, str, int]]) -> str | None:
    """Given each tensor's name, safetensors type and size, the float type of most weights that are not scales."""
    sizes: Counter[str] = Counter()
    for name, dtype, size in tensors:
        if dtype in _SAFETENSORS_TYPES and not re.search("scale|absmax|quant", name):
            sizes[_SAFETENSORS_TYPES[dtype]] += size
    return max(sizes, key=sizes.__getitem__, default=None)


def _json_in(file: Path, name: str) -> Any:
    try:
        return json.loads(file.read_bytes())  # from bytes, it tells UTF-16 and a byte order mark
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{name} is not valid JSON ({error}). Download it again, or mend it.") from None


def settings_in(file: Path, name: str) -> dict[str, Any]:
    settings = _json_in(file, name)
    if isinstance(settings, dict) and "pretrained_cfg" in settings:
        settings = {"model_type": "timm_wrapper", "architectures": ["TimmWrapperForImageClassification"], **settings}
    if not isinstance(settings, dict) or not isinstance(settings.get("model_type"), str):
        raise ModelError(
            f"{name} names no model_type, so it is not the configuration of a transformers model. Build the model "
            "in a script, and count FILE.py:NAME."
        )
    return settings


def _entries(settings: Mapping[str, Any], prefix: str, name: str, depth: int = 0) -> Iterator[tuple[str, str, Any]]:
    if depth > _MOST_DEPTH:
        raise ModelError(f"{name} is nested more than {_MOST_DEPTH} deep, as no model's is. Download it again.")
    for key, value in settings.items():
        if not isinstance(value, Mapping):
            yield from ((prefix + key, key, item) for item in (value if isinstance(value, list) else [value]))
        elif key not in ("label2id", "id2label", "quantization", "quantization_config"):
            yield from _entries(value, f"{prefix}{key}.", name, depth + 1)


def _why_unusable(key: str, value: Any) -> str:
    if value is None or isinstance(value, list):
        return ""
    if key in ("dtype", "torch_dtype"):
        return "" if value in _FLOAT_TYPES else "Make it float32, float16 or bfloat16; --weight-type gives other bytes"
    for pattern, least, most in _RANGES:
        if re.fullmatch(pattern, key):
            is_usable = type(value) in (int, float) and least <= value <= most and value == int(value)
            unquoted = ", without quotes" if isinstance(value, str) else ""
            return "" if is_usable else f"It must be a whole number from {max(least, 0)} to {most:,}{unquoted}"
    return ""
