"""The blocks of one model's report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from onnxflops._render import words
from onnxflops._render.blocks import Block, Fact, Facts, Row, Table, Tone
from onnxflops._render.language_blocks import device_facts, token_facts
from onnxflops._render.profile_blocks import profile_facts, profile_table
from onnxflops._render.rows import View, layer_rows, op_rows
from onnxflops._report.results import Report
from onnxflops._report.summaries import shape_text, without_state

Number = Callable[[int], str]
_MOST_LISTED = 6
_MOST_ALIVE = 20
TONES: dict[str, Tone] = {
    "exact": "good",
    "passed": "good",
    "measured": "warning",
    "inconclusive": "warning",
    "lower_bound": "warning",
    "failed": "bad",
}


def report_blocks(report: Report, view: View, number: Number) -> list[Block]:
    """`number` writes the figures of the rows; the totals are given both rounded and exact."""
    blocks: list[Block] = [Facts(heading(report))]
    if report.profile is not None:
        blocks += [profile_table(report.profile), Facts(profile_facts(report.profile))]
    elif view.memory:
        blocks += [_memory_table(report, view), *_peak_blocks(report)]
    else:
        blocks.append(_work_table(report, view, number))
    if phases := phase_table(report, number):
        blocks.append(phases)
    if report.reconciliation:
        blocks.append(reconciliation_table(report))
    return [*blocks, Facts(_totals(report)), Facts([*resources(report), *verdicts(report)])]


def heading(report: Report) -> list[Fact]:
    return [
        Fact("Model", [f"{report.model.name} ({report.model.format})"], "strong"),
        Fact("Inputs", _abridged(map(words.tensor_text, without_state(report.inputs)))),
        Fact("Outputs", _abridged(map(words.tensor_text, without_state(report.outputs)))),
    ]


def _abridged(lines: Iterable[str]) -> list[str]:
    items = list(lines)
    if len(items) > _MOST_LISTED:
        items[_MOST_LISTED - 1 :] = [f"and {len(items) - _MOST_LISTED + 1:,} more (see --format json)"]
    return items or ["none"]


def _work_table(report: Report, view: View, number: Number) -> Table:
    def row(name: str, macs: int, flops: int, *more: int, detail: str = "") -> Row:
        figures = [number(figure) if figure else "" for figure in (macs, flops, *more)]
        return Row([name, *figures[:2], words.share(flops, report.totals.flops), *figures[2:]], detail)

    headings = [view.by.capitalize(), "MACs", "FLOPs", "Share"]
    if view.by == "node":
        rows = [row(n.name, n.macs, n.flops, detail=f"{n.op}: {n.formula}") for n in report.nodes]
    elif view.by == "op":
        rows = [row(op.name, op.macs, op.flops) for op in op_rows(report)]
    else:
        sparse = report.totals.nonzero_macs is not None
        headings += ["Params", "Nonzero MACs"][: 1 + sparse]
        rows = [
            row(layer.name, layer.macs, layer.flops, *[layer.params, layer.nonzero_macs or 0][: 1 + sparse])
            for layer in layer_rows(report, view.depth)
        ]
    return Table(headings, _without_blank(rows))


def _without_blank(rows: Sequence[Row]) -> list[Row]:
    shown = [row for row in rows if any(row.cells[1:])]
    if len(shown) < len(rows):
        shown.append(Row([f"({len(rows) - len(shown):,} more with no counted cost)"], tone="quiet"))
    return shown


def _memory_table(report: Report, view: View) -> Table:
    rows = []
    for layer in layer_rows(report, view.depth):
        memory = layer.memory
        sizes = [memory.weight_bytes, memory.bytes_read, memory.bytes_written]
        is_peak = memory.peak_activation_bytes == report.totals.memory.peak_activation_bytes
        sizes.append(memory.peak_activation_bytes if is_peak or any(sizes) else 0)
        intensity = f"{memory.arithmetic_intensity:,.1f}" if memory.arithmetic_intensity else ""
        types = "+".join(item.dtype for item in layer.macs_by_dtype)
        rows.append(Row([layer.name, *(words.rounded(size, "B") if size else "" for size in sizes), intensity, types]))
    return Table(["Layer", "Weights", "Read", "Written", "Live", "FLOP/B", "MACs in"], _without_blank(rows))


def _peak_blocks(report: Report) -> list[Block]:
    if (peak := report.peak) is None:
        return []
    rows = [Row([item.name, shape_text(item.shape), item.dtype, f"{item.bytes:,}"]) for item in peak.tensors]
    if len(rows) > _MOST_ALIVE:
        rest = peak.tensors[_MOST_ALIVE - 1 :]
        rows[_MOST_ALIVE - 1 :] = [Row([f"({len(rest):,} more)", "", "", f"{sum(item.bytes for item in rest):,}"])]
    held = f"{words.at_least(report)}{report.totals.memory.peak_activation_bytes:,} bytes, in {peak.layer}"
    return [Facts([Fact("Peak", [held], "strong")]), Table(["Alive at the peak", "Shape", "Type", "Bytes"], rows)]


def phase_table(report: Report, number: Number) -> Table | None:
    if all(node.phase == "forward" for node in report.nodes):
        return None
    rows = []
    for phase in ("forward", "backward", "optimizer"):
        if nodes := [node for node in report.nodes if node.phase == phase]:
            macs, flops = sum(node.macs for node in nodes), sum(node.flops for node in nodes)
            figures = [number(figure) if figure else "" for figure in (macs, flops)]
            rows.append(Row([phase, *figures, words.share(flops, report.totals.flops)]))
    return Table(["Phase", "MACs", "FLOPs", "Share"], rows)


def reconciliation_table(report: Report) -> Table:
    figures = [(item.family, item.default_flops, item.convention_flops) for item in report.reconciliation]
    figures.append(("total", sum(row[1] for row in figures), sum(row[2] for row in figures)))
    rows = [
        Row([name, f"{ours:,}", f"{theirs - ours:+,}" if theirs != ours else "", f"{theirs:,}"], tone=tone)
        for (name, ours, theirs), tone in zip(figures, _last_strong(len(figures)), strict=True)
    ]
    return Table(["FLOPs by family", "default", "difference", report.convention], rows)


def _last_strong(rows: int) -> list[Tone]:
    return ["strong" if index == rows - 1 else "" for index in range(rows)]


def _totals(report: Report) -> list[Fact]:
    totals, bound = report.totals, words.at_least(report)

    def both(number: int, sign: str = bound) -> str:
        return f"{sign}{number:,}" + (f" ({words.rounded(number)})" if number >= 1000 else "")

    facts = [Fact("MACs", [both(totals.macs)], "strong"), Fact("FLOPs", [both(totals.flops)], "strong")]
    if totals.tool_flops is not None:
        facts.append(
            Fact(
                "Tool",
                [f"{both(totals.tool_flops, '')} is what {report.convention} itself prints{words.tool_remark(report)}"],
                "strong",
            )
        )
    if totals.nonzero_macs is not None:
        share = words.share(totals.nonzero_macs, totals.macs) or "0%"
        facts.append(Fact("Nonzero", [f"{both(totals.nonzero_macs)} MACs without zero weights, {share}"], "strong"))
    if totals.unmasked_macs is not None:
        share = words.share(totals.unmasked_macs, totals.macs) or "0%"
        facts.append(Fact("Unmasked", [f"{both(totals.unmasked_macs)} MACs without masked scores, {share}"], "strong"))
    facts += [Fact("Parameters", [both(totals.params, "")], "strong"), Fact("", [words.params_line(report)], "quiet")]
    if totals.active_params is not None and totals.active_params != totals.params:
        facts.append(Fact("Active", [f"{both(totals.active_params, '')} parameters for one token"], "strong"))
    return facts


def resources(report: Report) -> list[Fact]:
    memory, totals = report.totals.memory, report.totals
    weights, peak, read, written = (
        "unknown bytes" if size is None else words.rounded(size, "B")
        for size in (memory.weight_bytes, memory.peak_activation_bytes, memory.bytes_read, memory.bytes_written)
    )
    lines = [
        f"{weights} of weights, {peak} of activations at the peak",
        f"{read} read, {written} written, {memory.arithmetic_intensity:,.1f} FLOPs per byte",
    ]
    types = ", ".join(f"{item.dtype} {words.share(item.macs, totals.macs)}" for item in totals.macs_by_dtype)
    own = [Fact("Memory", lines), *([Fact("MACs in", [types])] if types else [])]
    return [*token_facts(report), *own, *device_facts(report)]


def verdicts(report: Report) -> list[Fact]:
    facts = [
        Fact("Rule", [words.rule_line(report)]),
        Fact("Certainty", [words.certainty_line(report)], TONES[report.certainty]),
    ]
    if report.uncounted:
        facts.append(Fact("Uncounted", _abridged(f"{u.node} ({u.op}): {u.reason}" for u in report.uncounted)))
    validation = report.validation
    facts.append(Fact("Validation", [f"{validation.status}: {validation.detail}"], TONES.get(validation.status, "")))
    return facts + [Fact("Note", [note]) for note in report.notes]
