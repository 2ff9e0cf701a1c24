"""Normalizations. Work done once per row, such as the square root, is not charged."""

from __future__ import annotations

from onnxflops._ir.cost import Cost
from onnxflops._ir.graph import Node
from onnxflops._ops.registry import rule
from onnxflops._ops.work import ARITHMETIC, COMPARISON, TRANSCENDENTAL, declare_pointwise

LAYER_NORM = 7 * ARITHMETIC  # mean, subtract, square, mean, divide, scale, shift
RMS_NORM = 4 * ARITHMETIC  # square, mean, divide, scale

declare_pointwise(
    *("LayerNormalization", "InstanceNormalization", "GroupNormalization", "MeanVarianceNormalization"),
    work=LAYER_NORM,
    family="normalization",
)
declare_pointwise("RMSNormalization", "SimplifiedLayerNormalization", work=RMS_NORM, family="normalization")


@rule("BatchNormalization", family="normalization")
def batch_norm(node: Node) -> Cost:
    """2 arithmetic per element unless it folds into a contraction; 7 in training mode, as a layer norm."""
    training = node.attribute("training_mode") or node.has_output(1)
    return (LAYER_NORM if training else 2 * ARITHMETIC).on(elements=node.inputs[0].size)


@rule("LpNormalization", family="normalization")
def lp_norm(node: Node) -> Cost:
    """3 per element: its square or magnitude, the sum and the division."""
    magnitude = COMPARISON if node.attribute("p", 2) == 1 else ARITHMETIC
    return (magnitude + 2 * ARITHMETIC).on(elements=node.inputs[0].size)


@rule("LRN", family="normalization")
def local_response_norm(node: Node) -> Cost:
    """(size + 3) arithmetic + 1 transcendental per element."""
    return ((int(node.attribute("size")) + 3) * ARITHMETIC + TRANSCENDENTAL).on(elements=node.inputs[0].size)
