"""What the two conventions for PyTorch share."""

from __future__ import annotations

from onnxflops._count.conventions.source_ops import SourceOp
from onnxflops._count.conventions.tool import has_rule, products
from onnxflops._ir.cost import FREE, Cost
from onnxflops._ir.graph import Node

CONVOLUTIONS = frozenset(
    {"_convolution", "convolution", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))}
)
# Those for which one of the tools has a formula, by a part of their names.
_CONTRACTIONS = ("attention", "conv", "einsum", "linear", "matmul", "mm.", "mm_")


def name_of(source: SourceOp) -> str:
    """An op from another namespace than ATen's keeps its whole name."""
    return source.op.removeprefix("aten.")


def products_in(node: Node) -> Cost:
    """One of PyTorch's ops without a rule is free unless a tool might count it. A custom op may have a formula."""
    is_plain = node.op.startswith(("aten.", "prims.")) and not any(part in node.op for part in _CONTRACTIONS)
    return FREE if is_plain and not has_rule(node) else products(node)
