"""The blocks of one model's report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from onnxflops._render import words
from onnxflops._render.blocks import Block, Fact, Facts, Row, Table, Tone
from onnxflops._render.language_blocks import device_facts, token_facts
from onnxflops._render.profile_blocks import profile_facts, profile_table
from onnxflops._render.rows import View, added_up, layer_rows, op_rows
from onnxflops._render.training_blocks import hours_facts, saved_table, step_facts
from onnxflops._render.tree import outline
from onnxflops._report.results import LayerCount, Peak, Report
from onnxflops._report.summaries import shape_text, without_state

Number = Callable[[int], str]
_MOST_LISTED = 6
_MOST_ALIVE = 20
_MOST_SAVED = 5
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
        blocks.append(profile_table(report.profile))
    else:
        blocks.append(_memory_table(report, view) if view.memory else _work_table(report, view, number))
    if phases := phase_table(report, number):
        blocks.append(phases)
    if report.reconciliation:
        blocks.append(reconciliation_table(report))
    if report.step and report.step.saved:
        blocks.append(saved_table(report.step, _MOST_ALIVE if view.memory else _MOST_SAVED))
    elif view.memory and report.peak and not report.training:
        blocks.append(_peak_table(report.peak))
    # The answer to what was asked stands last, where the eye is.
    answers = [*_peak_facts(report)] if view.memory else profile_facts(report.profile) if report.profile else []
    answers += _planning(report)
    details = Facts([*_memory_facts(report), *verdicts(report)])
    return [*blocks, details, Facts([*_totals(report), *token_facts(report)]), *([Facts(answers)] if answers else [])]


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
        rows = []
        for name, layer, tone in _layers(report, view, attrgetter("flops"), attrgetter("params")):
            own = row(name, layer.macs, layer.flops, *[layer.params, layer.nonzero_macs or 0][: 1 + sparse])
            cells = [*own.cells[:4], own.cells[4].replace("G", "B"), *own.cells[5:]]
            rows.append(Row(cells, tone=tone))
    return Table(headings, _without_blank(rows))


def _layers(
    report: Report, view: View, *measures: Callable[[LayerCount], int]
) -> Iterator[tuple[str, LayerCount, Tone]]:
    if view.tree_rows is None:
        yield from ((layer.name, layer, "") for layer in layer_rows(report, view.depth))
        return
    for depth, branch in outline(report, view.tree_rows, measures):
        yield "  " * depth + branch.name, added_up(branch.name, (), branch.layers), "quiet" if branch.is_rest else ""


def _without_blank(rows: Sequence[Row]) -> list[Row]:
    shown = [row for row in rows if any(row.cells[1:])]
    if len(shown) < len(rows):
        shown.append(Row([f"({len(rows) - len(shown):,} more with no counted cost)"], tone="quiet"))
    return shown


def _memory_table(report: Report, view: View) -> Table:
    rows = []
    measures = (lambda x: x.memory.weight_bytes or 0, lambda x: x.memory.bytes_read + x.memory.bytes_written)
    for name, layer, tone in _layers(report, view, *measures):
        memory = layer.memory
        sizes = [memory.weight_bytes, memory.bytes_read, memory.bytes_written]
        is_peak = memory.peak_activation_bytes == report.totals.memory.peak_activation_bytes
        sizes.append(memory.peak_activation_bytes if is_peak or any(sizes) else 0)
        intensity = f"{memory.arithmetic_intensity:,.1f}" if memory.arithmetic_intensity else ""
        types = "+".join(item.dtype for item in layer.macs_by_dtype)
        rows.append(Row([name, *(words.size(size) if size else "" for size in sizes), intensity, types], tone=tone))
    return Table(["Layer", "Weights", "Read", "Written", "Live", "FLOP/B", "MACs in"], _without_blank(rows))


def _peak_table(peak: Peak) -> Table:
    rows = [Row([item.name, shape_text(item.shape), item.dtype, f"{item.bytes:,}"]) for item in peak.tensors]
    if len(rows) > _MOST_ALIVE:
        rest = peak.tensors[_MOST_ALIVE - 1 :]
        rows[_MOST_ALIVE - 1 :] = [Row([f"({len(rest):,} more)", "", "", f"{sum(item.bytes for item in rest):,}"])]
    return Table(["Alive at the peak", "Shape", "Type", "Bytes"], rows)


def _peak_facts(report: Report) -> Iterator[Fact]:
    if report.peak and not report.training:
        held = f"{words.at_least(report)}{report.totals.memory.peak_activation_bytes:,} bytes, in {report.peak.layer}"
        yield Fact("Peak", [held], "strong")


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

    def both(number: int, sign: str = bound, short: Number = words.rounded) -> str:
        return f"{sign}{number:,}" + (f" ({short(number)})" if number >= 1000 else "")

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
    facts.append(Fact("Parameters", [both(totals.params, "", words.parameters)], "strong"))
    facts.append(Fact("", [words.params_line(report)], "quiet"))
    if totals.active_params is not None and totals.active_params != totals.params:
        active = both(totals.active_params, "", words.parameters)
        facts.append(Fact("Active", [f"{active} parameters for one token"], "strong"))
    return facts


def resources(report: Report) -> list[Fact]:
    return [*token_facts(report), *_memory_facts(report), *_planning(report)]


def _planning(report: Report) -> list[Fact]:
    return [*step_facts(report), *device_facts(report), *hours_facts(report)]


def _memory_facts(report: Report) -> list[Fact]:
    """They are of inference, so a training step stands in their place."""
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
    return [] if report.step else [Fact("Memory", lines), *([Fact("MACs in", [types])] if types else [])]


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
