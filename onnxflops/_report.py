"""The result of a count. Its fields are the JSON format, so a field is never removed and a new one has a default."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from onnxflops import _records
from onnxflops._errors import ModelError

SCHEMA_VERSION = 1
Certainty = Literal["exact", "measured", "lower_bound"]


@dataclass(frozen=True, slots=True)
class ModelInfo:
    path: str | None  # None for a model in memory
    format: str | None  # None where a file could not be recognised
    name: str = ""


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...] | None
    dtype: str


@dataclass(frozen=True, slots=True)
class Totals:
    macs: int
    flops: int
    params: int
    trainable_params: int | None
    batch_norm_statistics: int = 0  # the moving means and variances among `params`


@dataclass(frozen=True, slots=True)
class Uncounted:
    node: str
    op: str
    reason: str


@dataclass(frozen=True, slots=True)
class Validation:
    status: Literal["passed", "failed", "inconclusive", "skipped"]
    detail: str


@dataclass(frozen=True, slots=True)
class LayerCount:
    name: str
    macs: int
    flops: int
    params: int


@dataclass(frozen=True, slots=True)
class NodeCount:
    name: str
    op: str
    layer: str
    macs: int
    flops: int
    formula: str
    family: str = "other"
    arithmetic: int = 0
    comparisons: int = 0
    transcendentals: int = 0
    output_shape: tuple[int, ...] | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    """What one model costs. The attributes are the fields of the JSON report."""

    schema_version: int
    model: ModelInfo
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    convention: str
    totals: Totals
    certainty: Certainty
    uncounted: tuple[Uncounted, ...]
    validation: Validation
    layers: tuple[LayerCount, ...]
    nodes: tuple[NodeCount, ...]
    params_from: Literal["framework", "weight_tensors"] = "weight_tensors"
    layer_separator: str = "/"
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain dictionaries and lists."""
        return _records.to_dict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Report:
        """Read a JSON report of this or any earlier release."""
        version = data.get("schema_version")
        if version != SCHEMA_VERSION:
            raise ModelError(
                f"The report has schema_version {version!r}, and this onnxflops reads {SCHEMA_VERSION}. Upgrade it."
            )
        try:
            return _records.from_dict(cls, data)
        except _records.RecordError as error:
            raise ModelError(f"This is not a whole onnxflops report: {error}. Count the model again.") from None

    def __repr__(self) -> str:
        totals = self.totals
        return (
            f"<Report of {self.model.name}: {totals.macs:,} MACs, {totals.flops:,} FLOPs, {totals.params:,} parameters"
            f" ({self.certainty}, validation {self.validation.status})>"
        )
