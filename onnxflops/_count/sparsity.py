"""The MACs that remain when zero weights are skipped. The one analysis that reads the weights."""

from __future__ import annotations

import numpy as np

from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import Array, Node, Tensor, UncountableError, operands_of, unpacked_weight
from onnxflops_ir.record import SEVERAL_PRODUCTS
from onnxflops_ir.values import transient_value


def nonzero_macs(node: Node, macs: int) -> int | None:
    """Each weight of a contraction is used equally often, so the MACs shrink as the weights do. None if unknown."""
    weights = {index: tensor for index, tensor in operands_of(node).items() if tensor.constant}
    if not macs or (operands_of(node) and not weights):
        return macs
    record = node.record
    # Not so where a node is several products.
    plain = not record.traits & SEVERAL_PRODUCTS and (record.family != "matmul" or len(operands_of(node)) == 2)
    packed = record.nonzero is None and any(unpacked_weight(node, index) for index in weights)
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
    record = node.record
    if record.nonzero:
        return record.nonzero(node, values)
    position = record.zero_points.get(index)
    if position is None or not node.has_input(position):
        return np.asarray(values != 0)
    zero = transient_value(node.inputs[position])
    if record.family == "convolution" or node.attribute("transB"):  # the channels come first
        zero = zero.reshape(-1, *[1] * (values.ndim - 1))
    elif record.family == "recurrent":
        zero = zero.reshape(len(values), 1, -1)
    return np.asarray(values != zero)
