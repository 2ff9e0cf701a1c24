"""The diff of two reports."""

from __future__ import annotations

from onnxflops._compare.changes import bound_of, changes_between
from onnxflops._compare.findings import notes_of, warnings_for
from onnxflops._report.difference import Diff
from onnxflops._report.records import SCHEMA_VERSION
from onnxflops._report.results import Report


def diff_reports(before: Report, after: Report) -> Diff:
    changes = changes_between(before, after)
    notes = notes_of([before, after])
    if changes.regrouped:
        notes.insert(0, "Work and weights that the two models only divide differently among their layers are left out.")
    return Diff(
        SCHEMA_VERSION,
        macs=after.totals.macs - before.totals.macs,
        flops=after.totals.flops - before.totals.flops,
        params=after.totals.params - before.totals.params,
        bound=bound_of(before.certainty == "lower_bound", after.certainty == "lower_bound"),
        changes=changes.rows,
        warnings=tuple(warnings_for([before, after])),
        notes=tuple(notes),
        before=before,
        after=after,
    )
