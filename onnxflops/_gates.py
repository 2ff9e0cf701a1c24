"""Limits that a CI job sets on a report. A lower bound passes none of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from onnxflops._errors import ModelError
from onnxflops._report import Report

_MEASURES = {"macs": "MACs", "flops": "FLOPs", "params": "parameters"}


@dataclass(frozen=True)
class Gates:
    limits: Mapping[str, int] = field(default_factory=dict)  # by the name of a total
    strict: bool = False
    baseline: Report | None = None
    growth: Fraction = Fraction(0)

    def breaches(self, report: Report) -> Iterator[str]:
        if report.certainty == "lower_bound" and (self.limits or self.strict or self.baseline):
            first = report.uncounted[0]
            yield f"the count is only a lower bound, since '{first.node}' ({first.op}) is uncounted"
        for measure, limit in self.limits.items():
            if (figure := getattr(report.totals, measure)) > limit:
                yield f"{figure:,} {_MEASURES[measure]} exceed --max-{measure} {limit:,}"
        if self.baseline is not None:
            yield from self._growth(report, self.baseline)

    def check_comparable(self, convention: str, training: bool) -> None:
        if self.baseline is not None and (self.baseline.convention, self.baseline.training) != (convention, training):
            flags = f"--convention {self.baseline.convention}, with{'' if self.baseline.training else 'out'} --training"
            raise ModelError(f"The baseline was counted under {flags}. Count the same way, or save a new baseline.")

    def _growth(self, report: Report, baseline: Report) -> Iterator[str]:
        if baseline.certainty == "lower_bound":
            yield "the baseline is only a lower bound, so the growth is unknown"
        for measure, unit in _MEASURES.items():
            before, now = getattr(baseline.totals, measure), getattr(report.totals, measure)
            if now > before * (1 + self.growth):
                rise = f" ({now / before - 1:+.2%})" if before else ""
                yield f"{unit} grew from {before:,} to {now:,}{rise}, over --max-growth {float(self.growth * 100):g}%"
