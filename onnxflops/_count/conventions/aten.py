"""What the two conventions for PyTorch share."""

from __future__ import annotations

from onnxflops._count.conventions.source_ops import SourceOp
from onnxflops._count.conventions.tool import has_rule, products
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.cost import FREE, Cost
from onnxflops_ir.graph import Node

CONVOLUTIONS = frozenset(
    {"_convolution", "convolution", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))}
)
# Those for which one of the tools has a formula, by a part of their names.
_CONTRACTIONS = ("attention", "conv", "einsum", "linear", "matmul", "mm.", "mm_")


def frozen_attention(prepared: PreparedModel) -> str:
    """With no gradient to keep, torch's own attention may run as one kernel, which the tools do not price."""
    is_frozen = any(weight.name.endswith("in_proj_weight") and weight.trainable is False for weight in prepared.weights)
    return "a frozen MultiheadAttention, which may run as one kernel" if is_frozen else ""


def name_of(source: SourceOp) -> str:
    """An op from another namespace than ATen's keeps its whole name."""
    return source.op.removeprefix("aten.")


def products_in(node: Node) -> Cost:
    """One of PyTorch's ops without a rule is free unless a tool might count it. A custom op may have a formula."""
    is_plain = node.op.startswith(("aten.", "prims.")) and not any(part in node.op for part in _CONTRACTIONS)
    return FREE if is_plain and not has_rule(node) else products(node)
