"""Fused and quantized convolutions, matrix products and LSTM."""

from __future__ import annotations

from onnxflops._graph.shape_rules.microsoft.matmul import transposed_operand
from onnxflops._graph.shape_rules.microsoft.spatial import conv_weight
from onnxflops._ir.cost import Cost, macs
from onnxflops._ir.graph import MICROSOFT, Node
from onnxflops._ops.activation import GELU, fused_activation
from onnxflops._ops.convolution import activated_conv, convolve, quantized_conv
from onnxflops._ops.matmul import gemm, product
from onnxflops._ops.recurrent import lstm
from onnxflops._ops.registry import rule
from onnxflops._ops.work import ARITHMETIC, NOTHING, TRANSCENDENTAL

rule("QLinearConv", family="convolution", domain=MICROSOFT, operands=(0, 3))(quantized_conv)
rule("CausalConvWithState", family="convolution", domain=MICROSOFT, operands=(0, 1))(activated_conv)
rule("DynamicQuantizeLSTM", family="recurrent", domain=MICROSOFT, operands=(0, 1, 2))(lstm)

_BIAS_INPUTS = {
    "DynamicQuantizeMatMul": 4,
    "MatMulBlockQuantizedFp4Weight": 5,
    "MatMulBlockQuantizedFp8Weight": 4,
    "MatMulBnb4": None,
    "MatMulInteger16": None,
    "MatMulIntegerToFloat": 6,
    "MatMulNBits": 5,
}


@rule("FusedConv", "NhwcConv", "NhwcFusedConv", family="convolution", domain=MICROSOFT, operands=(0, 1))
def fused_conv(node: Node) -> Cost:
    """As Conv, plus O additions for a residual input, plus its activation."""
    residual = (node.has_input(3) * ARITHMETIC).on(residuals=node.outputs[0].size)
    return convolve(node, conv_weight(node)) + residual + fused_activation(node)


@rule(*_BIAS_INPUTS, family="matmul", domain=MICROSOFT, operands=(0, 1))
def quantized_matmul(node: Node) -> Cost:
    """O × contracted length MACs."""
    return product(node, bias_index=_BIAS_INPUTS[node.op])


@rule("QGemm", family="matmul", domain=MICROSOFT, operands=(0, 3))
def quantized_gemm(node: Node) -> Cost:
    """As Gemm."""
    return product(node, transposed=bool(node.attribute("transA")), bias_index=6)


@rule("FusedGemm", "GemmFloat8", family="matmul", domain=MICROSOFT, operands=(0, 1))
def fused_gemm(node: Node) -> Cost:
    """As Gemm, plus its activation."""
    return gemm(node) + fused_activation(node)


@rule("FusedMatMul", "FusedMatMulActivation", "TransposeMatMul", family="matmul", domain=MICROSOFT, operands=(0, 1))
def fused_matmul(node: Node) -> Cost:
    """O × contracted length MACs, plus its activation. The scale is free."""
    return macs(outputs=node.outputs[0].size, depth=transposed_operand(node, 0)[-1]) + fused_activation(node)


@rule("GemmFastGelu", family="matmul", domain=MICROSOFT, operands=(0, 1))
def matmul_gelu(node: Node) -> Cost:
    """As MatMul and Gelu."""
    return product(node, bias_index=2) + GELU.on(activations=node.outputs[0].size)


@rule("CDist", family="other", domain=MICROSOFT)
def pairwise_distances(node: Node) -> Cost:
    """O × features subtractions and MACs, and O square roots for the Euclidean metric."""
    pairs, features = node.outputs[0].size, node.inputs[0].shape[-1]
    roots = TRANSCENDENTAL if node.attribute("metric") == "euclidean" else NOTHING
    return macs(pairs=pairs, features=features) + (features * ARITHMETIC + roots).on(pairs=pairs)
