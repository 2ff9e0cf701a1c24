"""Limits that a CI job sets on a report. A lower bound passes none of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from operator import attrgetter

from onnxflops._count.method import Method
from onnxflops._report.results import Memory, Report
from onnxflops._report.summaries import same_input_sizes, sizes_text
from onnxflops_ir.errors import ModelError

_MEASURES = {"macs": "MACs", "flops": "FLOPs", "params": "parameters"}
# By what follows --max- in the option: the total, and its unit.
_LIMITED = {measure: (measure, unit) for measure, unit in _MEASURES.items()} | {
    "memory": ("memory.peak_activation_bytes", "bytes of activations"),
    "weight-bytes": ("memory.weight_bytes", "bytes of weights"),
}


def method_of(report: Report) -> str:
    """The options that change what is counted of a model."""
    step = report.step
    lora = step and step.lora
    given = {"--training": report.training, "--checkpointing": step and step.checkpointing, f"--lora {lora}": lora}
    return " ".join([f"--convention {report.convention}", *filter(given.get, given)])


@dataclass(frozen=True, eq=False, repr=False)
class Gates:
    limits: Mapping[str, int] = field(default_factory=dict)  # by what follows --max- in the option
    method: Method = field(default_factory=Method)
    strict: bool = False
    baseline: Report | None = None
    growth: Fraction = Fraction(0)

    def breaches(self, report: Report) -> Iterator[str]:
        if report.certainty == "lower_bound" and (self.limits or self.strict or self.baseline):
            first = report.uncounted[0]
            yield f"the count is only a lower bound, since '{first.node}' ({first.op}) is uncounted"
        if (self.limits or self.baseline) and (why := self._counted_otherwise(report)):
            yield f"the saved report {why}"
        for measure, limit in self.limits.items():
            total, unit = _LIMITED[measure]
            if measure == "memory" and report.training:
                if report.step is None:
                    yield "the report holds no training step for --max-memory"
                elif report.step.peak_bytes > limit:
                    yield f"{report.step.peak_bytes:,} bytes at the step's peak exceed --max-memory {limit:,}"
            elif (figure := attrgetter(total)(report.totals)) is None:
                yield f"the {unit} are unknown, so --max-{measure} cannot hold"
            elif figure > limit:
                where = f" in '{report.peak.layer}'" if measure == "memory" and report.peak else ""
                yield f"{figure:,} {unit}{where} exceed --max-{measure} {limit:,}"
            elif measure not in _MEASURES and report.totals.memory == Memory():
                yield f"the report holds no {unit} for --max-{measure}"
        if self.baseline is not None:
            yield from self._growth(report, self.baseline)

    def check_baseline(self) -> None:
        if self.baseline is not None and (why := self._counted_otherwise(self.baseline)):
            raise ModelError(f"The baseline {why}. Count the same way, or save a new baseline.")

    def _counted_otherwise(self, report: Report) -> str:
        if (report.convention, report.training) == (self.method.convention, self.method.training):
            return ""
        return f"was counted under --convention {report.convention}, with{'' if report.training else 'out'} --training"

    def _growth(self, report: Report, baseline: Report) -> Iterator[str]:
        if baseline.certainty == "lower_bound":
            yield "the baseline is only a lower bound, so the growth is unknown"
        if not same_input_sizes(report, baseline):
            yield f"the baseline has another input size, {sizes_text(baseline)}, so the growth is unknown"
        if method_of(report) != method_of(baseline):
            yield f"the baseline was counted with other options, {method_of(baseline)}, so the growth is unknown"
        for measure, unit in _MEASURES.items():
            before, now = getattr(baseline.totals, measure), getattr(report.totals, measure)
            if now > before * (1 + self.growth):
                rise = f" ({now / before - 1:+.2%})" if before else ""
                yield f"{unit} grew from {before:,} to {now:,}{rise}, over --max-growth {float(self.growth * 100):g}%"
