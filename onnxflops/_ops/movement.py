"""Ops that compute nothing, and those that compute only where the data that they move collides."""

from __future__ import annotations

from onnxflops._ir.cost import Cost, free
from onnxflops._ir.graph import Node
from onnxflops._ops.registry import declare_free, rule
from onnxflops._ops.work import ARITHMETIC, COMPARISON

MOVES_DATA = "moves data"
CHANGES_TYPE = "changes the data type"
FROM_SIZES = "follows from constants and sizes"
HANDLES_TEXT = "handles text or file formats"

declare_free(
    *("CenterCropPad", "Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather"),
    *("GatherElements", "GatherND", "Identity", "MaxUnpool", "MemcpyFromHost", "MemcpyToHost", "OneHot", "Pad"),
    *("Reshape", "ReverseSequence", "Scatter", "Slice", "SpaceToDepth", "Split", "Squeeze", "TensorScatter", "Tile"),
    *("Transpose", "Trilu", "Unsqueeze", "Where"),
    *("ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert"),
    *("SplitToSequence", "Optional", "OptionalGetElement"),
    reason=MOVES_DATA,
)
declare_free(
    *("BitCast", "Cast", "CastLike", "DequantizeLinear", "DequantizePacked", "DynamicQuantizeLinear", "Pack"),
    *("QuantizeLinear", "Unpack"),
    reason=CHANGES_TYPE,
)
declare_free(
    *("Constant", "ConstantOfShape", "EyeLike", "OptionalHasElement", "Range", "SequenceLength", "Shape", "Size"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"),
    reason=FROM_SIZES,
)
declare_free("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", reason="draws random numbers")
declare_free(
    *("ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"),
    reason=HANDLES_TEXT,
)
declare_free("If", "Loop", "Scan", "SequenceMap", reason="the body is counted in its place")


@rule("ScatterElements", "ScatterND", family="reduction")
def scatter(node: Node) -> Cost:
    """1 per update if it has a reduction, and otherwise free."""
    reduction = node.attribute("reduction", "none")
    if reduction == "none":
        return free(MOVES_DATA)
    return (COMPARISON if reduction in ("max", "min") else ARITHMETIC).on(updates=node.inputs[2].size)


@rule("Col2Im", family="reduction")
def col2im(node: Node) -> Cost:
    """I − O additions, for the blocks that overlap."""
    return ARITHMETIC.on(overlaps=max(node.inputs[0].size - node.outputs[0].size, 0))
