"""A model's configuration, as the plain values of its config.json."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from onnxflops_converters.common.errors import ConversionError


def read_config(path: Path) -> dict[str, Any]:
    file = path / "config.json" if path.is_dir() else path
    try:
        settings = json.loads(file.read_bytes())
    except ValueError as error:
        raise ConversionError(f"{file} is not valid JSON ({error}). Download it again, or mend it.") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("model_type"), str):
        raise ConversionError(f"{file} names no model_type, so it is not the configuration of a transformers model.")
    return settings
