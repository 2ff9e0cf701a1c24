"""Follow the axes of a contraction's result through transposes and reshapes.

Each axis is a list of factors, the slowest first, and each factor keeps the role of the axis that it came from.
Reshaping [batch 4, channel 6] to [2, 12] gives [[batch 2], [batch 2, channel 6]].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from onnxflops_ir.graph import Node, Shape
from onnxflops_ir.record import CASTS, RESHAPES, has_trait

Role = Literal["batch", "channel", "position"]


class Factor(NamedTuple):
    size: int
    role: Role


Layout = list[list[Factor]]


def layout_of(shape: Shape, roles: Sequence[Role]) -> Layout:
    return [[Factor(size, role)] if size > 1 else [] for size, role in zip(shape, roles, strict=True)]


def is_channel(axis: Sequence[Factor]) -> bool:
    return all(factor.role == "channel" for factor in axis)


def after(node: Node, layout: Layout) -> Layout | None:
    """The layout of the node's output given that of its first input, or None unless it only moves data."""
    result = node.outputs[0].shape
    if has_trait(node, CASTS):
        return layout
    if has_trait(node, RESHAPES):
        return _reshaped(layout, result)
    if node.op == "Transpose":
        return [layout[axis] for axis in node.attribute("perm") or reversed(range(len(layout)))]
    if node.op == "DepthToSpace":
        return _depth_to_space(node, layout)
    if node.op == "Slice":
        return [
            axis if size == old else [Factor(size, "channel" if is_channel(axis) else "position")][: size > 1]
            for axis, size, old in zip(layout, result, node.inputs[0].shape, strict=True)
        ]
    return None


def _reshaped(layout: Layout, shape: Shape) -> Layout | None:
    pending = [factor for axis in reversed(layout) for factor in reversed(axis)]
    result: Layout = []
    for size in shape:
        result.append([])
        while size > 1 and pending:
            factor = pending.pop()
            taken = min(size, factor.size)
            if max(size, factor.size) % taken:
                return None
            result[-1].append(Factor(taken, factor.role))
            if factor.size > taken:
                pending.append(Factor(factor.size // taken, factor.role))
            size //= taken
    return result


def _depth_to_space(node: Node, layout: Layout) -> Layout | None:
    batch, channels, height, width = node.inputs[0].shape
    block = node.attribute("blocksize")
    depth = channels // block**2
    if node.attribute("mode", "DCR") == "DCR":
        split, order = (block, block, depth), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (depth, block, block), (0, 1, 4, 2, 5, 3)
    blocks = _reshaped(layout, (batch, *split, height, width))
    return blocks and _reshaped([blocks[axis] for axis in order], node.outputs[0].shape)
