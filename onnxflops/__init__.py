"""Count the MACs, FLOPs and parameters of a neural network. The names in `__all__` are the whole public interface."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from onnxflops._version import VERSION as __version__

if TYPE_CHECKING:
    from onnxflops._api.meter import Meter
    from onnxflops._api.public import compare, count, diff
    from onnxflops._api.recording import record
    from onnxflops._api.results import Comparison, Diff, Report
    from onnxflops_ir.cost import Cost
    from onnxflops_ir.errors import ModelError
    from onnxflops_ir.graph import Node

__all__ = [
    "Comparison",
    "Cost",
    "Diff",
    "Meter",
    "ModelError",
    "Node",
    "Report",
    "__version__",
    "compare",
    "count",
    "diff",
    "record",
]

# Imported on first use, so that `--help` and a cached count start quickly.
_HOMES = {
    "Comparison": "onnxflops._api.results",
    "compare": "onnxflops._api.public",
    "Cost": "onnxflops_ir.cost",
    "Diff": "onnxflops._api.results",
    "diff": "onnxflops._api.public",
    "Meter": "onnxflops._api.meter",
    "ModelError": "onnxflops_ir.errors",
    "Node": "onnxflops_ir.graph",
    "Report": "onnxflops._api.results",
    "count": "onnxflops._api.public",
    "record": "onnxflops._api.recording",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onnxflops' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
