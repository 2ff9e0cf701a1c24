"""The names in transformers and huggingface_hub that are private, or that differ between the supported releases."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any


def cache_names() -> list[str]:
    """The keys under which a model's outputs may hold its cache."""
    return list(importlib.import_module("transformers.generation.utils").ALL_CACHE_NAMES)


def from_config(model_class: Any, config: Any, dtype: Any) -> Any:
    return model_class._from_config(config, dtype=dtype)


def checkpoint_namer(model: Any) -> Callable[[str], str]:
    """From a parameter's name to the one in checkpoints. Before transformers 5 they are the same."""
    try:
        from transformers.conversion_mapping import get_model_conversion_mapping
    except ImportError:
        return lambda name: name
    renamings = [item.reverse_transform() for item in get_model_conversion_mapping(model, add_legacy=False)[::-1]]

    def saved(name: str) -> str:
        for renaming in renamings:
            name = renaming.rename_source_key(name)[0].replace("*", "0")
        return name

    return saved


def gguf_readers() -> Mapping[str, Callable[..., Any]]:
    """By GGUF architecture. Only recent releases of transformers 5 have any."""
    try:
        from transformers.integrations.gguf.gguf_config_mapping import GGUF_CONFIG_ARCHS
    except ImportError:
        return {}
    return dict(GGUF_CONFIG_ARCHS)


def is_known_to_be_missing(cached: object) -> bool:
    """Given the result of `try_to_load_from_cache`."""
    return cached is importlib.import_module("huggingface_hub")._CACHED_NO_EXIST


def safetensors_header(repository: str, filename: str, revision: str | None) -> Any:
    """huggingface_hub 0.x takes no timeout."""
    read: Any = importlib.import_module("huggingface_hub").HfApi().parse_safetensors_file_metadata
    limit = {"timeout": 10} if "timeout" in inspect.signature(read).parameters else {}
    return read(repository, filename, revision=revision, **limit)


def default_setting(config: Any, key: str) -> Any:
    """It is a field of the class from transformers 5 on, and an argument before. 0 if there is none."""
    argument = inspect.signature(type(config).__init__).parameters.get(key)
    return getattr(type(config), key, argument.default if argument else 0)


def set_offline(is_offline: bool) -> None:
    """huggingface_hub 0.x looks at the flag only as it makes a session."""
    importlib.import_module("huggingface_hub.constants").HF_HUB_OFFLINE = is_offline  # type: ignore[attr-defined]
    if reset := getattr(importlib.import_module("huggingface_hub.utils"), "reset_sessions", None):
        reset()
