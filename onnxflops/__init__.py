"""Count the MACs, FLOPs and parameters of a neural network. The names in `__all__` are the whole public interface."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from onnxflops._version import VERSION as __version__

if TYPE_CHECKING:
    from onnxflops._api.public import compare, count
    from onnxflops._cost import Cost
    from onnxflops._errors import ModelError
    from onnxflops._graph.ir import Node
    from onnxflops._report import Comparison, Report

__all__ = ["Comparison", "Cost", "ModelError", "Node", "Report", "__version__", "compare", "count"]

# Imported on first use, so that `--help` and a cached count start quickly.
_HOMES = {
    "Comparison": "_report",
    "compare": "_api.public",
    "Cost": "_cost",
    "ModelError": "_errors",
    "Node": "_graph.ir",
    "Report": "_report",
    "count": "_api.public",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onnxflops' has no attribute '{name}'")
    return getattr(importlib.import_module(f"onnxflops.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
