"""Normalizations. Work done once per row, such as the square root, is not charged."""

from __future__ import annotations

from collections.abc import Set

from onnx import TensorProto

from onnxflops._ops.declarations import declare_pointwise
from onnxflops._ops.gradients import each_input
from onnxflops._ops.shapes import as_standard, like_input
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, NOTHING, TRANSCENDENTAL, UnitCost
from onnxflops_ir import dtypes
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import Node
from onnxflops_ir.record import HAS_AFFINE, POINTWISE, Facts, Gradient, OutputTypes, gradient, op

LAYER_NORM = 7 * ARITHMETIC  # mean, subtract, square, mean, divide, scale, shift
RMS_NORM = 4 * ARITHMETIC  # square, mean, divide, scale

# With n the normalized input and g = dy * scale: (g - mean(g) - n * mean(g * n)) / deviation
LAYER_NORM_BACKWARD = 8 * ARITHMETIC
RMS_NORM_BACKWARD = 6 * ARITHMETIC  # the same without mean(g)


def norm_gradient(of_data: UnitCost) -> Gradient:
    """The inputs are the data, the scale and the shift."""
    return each_input(of_data, ARITHMETIC, NOTHING)


def _with_statistics(node: Node) -> OutputTypes:
    data, scale = node.inputs[:2]
    shape = as_standard(node, "Add", data.shape, scale.shape)  # refuses a scale of another width
    axis = range(len(shape))[node.attribute("axis", -1)]
    stash = dtypes.name_of(node.attribute("stash_type", TensorProto.FLOAT))
    statistic = (shape[:axis] + (1,) * (len(shape) - axis), stash)
    return [(shape, scale.dtype), statistic, statistic]


_LAYER_NORM: Facts = {
    "family": "normalization",
    "traits": HAS_AFFINE,
    "gradient": norm_gradient(LAYER_NORM_BACKWARD),
}
_RMS_NORM: Facts = _LAYER_NORM | {"gradient": norm_gradient(RMS_NORM_BACKWARD)}
declare_pointwise("InstanceNormalization", work=LAYER_NORM, like=_LAYER_NORM)
declare_pointwise("GroupNormalization", work=LAYER_NORM, like=_LAYER_NORM, shape=like_input)  # onnx 1.19 infers none
declare_pointwise("RMSNormalization", work=RMS_NORM, like=_RMS_NORM)
# onnxruntime runs these at opsets at which ONNX does not define them.
declare_pointwise("LayerNormalization", work=LAYER_NORM, like=_LAYER_NORM, shape=_with_statistics)
declare_pointwise("MeanVarianceNormalization", work=LAYER_NORM, like=_LAYER_NORM, shape=like_input)
declare_pointwise("SimplifiedLayerNormalization", work=RMS_NORM, like=_RMS_NORM, shape=_with_statistics)


def takes_statistics(node: Node) -> bool:
    return bool(node.attribute("training_mode") or node.has_output(1))


@gradient
def _batch_norm_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Per element, 1 arithmetic for the data (8 in training mode) and 1 for the scale."""
    return norm_gradient(LAYER_NORM_BACKWARD if takes_statistics(node) else ARITHMETIC).price(node, forward, wanted)


@op("BatchNormalization", family="normalization", statistics=(3, 4), traits=POINTWISE, gradient=_batch_norm_gradient)
def batch_norm(node: Node) -> Cost:
    """2 arithmetic per element unless it folds into a contraction; 7 in training mode, as a layer norm."""
    return (LAYER_NORM if takes_statistics(node) else 2 * ARITHMETIC).on(elements=node.inputs[0].size)


# Backward: (dy - y * sum(dy * y)) / length
@op("LpNormalization", family="normalization", gradient=each_input(5 * ARITHMETIC))
def lp_norm(node: Node) -> Cost:
    """3 per element: its square or magnitude, the sum and the division."""
    magnitude = COMPARISON if node.attribute("p", 2) == 1 else ARITHMETIC
    return (magnitude + 2 * ARITHMETIC).on(elements=node.inputs[0].size)


@gradient
def _lrn_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """(size + 5) arithmetic + 1 transcendental per element."""
    # dy * s^-beta - c * x * window_sum(dy * y / s)
    return forward + (2 * ARITHMETIC).on(elements=node.inputs[0].size)


@op("LRN", family="normalization", gradient=_lrn_gradient)
def local_response_norm(node: Node) -> Cost:
    """(size + 3) arithmetic + 1 transcendental per element."""
    return ((int(node.attribute("size")) + 3) * ARITHMETIC + TRANSCENDENTAL).on(elements=node.inputs[0].size)
