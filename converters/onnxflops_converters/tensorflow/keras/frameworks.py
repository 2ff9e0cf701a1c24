"""The two Keras packages. Each rejects the other's models."""

from __future__ import annotations

import importlib
from typing import Any

from onnxflops_converters.common.errors import ConversionError


def for_version(major: int) -> Any:
    if major < 3:
        return importlib.import_module("tf_keras")
    keras = importlib.import_module("keras")
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ConversionError(f"Keras runs on {backend} here. Count its .keras file with KERAS_BACKEND=tensorflow.")
    return keras


def of_model(model: Any) -> Any:
    is_keras_2 = any(cls.__module__.startswith("tf_keras.") for cls in type(model).__mro__)
    return for_version(2 if is_keras_2 else 3)


def is_keras_3(keras: Any) -> bool:
    return bool(keras.__name__ == "keras")


def internal(keras: Any, module: str, in_keras_2: str | None = None) -> Any:
    return importlib.import_module(f"{keras.__name__}.src.{module if is_keras_3(keras) else in_keras_2 or module}")
