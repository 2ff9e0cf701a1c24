"""In words: what makes a comparison unsafe to read, and what explains its differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from onnxflops._compare.changes import Changes, changes_between
from onnxflops._compare.gates import method_of
from onnxflops._report.results import Report
from onnxflops._report.summaries import flops_by_family, listed, same_input_sizes, sizes_text

_MOST_EXPLAINED = 6  # models besides the first; a zoo gets its table


def warnings_for(reports: Sequence[Report]) -> list[str]:
    first = reports[0]
    resized = [_at_its_size(r) for r in reports if not same_input_sizes(r, first)]
    warnings = []
    if resized:
        warnings.append(f"The input sizes differ: {_at_its_size(first)}, but {listed(resized)}.")
    for text, affected in (
        ("Counted by another rule than the first", [r for r in reports if method_of(r) != method_of(first)]),
        ("Only a lower bound, since nodes are uncounted", [r for r in reports if r.certainty == "lower_bound"]),
        ("Measured on one input, and may differ on others", [r for r in reports if r.certainty == "measured"]),
        ("The conversion failed validation", [r for r in reports if r.validation.status == "failed"]),
    ):
        if affected:
            warnings.append(f"{text}: {listed([report.model.name for report in affected])}.")
    return warnings


def findings_for(reports: Sequence[Report]) -> list[str]:
    first, others = reports[0], reports[1 : 1 + _MOST_EXPLAINED]
    findings: list[str] = []
    for other in others:
        changes = cache(partial(changes_between, first, other))  # only if the totals leave something to explain
        findings += [*_work(first, other, changes), *_parameters(first, other, changes)]
    return findings + notes_of(reports)[: 2 * _MOST_EXPLAINED]


def notes_of(reports: Sequence[Report]) -> list[str]:
    """Each once, after the models that it is about."""
    by_note: dict[str, list[str]] = {}
    for report in reports:
        for note in report.notes:
            by_note.setdefault(note, []).append(report.model.name)
    return [f"{listed(names)}: {note}" for note, names in by_note.items()]


def _at_its_size(report: Report) -> str:
    name, sizes = report.model.name, sizes_text(report)
    return name if f"({sizes})" in name else f"{name} at {sizes}"


def _more_or_fewer(difference: int) -> str:
    return f"{abs(difference):,} {'more' if difference > 0 else 'fewer'}"


def _work(first: Report, other: Report, changes: Callable[[], Changes]) -> Iterator[str]:
    if "lower_bound" in (first.certainty, other.certainty) or method_of(first) != method_of(other):
        return  # the difference is unknown, and a warning says why
    name, base = other.model.name, first.model.name
    macs, flops = other.totals.macs - first.totals.macs, other.totals.flops - first.totals.flops
    if macs:
        resized = not same_input_sizes(first, other)
        cause = " It was counted at another input size." if resized else _largest_change(changes, "macs", "MACs")
        yield f"{name} has {_more_or_fewer(macs)} MACs than {base}.{cause}"
    elif flops:
        theirs, ours = flops_by_family(other), flops_by_family(first)
        gaps = {family: theirs.get(family, 0) - ours.get(family, 0) for family in theirs | ours}
        largest = sorted((family for family in gaps if gaps[family]), key=lambda family: -abs(gaps[family]))
        where = ", ".join(f"{family} {gaps[family]:+,}" for family in largest[:3])
        yield f"{name} has the same MACs as {base}, and {_more_or_fewer(flops)} FLOPs ({where})."
    else:
        yield f"{name} has the same MACs and FLOPs as {base}."


def _parameters(first: Report, other: Report, changes: Callable[[], Changes]) -> Iterator[str]:
    difference = other.totals.params - first.totals.params
    if not difference:
        return
    fact = f"{other.model.name} has {_more_or_fewer(difference)} parameters than {first.model.name}"
    larger, smaller = (other, first) if difference > 0 else (first, other)
    statistics = larger.totals.batch_norm_statistics - smaller.totals.batch_norm_statistics
    same_work = first.totals.macs == other.totals.macs
    if abs(difference) == statistics:
        yield (
            f"{fact}: exactly the batch-norm statistics (moving means and variances), which {larger.model.name} "
            f"counts as parameters and {smaller.model.name} does not."
        )
    elif same_work and smaller.params_from == "weight_tensors" and 0 < abs(difference) <= 3 * statistics:
        yield (
            f"{fact}. The figure of {smaller.model.name} is that of its file's weight tensors, which hold batch norm "
            f"folded into the layer before it; {larger.model.name} has four values for each such channel."
        )
    elif same_work and first.params_from != other.params_from:
        own, stored = (first, other) if first.params_from == "framework" else (other, first)
        yield (
            f"{fact}. The figure of {own.model.name} is the framework's own, and that of {stored.model.name} is of its "
            "file's weight tensors, in which an exporter may have folded, merged or copied weights."
        )
    else:
        yield f"{fact}.{_largest_change(changes, 'params', 'parameters')}"


def _largest_change(changes: Callable[[], Changes], measure: str, unit: str) -> str:
    rows = [row for row in changes().rows if getattr(row, measure)]
    if not (rows and changes().related):
        return ""
    row = max(rows, key=lambda row: abs(getattr(row, measure)))
    names = " → ".join(dict.fromkeys(f"'{name}'" for name in (row.before, row.after) if name is not None))
    lead = "All of it is in" if len(rows) == 1 else f"Of {len(rows):,} layers that differ, the most is in"
    return f" {lead} {names} ({getattr(row, measure):+,} {unit}): {row.reason}."
