"""The MACs that remain when zero weights are skipped. The one analysis that reads the weights."""

from __future__ import annotations

import numpy as np

from onnxflops._count.storage import operands_of
from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import Array, Node, Tensor, UncountableError
from onnxflops._ir.values import transient_value
from onnxflops._ops.weights import unpacked_weight

# For integer ops, the input that holds the zero point of each operand.
_ZERO_POINTS = {
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], ((0, 2), (1, 3))),
    **dict.fromkeys(["QGemm", "QLinearConv", "QLinearMatMul"], ((0, 2), (3, 5))),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
    "DynamicQuantizeMatMul": ((1, 3),),
    "MatMulIntegerToFloat": ((1, 5),),
}


def nonzero_macs(node: Node, macs: int) -> int | None:
    """Each weight of a contraction is used equally often, so the MACs shrink as the weights do. None if unknown."""
    weights = {index: tensor for index, tensor in operands_of(node).items() if tensor.constant}
    if not macs or (operands_of(node) and not weights):
        return macs
    # Not so where a node is several products.
    plain = node.op not in ("Attention", "QAttention", "MoE", "QMoE") and (node.op != "Einsum" or len(node.inputs) == 2)
    packed = node.op != "MatMulNBits" and any(unpacked_weight(node, index) for index in weights)
    if not operands_of(node) or not plain or packed:
        return None
    try:
        masks = [_nonzero(node, index, tensor) for index, tensor in weights.items()]
    except UncountableError as error:
        raise ModelError(f"--skip-zeros reads the weights, but at '{node.name}' {error}. Leave it out.") from None
    size = sum(mask.size for mask in masks)
    return macs * sum(int(np.count_nonzero(mask)) for mask in masks) // size if size else macs


def _nonzero(node: Node, index: int, tensor: Tensor) -> Array:
    values = transient_value(tensor)
    if node.op == "MatMulNBits":
        return _nonzero_packed(node, values)
    position = dict(_ZERO_POINTS.get(node.op, ())).get(index)
    if position is None or not node.has_input(position):
        return np.asarray(values != 0)
    zero = transient_value(node.inputs[position])
    if "Conv" in node.op or node.attribute("transB"):  # the channels come first
        zero = zero.reshape(-1, *[1] * (values.ndim - 1))
    elif node.op == "DynamicQuantizeLSTM":
        zero = zero.reshape(len(values), 1, -1)
    return np.asarray(values != zero)


def _nonzero_packed(node: Node, packed: Array) -> Array:
    """MatMulNBits stores [columns, blocks, bytes], the low bits first, with one zero point for each block."""
    bits, columns, depth = node.attribute("bits", 4), node.attribute("N"), node.attribute("K")
    blocks = -(-depth // node.attribute("block_size"))

    def unpack(data: Array) -> Array:
        return np.stack([(data >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], -1).reshape(columns, -1)

    zero = transient_value(node.inputs[3]) if node.has_input(3) else np.full((columns, blocks), 2.0 ** (bits - 1))
    zero = unpack(zero) if zero.dtype == np.uint8 else zero.reshape(columns, -1)
    nonzero = unpack(packed).reshape(columns, blocks, -1) != zero[:, :blocks, None]
    return np.asarray(nonzero.reshape(columns, -1)[:, :depth])
