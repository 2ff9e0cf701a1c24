"""Fused and quantized activations and norms.

The optimiser moves the bias of a matrix product into the op that follows it, where it is as free as it was.
"""

from __future__ import annotations

from collections.abc import Set

from onnxflops._onnx.validity import misfit
from onnxflops._ops.activation import (
    GELU,
    GELU_BACKWARD,
    LEAKY_RELU,
    SIGMOID_BACKWARD,
    SILU,
    SILU_BACKWARD,
    SOFTMAX,
    SOFTMAX_BACKWARD,
    activation_named,
    swish_work,
)
from onnxflops._ops.declarations import declare_pointwise
from onnxflops._ops.elementwise import dropout_work
from onnxflops._ops.gradients import each_input, summed
from onnxflops._ops.matmul import bias
from onnxflops._ops.microsoft.experts import clamped_swiglu
from onnxflops._ops.normalization import LAYER_NORM, LAYER_NORM_BACKWARD, RMS_NORM, RMS_NORM_BACKWARD
from onnxflops._ops.reduction import MEAN, mean
from onnxflops._ops.shapes import as_standard, like_input
from onnxflops._ops.unit_cost import ARITHMETIC, NOTHING, TRANSCENDENTAL, UnitCost
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import MICROSOFT, Node
from onnxflops_ir.record import INTEGER_WEIGHTS, POINTWISE, SCALES, SHIFTS, Facts, Gradient, OutputTypes, op

_ACTIVATION: Facts = {"family": "activation", "domain": MICROSOFT, "shape": like_input, "traits": POINTWISE}
_ELEMENTWISE: Facts = _ACTIVATION | {"family": "elementwise"}
_NORM: Facts = {"family": "normalization", "domain": MICROSOFT}


def _broadcast_output(node: Node) -> OutputTypes:
    return [(as_standard(node, "Add", node.inputs[0].shape, node.inputs[3].shape), node.inputs[0].dtype)]


def _mean_output(node: Node) -> OutputTypes:
    # Up to opset 17 the axes are an attribute, as they are here.
    return [(as_standard(node, "ReduceMean", node.inputs[0].shape, opset=17), node.inputs[0].dtype)]


def _gated_output(node: Node) -> OutputTypes:
    if node.op == "SwiGLU" and node.has_input(1):
        return like_input(node)
    data = node.inputs[0]
    return [((*data.shape[:-1], data.shape[-1] // 2), data.dtype)]


_BINARY: Facts = _ELEMENTWISE | {
    "shape": _broadcast_output,
    "weights": (0, 3),
    "affine": ((0, 3), (3, 0)),
}
declare_pointwise(
    "QLinearAdd", work=ARITHMETIC, like=_BINARY, traits=SHIFTS | INTEGER_WEIGHTS, gradient=each_input(NOTHING)
)
declare_pointwise(
    "QLinearMul", work=ARITHMETIC, like=_BINARY, traits=SCALES | INTEGER_WEIGHTS, gradient=each_input(ARITHMETIC)
)
for _op, (_work, _backward) in {
    "BiasSoftmax": (SOFTMAX + ARITHMETIC, SOFTMAX_BACKWARD),
    "QLinearLeakyRelu": (LEAKY_RELU, LEAKY_RELU),
    "QLinearSigmoid": (TRANSCENDENTAL, SIGMOID_BACKWARD),
    "QLinearSoftmax": (SOFTMAX, SOFTMAX_BACKWARD),
    "ScaledSiLU": (SILU + ARITHMETIC, SILU_BACKWARD + ARITHMETIC),
}.items():
    declare_pointwise(_op, like=_ACTIVATION, work=_work, weights=(0,), gradient=each_input(_backward, NOTHING))
op("QLinearReduceMean", like=MEAN, domain=MICROSOFT, shape=_mean_output)(mean)


def _shared(work: UnitCost, scale: int | None = None) -> Gradient:
    """The op adds its inputs up first, so `work` is done once for all of them."""

    def price(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
        own = (work + (scale in wanted) * ARITHMETIC).on(elements=node.outputs[0].size)
        return sum((summed(node, index) for index in sorted(wanted)), own)

    return Gradient(price, f"{work} per element" + ("." if scale is None else ", and 1 for the scale."))


@op("BiasGelu", "FastGelu", "Gelu", like=_ACTIVATION, bias=1, gradient=_shared(GELU_BACKWARD))
def gelu(node: Node) -> Cost:
    """5 per element, as ai.onnx's Gelu. A constant bias is free."""
    elements = node.outputs[0].size
    return GELU.on(elements=elements) + bias(node, elements)


@op("BiasSplitGelu", like=_ACTIVATION, shape=_gated_output, bias=1, gradient=_shared(GELU_BACKWARD + 2 * ARITHMETIC))
def split_gelu(node: Node) -> Cost:
    """As GeGLU. A constant bias is free."""
    return (GELU + ARITHMETIC).on(elements=node.outputs[0].size) + bias(node, node.inputs[0].size)


@op("QuickGelu", like=_ACTIVATION, gradient=each_input(SILU_BACKWARD))
def quick_gelu(node: Node) -> Cost:
    """As Swish."""
    return swish_work(node.attribute("alpha", 1.702)).on(elements=node.outputs[0].size)


@op("SwiGLU", like=_ACTIVATION, shape=_gated_output, gradient=_shared(SILU_BACKWARD + 2 * ARITHMETIC))
def swiglu(node: Node) -> Cost:
    """As ai.onnx's SwiGLU, plus 3 comparisons per element for a limit and 1 arithmetic for beta."""
    return clamped_swiglu(node, clamped=node.attribute("limit", 0) > 0).on(elements=node.outputs[0].size)


@op("BiasAdd", like=_ELEMENTWISE, bias=1, gradient=each_input(NOTHING))
def bias_add(node: Node) -> Cost:
    """O additions for the residual. A constant bias is free."""
    elements = node.outputs[0].size
    return ARITHMETIC.on(residuals=elements) + bias(node, elements)


def _with_mask(node: Node) -> OutputTypes:
    return [*like_input(node), (node.inputs[0].shape, "bool")]


@op("BiasDropout", like=_ELEMENTWISE, shape=_with_mask, bias=1, weights=(0, 1, 2))
def bias_dropout(node: Node) -> Cost:
    """As Dropout, plus O additions for a residual. A constant bias is free."""
    elements = node.outputs[0].size
    residual = (node.has_input(2) * ARITHMETIC).on(residuals=elements)
    return dropout_work(node, mode_index=4) + residual + bias(node, elements)


def _skip_outputs(node: Node) -> OutputTypes:
    data, skip, scale = node.inputs[:3]
    result = (as_standard(node, "Sum", data.shape, skip.shape, scale.shape), data.dtype)
    statistic = ((*data.shape[:-1], 1), "float32")
    return [result, statistic, statistic, result]


@op("SkipLayerNormalization", like=_NORM, bias=4, shape=_skip_outputs, gradient=_shared(LAYER_NORM_BACKWARD, scale=2))
@op(
    "SkipSimplifiedLayerNormalization",
    like=_NORM,
    bias=3,
    shape=_skip_outputs,
    gradient=_shared(RMS_NORM_BACKWARD, scale=2),
)
def skip_norm(node: Node) -> Cost:
    """1 addition per element, and 7 for a layer norm or 4 for an RMS norm. A constant bias is free."""
    norm = RMS_NORM if "Simplified" in node.op else LAYER_NORM
    elements = node.outputs[0].size
    return (ARITHMETIC + norm).on(elements=elements) + bias(node, elements)


def _embedded_outputs(node: Node) -> OutputTypes:
    tokens, _, words, positions = node.inputs[:4]
    quantized = node.op.startswith("Q")
    if tokens.shape[1] > positions.shape[0] and (quantized or not node.has_input(8)):
        raise misfit(node, f"its table holds only {positions.shape[0]:,} positions")
    result = ((*tokens.shape, words.shape[1]), "float32" if quantized else words.dtype)
    return [result, (tokens.shape[:1], "int32"), result]


@op(
    "EmbedLayerNormalization",
    "QEmbedLayerNormalization",
    like=_NORM,
    weights=range(2, 7),
    shape=_embedded_outputs,
    gradient=_shared(LAYER_NORM_BACKWARD, scale=5),
)
def embed_layer_norm(node: Node) -> Cost:
    """Per output element, 1 addition for the position, 1 for a segment, and 7 for the layer norm."""
    return ((1 + node.has_input(4)) * ARITHMETIC + LAYER_NORM).on(elements=node.outputs[0].size)


@op("GroupNorm", "SkipGroupNorm", like=_NORM, bias=4, shape=lambda node: [*like_input(node)] * 2)
def group_norm(node: Node) -> Cost:
    """7 per element, plus 1 for a skip input and 2 for SiLU. A constant bias is free."""
    work = LAYER_NORM + node.has_input(3) * ARITHMETIC + bool(node.attribute("activation")) * SILU
    elements = node.outputs[0].size
    return work.on(elements=elements) + bias(node, elements)


@op("GatedRMSNorm", like=_NORM, shape=like_input)
def gated_rms_norm(node: Node) -> Cost:
    """Per element, 4 for the norm, the gate's activation, and 1 multiplication."""
    gate = activation_named(node.attribute("activation", "silu")).forward + ARITHMETIC
    return (RMS_NORM + gate).on(elements=node.outputs[0].size)
