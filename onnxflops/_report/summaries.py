"""What both the findings and the renderers read off a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from onnxflops._report.results import Report, TensorInfo
from onnxflops_ir.names import STATE_PREFIX


def flops_by_family(report: Report) -> dict[str, int]:
    flops: Counter[str] = Counter()
    for node in report.nodes:
        flops[node.family] += node.flops
    return dict((+flops).most_common())


def shape_text(shape: tuple[int, ...] | None) -> str:
    return "unknown" if shape is None else "×".join(map(str, shape)) or "scalar"


def sizes_text(report: Report) -> str:
    written = f", writing {report.tokens.generated:,}" if report.tokens and report.tokens.generated else ""
    return (" and ".join(shape_text(item.shape) for item in report.inputs[:3]) or "no input") + written


def without_state(tensors: Iterable[TensorInfo]) -> list[TensorInfo]:
    return [tensor for tensor in tensors if not tensor.name.startswith(STATE_PREFIX)]
