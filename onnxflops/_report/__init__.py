"""Plain data: the results that users keep."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Import a report's optional parts when its type hints are resolved. A plain count needs none of their classes."""
    if name not in ("profile", "serving", "training"):
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return importlib.import_module(f"{__name__}.{name}")
