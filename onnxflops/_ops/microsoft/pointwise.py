"""Activations, norms, pools and data movement.

The optimiser moves the bias of a matrix product into the op that follows it, where it is as free as it was.
"""

from __future__ import annotations

from onnxflops._ir.cost import Cost
from onnxflops._ir.graph import MICROSOFT, Node
from onnxflops._ops.activation import GELU, LEAKY_RELU, SILU, SOFTMAX, activation_named, swish_work
from onnxflops._ops.elementwise import dropout_work
from onnxflops._ops.matmul import bias
from onnxflops._ops.microsoft.experts import clamped_swiglu
from onnxflops._ops.movement import CHANGES_TYPE, MOVES_DATA
from onnxflops._ops.normalization import LAYER_NORM, RMS_NORM
from onnxflops._ops.pooling import average_pool, max_pool
from onnxflops._ops.reduction import mean
from onnxflops._ops.registry import declare_free, rule
from onnxflops._ops.resampling import grid_sample
from onnxflops._ops.work import ARITHMETIC, TRANSCENDENTAL, declare_pointwise

declare_free(
    *("ExpandDims", "GatherBlockQuantized", "GatherND", "QLinearConcat", "QLinearWhere", "RelativePositionBias"),
    "Trilu",
    reason=MOVES_DATA,
    domain=MICROSOFT,
)
declare_free("DequantizeLinear", "QuantizeLinear", reason=CHANGES_TYPE, domain=MICROSOFT)
declare_pointwise("QLinearAdd", "QLinearMul", work=ARITHMETIC, family="elementwise", domain=MICROSOFT)
for _op, _work in {
    "BiasSoftmax": SOFTMAX + ARITHMETIC,
    "QLinearLeakyRelu": LEAKY_RELU,
    "QLinearSigmoid": TRANSCENDENTAL,
    "QLinearSoftmax": SOFTMAX,
    "ScaledSiLU": SILU + ARITHMETIC,
}.items():
    declare_pointwise(_op, work=_work, family="activation", domain=MICROSOFT)
rule("MaxpoolWithMask", "NhwcMaxPool", family="pooling", domain=MICROSOFT)(max_pool)
rule("QLinearAveragePool", "QLinearGlobalAveragePool", family="pooling", domain=MICROSOFT)(average_pool)
rule("QLinearReduceMean", family="reduction", domain=MICROSOFT)(mean)
rule("CropAndResize", "GridSample", family="other", domain=MICROSOFT)(grid_sample)


@rule("BiasGelu", "FastGelu", "Gelu", family="activation", domain=MICROSOFT)
def gelu(node: Node) -> Cost:
    """5 per element, as ai.onnx's Gelu. A constant bias is free."""
    elements = node.outputs[0].size
    return GELU.on(elements=elements) + bias(node, 1, elements)


@rule("BiasSplitGelu", family="activation", domain=MICROSOFT)
def split_gelu(node: Node) -> Cost:
    """As GeGLU. A constant bias is free."""
    return (GELU + ARITHMETIC).on(elements=node.outputs[0].size) + bias(node, 1, node.inputs[0].size)


@rule("QuickGelu", family="activation", domain=MICROSOFT)
def quick_gelu(node: Node) -> Cost:
    """As Swish."""
    return swish_work(node.attribute("alpha", 1.702)).on(elements=node.outputs[0].size)


@rule("SwiGLU", family="activation", domain=MICROSOFT)
def swiglu(node: Node) -> Cost:
    """As ai.onnx's SwiGLU, plus 3 comparisons per element for a limit and 1 arithmetic for beta."""
    return clamped_swiglu(node, clamped=node.attribute("limit", 0) > 0).on(elements=node.outputs[0].size)


@rule("BiasAdd", family="elementwise", domain=MICROSOFT)
def bias_add(node: Node) -> Cost:
    """O additions for the residual. A constant bias is free."""
    elements = node.outputs[0].size
    return ARITHMETIC.on(residuals=elements) + bias(node, 1, elements)


@rule("BiasDropout", family="elementwise", domain=MICROSOFT)
def bias_dropout(node: Node) -> Cost:
    """As Dropout, plus O additions for a residual. A constant bias is free."""
    elements = node.outputs[0].size
    residual = (node.has_input(2) * ARITHMETIC).on(residuals=elements)
    return dropout_work(node, mode_index=4) + residual + bias(node, 1, elements)


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", family="normalization", domain=MICROSOFT)
def skip_norm(node: Node) -> Cost:
    """1 addition per element, and 7 for a layer norm or 4 for an RMS norm. A constant bias is free."""
    norm, bias_index = (RMS_NORM, 3) if "Simplified" in node.op else (LAYER_NORM, 4)
    elements = node.outputs[0].size
    return (ARITHMETIC + norm).on(elements=elements) + bias(node, bias_index, elements)


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization", family="normalization", domain=MICROSOFT)
def embed_layer_norm(node: Node) -> Cost:
    """Per output element, 1 addition for the position, 1 for a segment, and 7 for the layer norm."""
    return ((1 + node.has_input(4)) * ARITHMETIC + LAYER_NORM).on(elements=node.outputs[0].size)


@rule("GroupNorm", "SkipGroupNorm", family="normalization", domain=MICROSOFT)
def group_norm(node: Node) -> Cost:
    """7 per element, plus 1 for a skip input and 2 for SiLU. A constant bias is free."""
    work = LAYER_NORM + node.has_input(3) * ARITHMETIC + bool(node.attribute("activation")) * SILU
    elements = node.outputs[0].size
    return work.on(elements=elements) + bias(node, 4, elements)


@rule("GatedRMSNorm", family="normalization", domain=MICROSOFT)
def gated_rms_norm(node: Node) -> Cost:
    """Per element, 4 for the norm, the gate's activation, and 1 multiplication."""
    gate = activation_named(node.attribute("activation", "silu")) + ARITHMETIC
    return (RMS_NORM + gate).on(elements=node.outputs[0].size)
