"""Which constant inputs of a node are parameters, and how many of them a packed one holds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from math import prod

from onnxflops._ir import dtypes
from onnxflops._ir.graph import MICROSOFT, ONNX_ML, Node

EXPERT_WEIGHTS = {"MoE": (2, 4, 6), "QMoE": (2, 5, 8)}


def _table(domain: str, rows: Mapping[str, Iterable[int]]) -> dict[tuple[str, str], frozenset[int]]:
    return {(domain, op): frozenset(inputs) for ops, inputs in rows.items() for op in ops.split()}


# The inputs that can hold parameters, for each op where some cannot. The others are scales, zero points, shapes,
# axes, indices, bounds, masks, states, caches and switches.
_PARAMETERS = {
    **_table(
        "",
        {
            "Bernoulli BlackmanWindow ConstantOfShape EyeLike HammingWindow HannWindow If MelWeightMatrix": (),
            "NonMaxSuppression OneHot RandomNormalLike RandomUniformLike Range Shape Size": (),
            "And Equal Greater GreaterOrEqual Less LessOrEqual Not Or Xor": (),
            "AffineGrid BitShift CastLike CenterCropPad Clip Col2Im Compress CumProd CumSum DFT Dropout": (0,),
            "DequantizeLinear QuantizeLinear Expand Gather GatherElements GatherND GridSample MaxRoiPool": (0,),
            "MaxUnpool Mod NegativeLogLikelihoodLoss Pad Pow Reshape Resize ReverseSequence RoiAlign": (0,),
            "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd": (0,),
            "ReduceSum ReduceSumSquare RotaryEmbedding SequenceAt SequenceErase Slice SoftmaxCrossEntropyLoss": (0,),
            "Split SplitToSequence Squeeze STFT Tile TopK Trilu Unpack Unsqueeze Upsample": (0,),
            "ConvInteger MatMulInteger SequenceInsert": (0, 1),
            "Attention CausalConvWithState": (0, 1, 2),
            "DeformConv GroupedMatMul": (0, 1, 3),
            "GRU RNN": (0, 1, 2, 3),
            "LSTM": (0, 1, 2, 3, 7),
            "LinearAttention": (0, 1, 2, 4, 5),
            "QLinearConv": (0, 3, 8),
            "QLinearMatMul": (0, 3),
            "Scatter ScatterElements ScatterND": (0, 2),
            "TensorScatter": (1,),
            "Where": (1, 2),
        },
    ),
    **_table(
        MICROSOFT,
        {
            "BiasSoftmax CropAndResize DequantizeLinear ExpandDims GatherBlockQuantized GatherND GridSample": (0,),
            "MaxpoolWithMask MRotaryEmbedding QuantizeLinear RelativePositionBias RotaryEmbedding Trilu": (0,),
            "QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearReduceMean QLinearSigmoid": (0,),
            "QLinearSoftmax ScaledSiLU": (0,),
            "MatMulBnb4": (0, 1),
            "Attention BiasDropout CausalConvWithState DecoderMaskedSelfAttention GemmFloat8 QAttention": (0, 1, 2),
            "DecoderMaskedMultiHeadAttention": (0, 1, 2, 10),
            "DynamicQuantizeLSTM": (0, 1, 2, 3, 7),
            "DynamicQuantizeMatMul MatMulBlockQuantizedFp8Weight": (0, 1, 4),
            "EmbedLayerNormalization QEmbedLayerNormalization": (2, 3, 4, 5, 6),
            "GroupQueryAttention": (0, 1, 2, 11, 14, 15),
            "LinearAttention": (0, 1, 2, 4, 5),
            "MatMulBlockQuantizedFp4Weight MatMulNBits": (0, 1, 5),
            "MatMulIntegerToFloat": (0, 1, 6),
            "MultiHeadAttention": (0, 1, 2, 3),
            "QGemm": (0, 3, 6),
            "QLinearAdd QLinearMul": (0, 3),
            "QLinearConv": (0, 3, 8),
            "QLinearWhere": (1, 4),
            "QMoE": (0, 2, 4, 5, 7, 8, 10),
        },
    ),
    **_table(ONNX_ML, {"ArrayFeatureExtractor": (0,)}),
}


def not_parameters(node: Node) -> set[int]:
    """The positions of the node's inputs that never hold parameters."""
    positions, key = set(range(len(node.inputs))), (node.domain, node.op)
    if key == (MICROSOFT, "QLinearConcat"):  # the result's scale and zero point, then a triple for each tensor
        return {index for index in positions if index % 3 != 2}
    if key == ("", "Loop"):
        return positions & {0, 1}
    return positions.difference(_PARAMETERS.get(key, positions))


def unpacked_weight(node: Node, index: int) -> tuple[int, str] | None:
    """The true element count and data type of an input that packs several weights into a byte, or None."""
    if not node.has_input(index) or (packed := node.inputs[index]).dims is None:
        return None
    if not node.domain:
        return _unpacked_standard(node) if index == 0 else None
    if node.domain != MICROSOFT:
        return None
    match node.op, index:
        case "MatMulNBits", 1:  # its last block may be padded, so the stored size says too much
            return node.attribute("K") * node.attribute("N"), f"int{node.attribute('bits', 4)}"
        case "MatMulBnb4", 1:
            return node.attribute("K") * node.attribute("N"), "float4"
        case "MatMulBlockQuantizedFp4Weight", 1:
            return 2 * packed.size, "float4_e2m1fn"
        case "GatherBlockQuantized", 0 if packed.dtype == "uint8":
            bits = node.attribute("bits", 4)
            return packed.size * 8 // bits, f"int{bits}"
        case "QMoE", _ if index in EXPERT_WEIGHTS["QMoE"] and packed.dtype == "uint8":
            if "fp4" in node.attribute("quant_type", "int"):
                return 2 * packed.size, "float4_e2m1fn"
            layer = EXPERT_WEIGHTS["QMoE"].index(index) + 1
            bits = node.attribute(f"fc{layer}_expert_weight_bits") or node.attribute("expert_weight_bits", 4)
            return packed.size * 8 // bits, f"int{bits}"
    return None


def _unpacked_standard(node: Node) -> tuple[int, str] | None:
    if node.op == "DequantizePacked" and (code := re.search(r"(fp|q)(\d)", node.attribute("format", ""))):
        return prod(node.attribute("shape")), "float4_e2m1fn" if code[1] == "fp" else f"int{code[2]}"
    if node.op == "Unpack":  # codes that only pad a row's last word are included
        packed, group = node.inputs[0], node.attribute("group_size", 1)
        bits = node.attribute("bits") or (node.attribute("radix") ** group - 1).bit_length()
        groups = packed.size * dtypes.bits(packed.dtype) // bits
        return groups * group, f"int{-(-bits // group)}"
    return None
