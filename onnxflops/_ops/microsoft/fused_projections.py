"""Several MatMulNBits in one op, with the norm before them and the gate after them."""

from __future__ import annotations

from onnxflops._ops.activation import fused_activation
from onnxflops._ops.normalization import RMS_NORM
from onnxflops._ops.shapes import as_standard, like_input
from onnxflops._ops.unit_cost import ARITHMETIC
from onnxflops_ir.cost import FREE, Cost, macs
from onnxflops_ir.graph import MICROSOFT, Node
from onnxflops_ir.record import SEVERAL_PRODUCTS, Facts, OutputTypes, op


def _matrices(node: Node) -> dict[int, tuple[int, int]]:
    """The depth and the columns of each packed matrix, by input position."""
    depth = node.attribute("K")
    if node.op == "MatMulNBitsQkv":
        return {3: (depth, node.attribute("Nq"))} | dict.fromkeys((6, 9), (depth, node.attribute("Nkv")))
    columns = node.attribute("N")
    if node.op == "MatMulNBitsMlp":
        return dict.fromkeys((3, 6), (depth, columns))
    return {1: (depth, columns)}


def _unpacked(node: Node, index: int) -> tuple[int, str] | None:
    if node.op == "MatMulNBitsQLoRA" and index in (3, 5):
        side = node.attribute("K" if index == 3 else "N")
        return side * _rank(node) * bool(node.inputs[index].size), f"int{node.attribute('lora_bits', 8)}"
    matrix = _matrices(node).get(index)
    return matrix and (matrix[0] * matrix[1], f"int{node.attribute('bits', 4)}")


def _outputs(node: Node) -> OutputTypes:
    data, matrices = node.inputs[0], list(_matrices(node).values())
    results = matrices if node.op == "MatMulNBitsQkv" else matrices[:1]
    return [*((as_standard(node, "MatMul", data.shape, matrix), data.dtype) for matrix in results), *like_input(node)]


def _products(node: Node) -> Cost:
    data = node.inputs[0]
    return macs(inputs=data.size, columns=sum(columns for _, columns in _matrices(node).values()))


_FUSED: Facts = {
    "family": "matmul",
    "domain": MICROSOFT,
    "traits": SEVERAL_PRODUCTS,
    "shape": _outputs,
    "unpacked": _unpacked,
}


@op("MatMulNBitsQkv", like=_FUSED, operands=(0, 3, 6, 9), weights=(2, 3, 5, 6, 8, 9, 11))
def normed_projections(node: Node) -> Cost:
    """As MatMul for each matrix. Per input element, 1 addition for a skip input and 4 for an RMS norm."""
    before = node.has_input(1) * ARITHMETIC + node.has_input(2) * RMS_NORM
    return _products(node) + before.on(elements=node.inputs[0].size)


@op("MatMulNBitsMlp", like=_FUSED, operands=(0, 3, 6), weights=(2, 3, 5, 6, 8))
def gated_projections(node: Node) -> Cost:
    """As MatMulNBitsQkv, plus the activation and 1 multiplication per output element."""
    return normed_projections(node) + fused_activation(node) + ARITHMETIC.on(gated=node.outputs[0].size)


def _rank(node: Node) -> int:
    return next(iter(node.inputs[3].shape), 0) or next(iter(node.inputs[4].shape), 0)


@op("MatMulNBitsQLoRA", like=_FUSED, operands=(0, 1), weights=(1, 3, 5))
def adapted_projection(node: Node) -> Cost:
    """As MatMul for the base and for each half of the adapter, and O additions. An empty adapter is free."""
    if not node.inputs[5].size:
        return _products(node)
    data, outputs = node.inputs[0], node.outputs[0].size
    down = macs(inputs=data.size, rank=_rank(node)) if node.inputs[3].size else FREE
    return _products(node) + down + macs(outputs=outputs, rank=_rank(node)) + ARITHMETIC.on(sums=outputs)
