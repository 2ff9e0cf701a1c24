"""The two Keras packages. Each rejects the other's models."""

from __future__ import annotations

import importlib
from typing import Any


def for_version(major: int) -> Any:
    return importlib.import_module("tf_keras" if major < 3 else "keras")


def of_model(model: Any) -> Any:
    is_keras_2 = any(cls.__module__.startswith("tf_keras.") for cls in type(model).__mro__)
    return for_version(2 if is_keras_2 else 3)


def is_keras_3(keras: Any) -> bool:
    return bool(keras.__name__ == "keras")


def internal(keras: Any, module: str, in_keras_2: str | None = None) -> Any:
    return importlib.import_module(f"{keras.__name__}.src.{module if is_keras_3(keras) else in_keras_2 or module}")
