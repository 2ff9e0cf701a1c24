"""What both the findings and the renderers read off a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from onnxflops._report.results import Report, TensorInfo
from onnxflops_ir.names import STATE_PREFIX


def flops_by_family(report: Report) -> dict[str, int]:
    flops: Counter[str] = Counter()
    for node in report.nodes:
        flops[node.family] += node.flops
    return dict((+flops).most_common())


def listed(names: Sequence[str], most: int = 5) -> str:
    """`a, b and 3 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shape_text(shape: tuple[int, ...] | None) -> str:
    return "unknown" if shape is None else "×".join(map(str, shape)) or "scalar"


def sizes_text(report: Report) -> str:
    written = f", writing {report.tokens.generated:,}" if report.tokens and report.tokens.generated else ""
    return (" and ".join(shape_text(item.shape) for item in report.inputs[:3]) or "no input") + written


def without_state(tensors: Iterable[TensorInfo]) -> list[TensorInfo]:
    return [tensor for tensor in tensors if not tensor.name.startswith(STATE_PREFIX)]


def same_input_sizes(one: Report, other: Report) -> bool:
    """Whether two reports have the same input sizes, in any order and layout. Scalars and states are ignored."""
    ours, theirs = ([item.shape for item in without_state(r.inputs) if item.shape] for r in (one, other))
    for shape in ours:
        # Within one format, a sequence with its two axes swapped is another size and not another layout.
        movable = len(shape) > 3 or (len(shape) == 3 and one.model.format != other.model.format)
        layouts = [shape, (shape[0], *shape[2:], shape[1]), (shape[0], shape[-1], *shape[1:-1])] if movable else [shape]
        if (match := next((layout for layout in layouts if layout in theirs), None)) is None:
            return False
        theirs.remove(match)
    return not theirs and (one.tokens.generated if one.tokens else 0) == (other.tokens.generated if other.tokens else 0)
