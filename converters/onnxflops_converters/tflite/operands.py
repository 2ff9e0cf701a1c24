"""What TFLite's kernels ask of an operator, so that a translator need not doubt it."""

from __future__ import annotations

import re

from onnxflops_converters.tflite.scope import OpContext, require

_CALLERS = ("CALL_ONCE", "IF", "WHILE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE", "CALL")
_IMAGE, _VOLUME, _SOME = (4,), (5,), range(1, 65)
# By operator, the ranks that its first inputs may have; None for any.
_RANKS = {
    r"(DEPTHWISE_)?CONV_2D|FlexConv2D|FlexDepthwiseConv2dNative|Convolution2DTransposeBias": (_IMAGE, _IMAGE),
    r"CONV_3D|FlexConv3D": (_VOLUME, _VOLUME),
    r"TRANSPOSE_CONV|FlexConv2DBackpropInput": ((1,), _IMAGE, _IMAGE),
    r"CONV_3D_TRANSPOSE|FlexConv3DBackpropInputV2": ((1,), _VOLUME, _VOLUME),
    r"\w+_POOL_2D|RESIZE_\w+|Max(Unp|P)ooling\w*2D|DEPTH_TO_SPACE|SPACE_TO_DEPTH|LOCAL_RESPONSE_\w+": (_IMAGE,),
    r"FULLY_CONNECTED": (None, (2,)),
    r"SVDF": ((2,), (2,), (2,)),
    r"TFLite_Detection_PostProcess": ((3,), (3,), (2,)),
    r"SPACE_TO_BATCH_ND|BATCH_TO_SPACE_ND": (range(2, 65), (1,), (2,)),
    r"PAD|PADV2|MIRROR_PAD": (None, (2,)),
    r"RFFT2D|MATRIX_SET_DIAG|REVERSE_SEQUENCE": (range(2, 65),),
    r"MATRIX_DIAG": (_SOME,),
}


def check(op: OpContext) -> None:
    require(op.operator.outputs or op.type in (*_CALLERS, "ASSIGN_VARIABLE"), "it has no output")
    require(op.operator.operands or op.type in (*_CALLERS, "VAR_HANDLE"), "it has no input")
    if op.type in _CALLERS:  # else the default index, 0, would have the main subgraph call itself
        require(op.operator.called_subgraphs, "it names no subgraph")
    for index, allowed in enumerate(next((ranks for name, ranks in _RANKS.items() if re.fullmatch(name, op.type)), ())):
        if allowed and (dims := op.stored(index).dims) is not None:
            rank = len(dims) - op.tensor(index).is_complex
            require(rank in allowed, f"input {index} has rank {rank}")
