"""Matrix products."""

from __future__ import annotations

from math import prod

from onnxflops._ir.cost import FREE, Cost, macs
from onnxflops._ir.graph import Node
from onnxflops._ops.registry import rule
from onnxflops._ops.work import ARITHMETIC


def bias(node: Node, index: int | None, outputs: int) -> Cost:
    """Adding an input to a contraction's result: free if it is a constant scalar or one constant per channel."""
    if index is None or not node.has_input(index):
        return FREE
    added = node.inputs[index]
    if added.constant and sum(size > 1 for size in added.shape) <= 1:
        return FREE
    return ARITHMETIC.on(bias_additions=outputs)


def product(node: Node, *, transposed: bool = False, bias_index: int | None = None) -> Cost:
    """The first output is a product over the last axis of the first input, or its last but one if `transposed`."""
    shape, outputs = node.inputs[0].shape, node.outputs[0].size
    depth = shape[-2] if transposed and len(shape) > 1 else shape[-1]
    return macs(outputs=outputs, depth=depth) + bias(node, bias_index, outputs)


@rule("MatMul", "MatMulInteger", family="matmul", operands=(0, 1))
def matmul(node: Node) -> Cost:
    """O × contracted length MACs."""
    return product(node)


rule("QLinearMatMul", family="matmul", operands=(0, 3))(matmul)


@rule("Gemm", family="matmul", operands=(0, 1))
def gemm(node: Node) -> Cost:
    """O × contracted length MACs. C is free if it is constant and per channel, and otherwise O additions."""
    beta = node.attribute("beta", 1)
    cost = product(node, transposed=bool(node.attribute("transA")), bias_index=2 if beta else None)
    if beta not in (0, 1) and node.has_input(2) and not node.inputs[2].constant:
        cost += ARITHMETIC.on(scaled_by_beta=node.inputs[2].size)
    return cost


@rule("GroupedMatMul", family="matmul", operands=(0, 1))
def grouped_matmul(node: Node) -> Cost:
    """O × contracted length MACs: the selected groups alone."""
    constant_bias = node.has_input(3) and node.inputs[3].constant  # one per group and channel, so it folds
    return product(node, bias_index=None if constant_bias else 3)


@rule("Det", family="other")
def determinant(node: Node) -> Cost:
    """The arithmetic of Gaussian elimination, about 2/3 n³ per matrix."""
    *batch, _, order = node.inputs[0].shape
    # With k rows left below the pivot: k divisions, k² multiplications and subtractions, and the pivot's own factor.
    steps = max(order - 1, 0)
    each = steps * order // 2 + steps * order * (2 * order - 1) // 3 + steps
    return (each * ARITHMETIC).on(matrices=prod(batch))
