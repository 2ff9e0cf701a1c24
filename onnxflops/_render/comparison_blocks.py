"""The blocks of a comparison: the totals, the split by op family, and the findings."""

from __future__ import annotations

from collections import Counter

from onnxflops._render import words
from onnxflops._render.blocks import Block, Fact, Facts, Row, Table, Tone
from onnxflops._render.language_blocks import serving_table
from onnxflops._report.comparison import Comparison, Failure, reports_of
from onnxflops._report.results import Report
from onnxflops._report.summaries import flops_by_family, shape_text

_MOST_COLUMNS = 5


def comparison_blocks(comparison: Comparison) -> list[Block]:
    blocks: list[Block] = [totals_table(comparison)]
    if reports_of(comparison):
        blocks += [*filter(None, [serving_table(comparison)]), _family_table(comparison), Facts(findings(comparison))]
    return blocks


def totals_table(comparison: Comparison) -> Table:
    first = next(iter(reports_of(comparison)), None)
    rows = []
    for place, model in enumerate(comparison.models, 1):
        name = f"#{place} {model.model.name}"
        if isinstance(model, Failure):
            rows.append(Row([name, "failed"], model.error, "bad"))
            continue
        assert first is not None
        bounds, base_bounds = ((words.at_least(report),) * 2 + ("",) for report in (model, first))
        cells = [
            f"{bound}{figure:,}" + ("" if model is first else f"\n{_ratio(figure, base, bound, base_bound)}")
            for figure, base, bound, base_bound in zip(
                _figures(model), _figures(first), bounds, base_bounds, strict=True
            )
        ]
        sizes = ", ".join(shape_text(item.shape) for item in model.inputs[:3]) + (
            ", …" if len(model.inputs) > 3 else ""
        )
        state = f"{model.certainty.replace('_', ' ')}, validation {model.validation.status}"
        if model.totals.tool_flops is not None:
            state += f"\n{model.convention} itself prints {model.totals.tool_flops:,}{words.tool_remark(model)}"
        tone: Tone = "bad" if model.validation.status == "failed" else ""
        rows.append(Row([name, *cells], f"{model.model.format}, {sizes}\n{state}", tone))
    return Table(["Model", "MACs", "FLOPs", "Parameters"], rows)


def _figures(report: Report) -> tuple[int, int, int]:
    return report.totals.macs, report.totals.flops, report.totals.params


def _ratio(figure: int, base: int, bound: str, base_bound: str) -> str:
    if figure == base and not (bound or base_bound):
        return "same"
    if not base or (bound and base_bound):
        return "n/a"
    return f"{'≤ ' if base_bound else bound}×{figure / base:#.4g}"


def _family_table(comparison: Comparison) -> Table:
    reports = reports_of(comparison)
    places = [place for place, model in enumerate(comparison.models, 1) if isinstance(model, Report)]
    splits = [flops_by_family(report) for report in reports]
    families = [family for family, _ in sum(map(Counter, splits), Counter[str]()).most_common()]
    if len(reports) <= _MOST_COLUMNS:
        rows = [Row([family, *(_cell(split.get(family, 0)) for split in splits)]) for family in families]
        return Table(["FLOPs by family", *(f"#{place}" for place in places)], rows)
    shown = families[: _MOST_COLUMNS - 1]
    rows = []
    for report, split in zip(reports, splits, strict=True):
        figures = [split.get(family, 0) for family in shown]
        rows.append(Row([report.model.name, *map(_cell, [*figures, report.totals.flops - sum(figures)])]))
    return Table(["FLOPs by family", *shown, "the rest"], rows)


def _cell(flops: int) -> str:
    return words.rounded(flops) if flops else ""


def findings(comparison: Comparison) -> list[Fact]:
    rules = list(dict.fromkeys(map(words.rule_line, reports_of(comparison))))
    return [
        Fact("Rule", rules),
        *(Fact("Warning", [warning], "warning") for warning in comparison.warnings),
        *(Fact("Finding", [finding]) for finding in comparison.findings),
    ]
