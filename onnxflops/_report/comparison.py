"""The result of a comparison. As for a report, its fields are the JSON format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from onnxflops._report import records
from onnxflops._report.results import ModelInfo, Report, with_layer_paths


@dataclass(frozen=True, slots=True)
class Failure:
    """A model of a comparison that could not be counted."""

    model: ModelInfo
    error: str


@dataclass(frozen=True, slots=True)
class Comparison:
    """Several models, in the order given, and in words what explains their differences."""

    schema_version: int
    models: tuple[Report | Failure, ...]
    findings: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # why the figures may not be comparable

    def to_dict(self) -> dict[str, Any]:
        """The JSON comparison, as plain dictionaries and lists."""
        return records.to_dict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read a JSON comparison of this or any earlier release."""
        read = records.read_stored(cls, data)
        return replace(read, models=tuple(with_layer_paths(m) if isinstance(m, Report) else m for m in read.models))


def reports_of(comparison: Comparison) -> list[Report]:
    return [model for model in comparison.models if isinstance(model, Report)]
