"""The result of a diff. As for a report, its fields are the JSON format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from onnxflops._report import records
from onnxflops._report.results import Report

# How the true difference of MACs and FLOPs relates to the stated one, where a side has uncounted nodes.
Bound = Literal["exact", "at_least", "at_most", "unknown"]


@dataclass(frozen=True, slots=True)
class Change:
    """One layer that was added, removed or changed, and its part of the difference."""

    before: str | None  # None for a new layer
    after: str | None  # None for a removed one
    macs: int
    flops: int
    params: int
    reason: str
    bound: Bound = "exact"


@dataclass(frozen=True, slots=True, repr=False)
class Diff:
    """What `after` costs more than `before`. The figures of `changes`, largest first, add up to those here."""

    schema_version: int
    macs: int
    flops: int
    params: int
    bound: Bound
    changes: tuple[Change, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    before: Report
    after: Report

    def to_dict(self) -> dict[str, Any]:
        """The JSON diff, as plain dictionaries and lists."""
        return records.to_dict(self)

    def __repr__(self) -> str:
        return (
            f"<Diff of {self.before.model.name} and {self.after.model.name}: {self.macs:+,} MACs, {self.flops:+,} FLOPs"
            f" ({self.bound}), {self.params:+,} parameters, in {len(self.changes):,} rows>"
        )
