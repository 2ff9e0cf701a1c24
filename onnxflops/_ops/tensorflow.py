"""TensorFlow ops that have no ONNX form: morphology, and the ops of a backward pass."""

from __future__ import annotations

from collections.abc import Set
from math import gcd, prod

from onnxflops._ops.activation import (
    ELU_BACKWARD,
    LEAKY_RELU,
    SIGMOID_BACKWARD,
    SOFTMAX,
    SOFTPLUS_BACKWARD,
    SOFTSIGN_BACKWARD,
)
from onnxflops._ops.convolution import CONVOLUTION, channels_last
from onnxflops._ops.declarations import MOVES_DATA, declare_free, declare_pointwise
from onnxflops._ops.gradients import contraction, linear, reduced
from onnxflops._ops.normalization import LAYER_NORM, LAYER_NORM_BACKWARD, norm_gradient
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, TRANSCENDENTAL
from onnxflops_ir.cost import Cost, macs
from onnxflops_ir.graph import TENSORFLOW, Node
from onnxflops_ir.record import gradient, op
from onnxflops_ir.values import required_value

_ACTIVATION_GRADIENTS = {
    "EluGrad": ELU_BACKWARD,
    "LeakyReluGrad": LEAKY_RELU,
    "Relu6Grad": 2 * COMPARISON,
    "ReluGrad": COMPARISON,
    "SeluGrad": ELU_BACKWARD,
    "SigmoidGrad": SIGMOID_BACKWARD,
    "SoftplusGrad": SOFTPLUS_BACKWARD,
    "SoftsignGrad": SOFTSIGN_BACKWARD,
    "TanhGrad": SIGMOID_BACKWARD,
}
for _op, _work in _ACTIVATION_GRADIENTS.items():
    declare_pointwise(_op, work=_work, family="activation", domain=TENSORFLOW)

_ELEMENTWISE = {
    "AssignAdd": ARITHMETIC,
    "AssignSub": ARITHMETIC,
    "InvGrad": 3 * ARITHMETIC,
    "ReciprocalGrad": 3 * ARITHMETIC,  # -dy * y²
    "RsqrtGrad": 4 * ARITHMETIC,  # -0.5 * dy * y³
    "SqrtGrad": 2 * ARITHMETIC,  # 0.5 * dy / y
}
for _op, _work in _ELEMENTWISE.items():
    declare_pointwise(_op, work=_work, family="elementwise", domain=TENSORFLOW)

declare_pointwise(
    *("BesselI0e", "BesselI1e", "Digamma", "Erfinv", "Lgamma", "Ndtri", "Polygamma"),
    work=TRANSCENDENTAL,
    family="elementwise",
    domain=TENSORFLOW,
)
declare_free(
    *("ResourceScatterNdUpdate", "ResourceScatterUpdate", "ResourceStridedSliceAssign", "StridedSliceGrad"),
    *("ExtractImagePatches", "ExtractVolumePatches", "MatrixBandPart"),
    reason=MOVES_DATA,
    domain=TENSORFLOW,
)
declare_free("BroadcastGradientArgs", "ConcatOffset", reason="works on shapes", domain=TENSORFLOW)
declare_free(
    *("FakeQuantWithMinMaxArgsGradient", "FakeQuantWithMinMaxVarsGradient"),
    *("FakeQuantWithMinMaxVarsPerChannelGradient", "QuantizeAndDequantizeV4Grad"),
    reason="the gradient of quantizing, which is free",
    domain=TENSORFLOW,
)


def convolution_gradient(node: Node) -> Cost:
    """The MACs of the forward convolution."""
    kernel = (node.outputs[0] if "Filter" in node.op else node.inputs[1]).shape
    channels = 1 if node.op.startswith("Depthwise") else kernel[-2]
    # Input 2 is the gradient of the forward result, so it has that result's size whatever the strides.
    return macs(forward_outputs=node.inputs[2].size, kernel=prod(kernel[:-2]), channels=channels)


for _of, _operands in (("Input", (2, 1)), ("Filter", (0, 2))):
    _ops = [f"Conv{rank}DBackprop{_of}{version}" for rank in (2, 3) for version in ("", "V2")]
    _ops.append(f"DepthwiseConv2dNativeBackprop{_of}")
    op(*_ops, like=CONVOLUTION, operands=_operands, absorbs_scale=channels_last, domain=TENSORFLOW)(
        convolution_gradient
    )


@op("SparseTensorDenseMatMul", family="matmul", domain=TENSORFLOW, operands=(1, 3), gradient=contraction)
def sparse_product(node: Node) -> Cost:
    """Stored elements × the dense operand's width MACs."""
    return macs(stored=node.inputs[1].size, width=node.outputs[0].shape[1])


def _dilate(node: Node, outputs: int) -> Cost:
    window = prod(node.inputs[1].shape[:2])
    return (window * ARITHMETIC + max(window - 1, 0) * COMPARISON).on(outputs=outputs)


@op("Dilation2D", family="pooling", domain=TENSORFLOW, gradient=reduced(finish=ARITHMETIC))
def dilation(node: Node) -> Cost:
    """window × O arithmetic + (window − 1) × O comparisons."""
    return _dilate(node, node.outputs[0].size)


@op("Dilation2DBackpropFilter", "Dilation2DBackpropInput", family="pooling", domain=TENSORFLOW)
def dilation_gradient(node: Node) -> Cost:
    """As Dilation2D, to find the maxima again, and 1 arithmetic for each of them."""
    return _dilate(node, node.inputs[2].size) + ARITHMETIC.on(gradients=node.inputs[2].size)


@op("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad", family="pooling", domain=TENSORFLOW)
def max_pool_gradient(node: Node) -> Cost:
    """For each forward output, (window − 1) comparisons to find the maximum again and 1 arithmetic."""
    window = prod(node.attribute("ksize") or required_value(node.inputs[3]).tolist())
    return (max(window - 1, 0) * COMPARISON + ARITHMETIC).on(forward_outputs=node.inputs[2].size)


@op("MaxPoolGradWithArgmax", family="pooling", domain=TENSORFLOW)
def indexed_max_pool_gradient(node: Node) -> Cost:
    """1 arithmetic for each forward output."""
    return ARITHMETIC.on(forward_outputs=node.inputs[1].size)


@op("AvgPoolGrad", "AvgPool3DGrad", family="pooling", domain=TENSORFLOW)
def average_pool_gradient(node: Node) -> Cost:
    """For each forward output, a division and an addition for each element of the window."""
    return ((prod(node.attribute("ksize")) + 1) * ARITHMETIC).on(forward_outputs=node.inputs[1].size)


@op("BiasAddGrad", "MirrorPadGrad", "ResizeNearestNeighborGrad", "TileGrad", family="reduction", domain=TENSORFLOW)
def sum_of_copies(node: Node) -> Cost:
    """(I − O) × 1 arithmetic."""
    return ARITHMETIC.on(pairs=max(node.inputs[0].size - node.outputs[0].size, 0))


@op("ResizeArea", family="pooling", domain=TENSORFLOW, weights=(0,), gradient=linear)
def resize_area(node: Node) -> Cost:
    """1 arithmetic for each pixel of each window, as an adaptive average pool."""
    (batch, *before, channels), after = node.inputs[0].shape, node.outputs[0].shape[1:3]
    covered = 1
    for old, new in zip(before, after, strict=True):
        span, steps = (old - 1, new - 1) if node.attribute("align_corners") and new > 1 else (old, new)
        # A pixel counts twice if the border between two windows runs through it.
        covered *= new and -(-new * span // steps) + new - 1 - (new - 1) * gcd(span, steps) // steps
    return ARITHMETIC.on(images=batch * channels, pixels=covered)


@op("ResizeBilinearGrad", "ResizeBicubicGrad", family="other", domain=TENSORFLOW)
def resize_gradient(node: Node) -> Cost:
    """2 × taps × I arithmetic, with 4 taps (bilinear) or 16 (bicubic)."""
    return (2 * ARITHMETIC).on(forward_outputs=node.inputs[0].size, taps=4 if "Bilinear" in node.op else 16)


@op("L2Loss", family="reduction", domain=TENSORFLOW)
def l2_loss(node: Node) -> Cost:
    """2 × I arithmetic: the squares, their sum and one halving."""
    return (2 * ARITHMETIC).on(inputs=node.inputs[0].size)


@gradient
def _batch_norm_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """As ai.onnx's BatchNormalization."""
    of_data = LAYER_NORM_BACKWARD if node.attribute("is_training", 1) else ARITHMETIC
    return norm_gradient(of_data).price(node, forward, wanted)


@op(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    family="normalization",
    domain=TENSORFLOW,
    gradient=_batch_norm_gradient,
)
def batch_norm(node: Node) -> Cost:
    """2 arithmetic per element; 7 in training mode, as a layer norm."""
    return (LAYER_NORM if node.attribute("is_training", 1) else 2 * ARITHMETIC).on(elements=node.inputs[0].size)


@op("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3", family="normalization", domain=TENSORFLOW)
def batch_norm_gradient(node: Node) -> Cost:
    """5 arithmetic per element; 8 in training mode."""
    # sum(dy) and sum(dy * (x - mean)) take 4. Then dx is dy * a, or in training (dy - b - (x - mean) * c) * a.
    return ((8 if node.attribute("is_training", 1) else 5) * ARITHMETIC).on(elements=node.inputs[0].size)


@op("SoftmaxCrossEntropyWithLogits", family="reduction", domain=TENSORFLOW)
def softmax_cross_entropy(node: Node) -> Cost:
    """Per score: 5 for the softmax, 3 arithmetic for the loss and 1 for the gradient that the op also returns."""
    return (SOFTMAX + 4 * ARITHMETIC).on(scores=node.inputs[0].size)


@op("SparseSoftmaxCrossEntropyWithLogits", family="reduction", domain=TENSORFLOW)
def sparse_softmax_cross_entropy(node: Node) -> Cost:
    """5 per score for the softmax; per target, 1 arithmetic for the loss and 1 for the gradient."""
    return SOFTMAX.on(scores=node.inputs[0].size) + (2 * ARITHMETIC).on(targets=node.inputs[1].size)
