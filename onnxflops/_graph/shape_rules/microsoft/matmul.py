"""Fused and quantized matrix products, and lookups in packed tables."""

from __future__ import annotations

from onnx import TensorProto

from onnxflops._graph.shape_rules.borrow import as_standard, dtype_of, like_input
from onnxflops._graph.shape_rules.registry import OutputTypes, shape_rule
from onnxflops._ir import dtypes
from onnxflops._ir.graph import MICROSOFT, Node, Shape

shape_rule("MoE", "QMoE", domain=MICROSOFT)(like_input)


def transposed_operand(node: Node, index: int) -> Shape:
    """The operand's shape after FusedMatMul's transposes."""
    shape, name = node.inputs[index].shape, "AB"[index]
    if len(shape) > 2 and node.attribute(f"transBatch{name}"):
        shape = (*shape[1:-1], shape[0], shape[-1])
    if len(shape) > 1 and node.attribute(f"trans{name}"):
        shape = (*shape[:-2], shape[-1], shape[-2])
    return shape


@shape_rule("FusedMatMul", "FusedMatMulActivation", "TransposeMatMul", "GemmFastGelu", domain=MICROSOFT)
def fused_matmul(node: Node) -> OutputTypes:
    shape = as_standard(node, "MatMul", transposed_operand(node, 0), transposed_operand(node, 1))
    return [(shape, node.inputs[0].dtype)]


@shape_rule("DynamicQuantizeMatMul", "MatMulIntegerToFloat", domain=MICROSOFT)
def dequantized_matmul(node: Node) -> OutputTypes:
    return [(as_standard(node, "MatMul", node.inputs[0].shape, node.inputs[1].shape), node.inputs[2].dtype)]


@shape_rule("MatMulInteger16", domain=MICROSOFT)
def matmul_integer16(node: Node) -> OutputTypes:
    left, right = node.inputs
    dtype = "uint32" if left.dtype == right.dtype == "uint16" else "int32"
    return [(as_standard(node, "MatMul", left.shape, right.shape), dtype)]


@shape_rule("FusedGemm", "GemmFloat8", domain=MICROSOFT)
def fused_gemm(node: Node) -> OutputTypes:
    left, right = node.inputs[:2]
    dtype = left.dtype if node.op == "FusedGemm" else dtypes.name_of(node.attribute("dtype", TensorProto.FLOAT))
    return [(as_standard(node, "Gemm", left.shape, right.shape), dtype)]


@shape_rule("QGemm", domain=MICROSOFT)
def quantized_gemm(node: Node) -> OutputTypes:
    return [(as_standard(node, "Gemm", node.inputs[0].shape, node.inputs[3].shape), dtype_of(node, 8, "float32"))]


@shape_rule("MatMulNBits", "MatMulBnb4", domain=MICROSOFT)
def packed_matmul(node: Node) -> OutputTypes:
    weight = (int(node.attribute("K")), int(node.attribute("N")))
    shape = as_standard(node, "MatMul", node.inputs[0].shape, weight if node.attribute("transB", 1) else weight[::-1])
    return [(shape, node.inputs[0].dtype)]


@shape_rule("MatMulBlockQuantizedFp4Weight", "MatMulBlockQuantizedFp8Weight", domain=MICROSOFT)
def block_scaled_matmul(node: Node) -> OutputTypes:
    columns, depth = node.inputs[1].shape
    weight = (depth * (2 if "Fp4" in node.op else 1), columns)
    return [(as_standard(node, "MatMul", node.inputs[0].shape, weight), node.inputs[0].dtype)]


@shape_rule("CDist", domain=MICROSOFT)
def pairwise_distances(node: Node) -> OutputTypes:
    left, right = node.inputs
    return [(as_standard(node, "MatMul", left.shape, right.shape[::-1]), left.dtype)]


@shape_rule("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(node: Node) -> OutputTypes:
    data, weight, recurrence = (tensor.shape for tensor in node.inputs[:3])
    transposed = [(directions, gates, depth) for directions, depth, gates in (weight, recurrence)]
    sequence = as_standard(node, "LSTM", data, *transposed)
    return [(shape, node.inputs[0].dtype) for shape in (sequence, sequence[1:], sequence[1:])]


@shape_rule("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(node: Node) -> OutputTypes:
    table, indices, scales = node.inputs[:3]
    shape = table.shape
    if table.dtype == "uint8":
        shape = (*shape[:-1], shape[-1] * 8 // node.attribute("bits", 4))
    axis = range(len(shape))[node.attribute("gather_axis", 0)]
    return [(shape[:axis] + indices.shape + shape[axis + 1 :], scales.dtype)]
