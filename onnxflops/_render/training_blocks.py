"""What a report says of a training step."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

from onnxflops._render import words
from onnxflops._render.blocks import Fact, Row, Table
from onnxflops._report.results import Report

if TYPE_CHECKING:
    from onnxflops._report.training import TrainingStep

PARTS = {
    "weight_bytes": "weights",
    "gradient_bytes": "gradients",
    "optimizer_bytes": "optimizer",
    "activation_bytes": "activations",
    "buffer_bytes": "buffers",
}
_PHASES = {"forward": "the forward pass", "backward": "the backward pass", "optimizer": "the optimizer's step"}
_SOURCES = {"recorded": "as it ran", "simulated": "run without weights", "graph": "from the graph"}


def step_facts(report: Report) -> list[Fact]:
    if (step := report.step) is None:
        return []
    peak = [f"{words.size(step.peak_bytes)}{' on each GPU' if step.gpus > 1 else ''}, in {_PHASES[step.peak_phase]}"]
    if held := max(step.timeline, key=attrgetter("total"), default=None):
        sizes = ((name, getattr(held, field)) for field, name in PARTS.items())
        peak.append(", ".join(f"{name} {words.size(size)}" for name, size in sizes if size))
    facts = [Fact("Step", [f"{', '.join(_choices(step))}; {_SOURCES[step.source]}"]), Fact("Peak", peak, "strong")]
    if step.communicated_bytes:
        facts.append(Fact("Sent", [f"{words.size(step.communicated_bytes)} by each GPU in a step"]))
    return facts


def _choices(step: TrainingStep) -> Iterator[str]:
    yield "no optimizer" if step.optimizer == "none" else step.optimizer
    yield step.precision
    yield from ["checkpointing"] if step.checkpointing else []
    yield from [f"LoRA of rank {step.lora}"] if step.lora else []
    yield from [f"{step.shard} over {step.gpus:,} GPUs"] if step.gpus > 1 else []


def remedy_lines(step: TrainingStep) -> Iterator[str]:
    if step.largest_batch:
        yield f"largest batch: {step.largest_batch:,}"
    for item in sorted(step.alternatives, key=lambda item: not item.fits):
        yield f"{'yes' if item.fits else 'no'} with {item.options}: peak {words.size(item.peak_bytes)}"


def hours_facts(report: Report) -> list[Fact]:
    if (step := report.step) is None or step.gpu_hours is None:
        return []
    hours = f"{words.roughly(step.gpu_hours, 3)} for {words.parameters(step.train_tokens or 0)} tokens"
    lines = [f"{hours} at {step.mfu:.0%} MFU"]
    if step.gpus > 1:
        lines.append(f"{words.roughly(step.gpu_hours / step.gpus / 24, 3)} days on {step.gpus:,} GPUs")
    return [Fact("GPU-hours", lines, "strong")]


def saved_table(step: TrainingStep, rows: int) -> Table:
    """The layers of numbered blocks are added up."""
    sizes: Counter[str] = Counter()
    names: dict[str, list[str]] = {}
    for item in step.saved:
        sizes[like := re.sub(r"(?<=[./])\d+(?=[./]|$)", "*", item.layer, count=1)] += item.bytes
        names.setdefault(like, []).append(item.layer or "(the model itself, and its loss)")
    shown = [(like if names[like][1:] else names[like][0], size) for like, size in sizes.most_common(rows)]
    if rest := len(sizes) - len(shown):
        shown.append((f"({rest:,} more)", sizes.total() - sum(size for _, size in shown)))
    cells = ([name, words.size(size), words.share(size, sizes.total())] for name, size in shown)
    return Table(["Saved for the backward pass", "Bytes", "Share"], list(map(Row, cells)))
