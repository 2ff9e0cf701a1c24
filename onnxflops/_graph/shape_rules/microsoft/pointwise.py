"""Activations, norms, quantized elementwise ops and data movement."""

from __future__ import annotations

from onnxflops._graph.shape_checks import misfit
from onnxflops._graph.shape_rules.borrow import as_standard, dtype_of, like_input
from onnxflops._graph.shape_rules.registry import OutputTypes, shape_rule
from onnxflops._ir.graph import MICROSOFT, Node
from onnxflops._ir.values import required_value

shape_rule(
    *("BiasAdd", "BiasGelu", "BiasSoftmax", "FastGelu", "Gelu", "QuickGelu", "ScaledSiLU", "GatedRMSNorm", "GroupNorm"),
    *("MRotaryEmbedding", "RotaryEmbedding", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax", "Trilu"),
    domain=MICROSOFT,
)(like_input)


@shape_rule("QuantizeLinear", domain=MICROSOFT)
def quantize(node: Node) -> OutputTypes:
    return [(node.inputs[0].shape, dtype_of(node, 2, "uint8"))]


@shape_rule("DequantizeLinear", domain=MICROSOFT)
def dequantize(node: Node) -> OutputTypes:
    return [(node.inputs[0].shape, node.inputs[1].dtype)]


@shape_rule("BiasDropout", domain=MICROSOFT)
def bias_dropout(node: Node) -> OutputTypes:
    return [*like_input(node), (node.inputs[0].shape, "bool")]


@shape_rule("BiasSplitGelu", "SwiGLU", domain=MICROSOFT)
def gated_halves(node: Node) -> OutputTypes:
    if node.op == "SwiGLU" and node.has_input(1):
        return like_input(node)
    data = node.inputs[0]
    return [((*data.shape[:-1], data.shape[-1] // 2), data.dtype)]


@shape_rule("SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(node: Node) -> OutputTypes:
    return [*like_input(node)] * 2


@shape_rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(node: Node) -> OutputTypes:
    data, skip, scale = node.inputs[:3]
    result = (as_standard(node, "Sum", data.shape, skip.shape, scale.shape), data.dtype)
    statistic = ((*data.shape[:-1], 1), "float32")
    return [result, statistic, statistic, result]


@shape_rule("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(node: Node) -> OutputTypes:
    tokens, _, words, positions = node.inputs[:4]
    quantized = node.op.startswith("Q")
    if tokens.shape[1] > positions.shape[0] and (quantized or not node.has_input(8)):
        raise misfit(node, f"its table holds only {positions.shape[0]:,} positions")
    result = ((*tokens.shape, words.shape[1]), "float32" if quantized else words.dtype)
    return [result, (tokens.shape[:1], "int32"), result]


@shape_rule("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def quantized_binary(node: Node) -> OutputTypes:
    return [(as_standard(node, "Add", node.inputs[0].shape, node.inputs[3].shape), node.inputs[0].dtype)]


@shape_rule("QLinearWhere", domain=MICROSOFT)
def quantized_where(node: Node) -> OutputTypes:
    return [(as_standard(node, "Sum", *(node.inputs[index].shape for index in (0, 1, 4))), node.inputs[1].dtype)]


@shape_rule("QLinearConcat", domain=MICROSOFT)
def quantized_concat(node: Node) -> OutputTypes:
    return [(as_standard(node, "Concat", *(tensor.shape for tensor in node.inputs[2::3])), node.inputs[1].dtype)]


@shape_rule("QLinearReduceMean", domain=MICROSOFT)
def quantized_mean(node: Node) -> OutputTypes:
    # Up to opset 17 the axes are an attribute, as they are here.
    return [(as_standard(node, "ReduceMean", node.inputs[0].shape, opset=17), node.inputs[0].dtype)]


@shape_rule("GatherND", domain=MICROSOFT)
def gather_nd(node: Node) -> OutputTypes:
    data, indices = node.inputs
    return [(indices.shape[:-1] + data.shape[indices.shape[-1] :], data.dtype)]


@shape_rule("ExpandDims", domain=MICROSOFT)
def expand_dims(node: Node) -> OutputTypes:
    data = node.inputs[0]
    axis = range(len(data.shape) + 1)[int(required_value(node.inputs[1]).item())]
    return [((*data.shape[:axis], 1, *data.shape[axis:]), data.dtype)]


@shape_rule("RelativePositionBias", domain=MICROSOFT)
def relative_position_bias(node: Node) -> OutputTypes:
    table, *lengths = node.inputs
    return [((1, table.shape[1], *(int(required_value(length).item()) for length in lengths)), table.dtype)]
