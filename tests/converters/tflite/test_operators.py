"""Each translator against LiteRT's kernel. No file stores its results' shapes, so these are inferred too."""

import struct

import numpy as np
import pytest

from converters.tflite.flatbuffer import (
    C,
    Op,
    W,
    X,
    assert_matches_litert,
    convert,
    options,
    run_onnx,
    sample,
    totals,
    write,
)

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


def ints(*shape):
    return X(*shape, dtype="int32")


def flags(*shape):
    return X(*shape, dtype="bool")


def row(op_type, inputs, table=None, out="float32", name=""):
    outputs = [X(dtype=dtype) for dtype in out.split()]
    return pytest.param(Op(op_type, inputs, outputs, table), id=f"{op_type} {name}".strip())


def window(kind, padding=SAME, strides=(1, 1), **more):
    return options(kind, padding=padding, strideH=strides[0], strideW=strides[1], **more)


def strided(name, begin, end, strides, **masks):
    inputs = [X(4, 5, 6), begin if hasattr(begin, "shape") else C(begin), C(end), C(strides)]
    return row("STRIDED_SLICE", inputs, options("StridedSlice", **masks), name=name)


UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOG_SOFTMAX LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND"
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM POW SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
IMAGE = (2, 7, 8, 4)
RESIZES = {"plain": {}, "corners": {"alignCorners": True}, "centres": {"halfPixelCenters": True}}

# fmt: off
ELEMENTWISE = [
    *(row(op, [X(3, 5)]) for op in f"{UNARY} RSQRT SIGN SIN SQRT SQUARE TANH ZEROS_LIKE".split()),
    *(row(op, [X(2, 3, 5), X(3, 1)]) for op in BINARY.split()),
    *(row(op, [ints(4, 5), ints(5)], out="bool") for op in COMPARISONS.split()),
    *(row(op, [flags(4, 5), flags(4, 5)], out="bool") for op in ("LOGICAL_AND", "LOGICAL_OR")),
    *(row(op, [C([7, -7, 7, -7]), C([2, 2, -2, -2])], out="int32", name="int") for op in ("FLOOR_DIV", "FLOOR_MOD")),
    *(row(f"STABLEHLO_{op}", [X(3, 5), X(3, 5)]) for op in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")),
    row("LOGICAL_NOT", [flags(9)], out="bool"),
    row("ADD", [X(4, 5), X(5)], options("Add", fusedActivationFunction=RELU_N1_TO_1), name="fused"),
    row("ADD_N", [X(4), X(4), X(4)]),
    row("ATAN2", [X(40), X(40)]),
    row("BITWISE_XOR", [ints(9), ints(9)], out="int32"),
    row("RIGHT_SHIFT", [C([-9, 9, 100]), ints(3)], out="int32"),
    row("PRELU", [X(*IMAGE), W(1, 1, 4)]),
    row("LEAKY_RELU", [X(9)], options("LeakyRelu", alpha=0.3)),
    *(row("GELU", [X(30)], options("Gelu", approximate=flag), name=str(flag)) for flag in (False, True)),
    row("SOFTMAX", [X(2, 3, 5)], options("Softmax", beta=0.5)),
    row("L2_NORMALIZATION", [X(3, 5)], options("L2Norm")),
    row("LOCAL_RESPONSE_NORMALIZATION", [X(*IMAGE)],
        options("LocalResponseNormalization", radius=1, bias=2.0, alpha=0.3, beta=0.6)),
    row("SELECT", [flags(5), X(5, 5), X(5, 5)], name="rows"),
    row("SELECT_V2", [flags(5), X(5, 5), X(5, 1)]),
    row("SELECT_V2", [flags(5), flags(5), flags(5)], out="bool", name="bool"),
    row("CAST", [X(9)], out="int32"),
    *(row("FAKE_QUANT", [X(30)], options("FakeQuant", min=-1.0, max=2.2, numBits=n), name=str(n)) for n in (4, 8)),
]

REDUCTIONS = [
    *(row(op, [X(2, 3, 4), C([-1, 0, 2])], options("Reducer", keepDims=op < "S"))
      for op in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")),
    *(row(op, [flags(9, 2), C(1)], options("Reducer"), "bool") for op in ("REDUCE_ANY", "REDUCE_ALL")),
    row("ARG_MAX", [X(3, 5), C(-1)], options("ArgMax", outputType=2), "int32"),
    row("ARG_MIN", [X(3, 5), C([0])], options("ArgMin", outputType=4), "int64"),
    row("CUMSUM", [X(3, 5), C(1)], options("Cumsum", exclusive=True, reverse=True)),
    row("TOPK_V2", [X(3, 9), C(4)], out="float32 int32"),
    row("UNIQUE", [ints(9)], options("Unique", idxOutType=2), "int32 int32"),
    row("WHERE", [flags(3, 4)], out="int64"),
    row("SEGMENT_SUM", [X(4, 3), C([0, 0, 1, 2])]),
    *(row(f"UNSORTED_SEGMENT_{op}", [X(4, 3), C([2, 0, 2, 1]), C(4)]) for op in ("SUM", "PROD", "MAX", "MIN")),
    row("UNSORTED_SEGMENT_SUM", [X(4, 3), C([2, -1, -3, 1]), C(3)], name="with dropped ids"),
]

MOVEMENT = [
    row("RESHAPE", [X(2, 3, 4), C([4, -1])]),
    row("RESHAPE", [X(2, 3, 4)], options("Reshape", newShape=[6, 4]), name="by options"),
    row("SQUEEZE", [X(1, 3, 1)], options("Squeeze", squeezeDims=[-1])),
    row("SQUEEZE", [X(1, 3, 1)], options("Squeeze"), name="all"),
    row("EXPAND_DIMS", [X(2, 3), C(-1)]),
    row("TRANSPOSE", [X(2, 3, 4), C([2, 0, 1])]),
    row("CONCATENATION", [X(2, 3), X(2, 1)], options("Concatenation", axis=-1)),
    row("PACK", [X(2, 3), X(2, 3)], options("Pack", axis=1, valuesCount=2)),
    row("UNPACK", [X(3, 2)], options("Unpack", axis=-1, num=2), "float32 float32"),
    row("SPLIT", [C(1), X(3, 4)], options("Split", numSplits=2), "float32 float32"),
    row("SPLIT_V", [X(3, 5), C([-1, 2]), C(-1)], options("SplitV", numSplits=2), "float32 float32"),
    row("PAD", [X(2, 3), C([[1, 0], [2, 3]])]),
    row("PADV2", [X(2, 3), C([[1, 0], [2, 3]]), C(7, "float32")]),
    *(row("MIRROR_PAD", [X(3, 4), C([[1, 0], [2, 3]])], options("MirrorPad", mode=m), name=str(m)) for m in (0, 1)),
    row("TILE", [X(2, 3), C([2, 3])]),
    row("BROADCAST_TO", [X(3, 1), C([2, 3, 4])]),
    row("BROADCAST_ARGS", [C([3, 1]), C([2, 1, 4])], out="int32"),
    row("SHAPE", [X(2, 3)], options("Shape", outType=2), "int32"),
    row("RANK", [X(2, 3)], out="int32"),
    row("FILL", [C([2, 3]), X()]),
    row("RANGE", [C(2), C(11), C(3)], out="int32"),
    row("DEPTH_TO_SPACE", [X(1, 2, 3, 8)], options("DepthToSpace", blockSize=2)),
    row("SPACE_TO_DEPTH", [X(1, 4, 6, 3)], options("SpaceToDepth", blockSize=2)),
    row("SPACE_TO_BATCH_ND", [X(*IMAGE), C([2, 3]), C([[1, 0], [1, 3]])]),
    row("SPACE_TO_BATCH_ND", [X(2, 7, 3), C([2]), C([[1, 2]])], name="1-D"),
    row("BATCH_TO_SPACE_ND", [X(12, 3, 4, 2), C([2, 3]), C([[1, 0], [1, 3]])]),
    row("SLICE", [X(4, 5), C([1, 2]), C([-1, 2])]),
    row("SLICE", [X(5, 6), ints(2), C([2, 3])], name="at a given place"),
    row("SLICE", [X(5, 6), ints(2), C([-1, 3])], name="from a given place"),
    strided("plain", [1, 0, -1], [3, 5, 0], [1, 2, -2]),
    strided("masks", [1, 2, 2], [3, 3, 3], [1, -1, 1], beginMask=0b010, endMask=0b011),
    strided("shrink", [-1, 1, 2], [0, 4, 3], [1, 1, 1], shrinkAxisMask=0b101),
    strided("ellipsis", [0, 0, 2], [0, 0, 5], [1, 1, 1], ellipsisMask=0b001, newAxisMask=0b010),
    strided("offset", ints(3), [2, 2, 2], [1, 1, 1], offset=True),
    row("REVERSE_V2", [X(3, 4), C([1])]),
    row("REVERSE_SEQUENCE", [X(4, 2, 3), C([2, 4, 1])], options("ReverseSequence", seqDim=0, batchDim=2)),
    row("GATHER", [X(4, 5), ints(2, 3)], options("Gather", axis=-1)),
    row("GATHER", [X(2, 4, 5, 3), ints(2, 6, 2)], options("Gather", axis=2, batchDims=1), name="batched"),
    row("GATHER_ND", [X(3, 4, 5), ints(6, 2)]),
    row("EMBEDDING_LOOKUP", [ints(5), W(3, 4)]),
    row("ONE_HOT", [ints(2, 3), C(4), C(5, "float32"), C(-1, "float32")], options("OneHot", axis=1)),
    row("SCATTER_ND", [ints(6, 1), X(6, 2), C([3, 2])]),
    row("SPARSE_TO_DENSE", [C([[0, 1], [2, 0]]), C([3, 2]), X(2), C(9, "float32")], options("SparseToDense")),
    row("DYNAMIC_UPDATE_SLICE", [X(2, 5, 4), X(2, 2, 3), ints(3)]),
    row("MATRIX_DIAG", [X(2, 3)]),
    *(row("MATRIX_SET_DIAG", [X(2, *shape), X(2, 3)], name=str(shape)) for shape in ((3, 4), (4, 3))),
]

IMAGES = [
    *(row(op, [X(*IMAGE)], window("Pool2D", padding, (2, 1), filterHeight=3, filterWidth=2), name=str(padding))
      for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D") for padding in (SAME, VALID)),
    *(row(f"RESIZE_{op}", [X(*IMAGE), C([16, 5])], options(kind, **mode), name=name)
      for op, kind in (("BILINEAR", "ResizeBilinear"), ("NEAREST_NEIGHBOR", "ResizeNearestNeighbor"))
      for name, mode in RESIZES.items()),
    row("NON_MAX_SUPPRESSION_V4", [X(1, 4), C([0.9], "float32"), C(1), C(0.5, "float32"), C(0.1, "float32")],
        out="int32 int32"),
    row("NON_MAX_SUPPRESSION_V5",
        [C([[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]], "float32"), C([0.5, 0.9, 0.7], "float32"), C(3),
         *(C(value, "float32") for value in (0.5, 0.1, 0))], out="int32 float32 int32"),
]

CUBE = {"strideD": 2, "strideH": 1, "strideW": 1}
CONTRACTIONS = [
    (row("CONV_2D", [X(*IMAGE), W(6, 3, 2, 4), W(6)], window("Conv2D", SAME, (2, 3), fusedActivationFunction=RELU6)),
     2 * 4 * 3 * 6 * (3 * 2 * 4)),
    (row("CONV_2D", [X(*IMAGE), W(6, 3, 3, 4), W(6)], window("Conv2D", VALID, dilationHFactor=2), name="dilated"),
     2 * 3 * 6 * 6 * (3 * 3 * 4)),
    (row("CONV_2D", [X(*IMAGE), W(6, 3, 3, 2), W(6)], window("Conv2D"), name="grouped"), 2 * 7 * 8 * 6 * (3 * 3 * 2)),
    (row("DEPTHWISE_CONV_2D", [X(*IMAGE), W(1, 3, 3, 8), W(8)],
         window("DepthwiseConv2D", depthMultiplier=2, dilationWFactor=2)), 2 * 7 * 8 * 8 * (3 * 3)),
    (row("CONV_3D", [X(1, 5, 4, 4, 2), W(3, 2, 1, 2, 3), W(3)], options("Conv3D", **CUBE)), 3 * 4 * 4 * 3 * (6 * 2)),
    (row("CONV_3D_TRANSPOSE", [C([1, 6, 4, 4, 3]), W(3, 2, 1, 3, 2), X(1, 3, 4, 4, 2), W(3)],
         options("Conv3D", **CUBE)), 3 * 4 * 4 * 2 * (6 * 3)),
    (row("TRANSPOSE_CONV", [C([2, 13, 16, 5]), W(5, 3, 4, 4), X(*IMAGE), W(5)], window("TransposeConv", SAME, (2, 2))),
     2 * 7 * 8 * 4 * (3 * 4 * 5)),
    (row("TRANSPOSE_CONV", [C([2, 16, 24, 5]), W(5, 3, 2, 4), X(*IMAGE)], window("TransposeConv", VALID, (2, 3)),
         name="with a remainder"), 2 * 7 * 8 * 4 * (3 * 2 * 5)),
    (row("FULLY_CONNECTED", [X(2, 3, 4), W(5, 12), W(5)], options("FullyConnected", fusedActivationFunction=RELU)),
     2 * 5 * 12),
    (row("FULLY_CONNECTED", [X(2, 3, 4), W(5, 4), None], options("FullyConnected", keepNumDims=True), name="rank 3"),
     2 * 3 * 5 * 4),
    (row("BATCH_MATMUL", [X(2, 1, 4, 3), X(6, 5, 4)], options("BatchMatMul", adjX=True, adjY=True)), 2 * 6 * 3 * 5 * 4),
]
# fmt: on


@pytest.mark.parametrize("op", ELEMENTWISE + REDUCTIONS + MOVEMENT + IMAGES)
def test_operator(op, tmp_path):
    assert_matches_litert(convert(write(tmp_path, [op])))


@pytest.mark.parametrize("op, macs", [pytest.param(*case.values, macs, id=case.id) for case, macs in CONTRACTIONS])
def test_contraction(op, macs, tmp_path):
    conversion = convert(write(tmp_path, [op]))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == macs


def test_mediapipe_transposed_convolution(tmp_path):
    inputs = [X(1, 5, 6, 4), W(3, 2, 2, 4), W(3)]
    op = Op("Convolution2DTransposeBias", inputs, [X(1, 10, 12, 3)], struct.pack("<3i", 1, 2, 2))
    path = write(tmp_path, [op])
    assert_matches_litert(convert(path))
    assert totals(convert(path, (1, 7, 6, 4))).macs == 7 * 6 * 4 * (2 * 2 * 3)


@pytest.mark.parametrize("last", ["COMPLEX_ABS", "REAL", "IMAG"])
@pytest.mark.parametrize("lengths", [(1, 16), (4, 8)])
def test_complex_numbers_flow_from_a_fourier_transform(last, lengths, tmp_path):
    spectrum, flat, squared = (X(dtype="complex64") for _ in range(3))
    ops = [
        Op("RFFT2D", [X(2, 3, 12), C(lengths)], [spectrum]),
        Op("RESHAPE", [spectrum, C([2, -1])], [flat]),
        Op("MUL", [flat, flat], [squared], options("Mul")),
        Op(last, [squared], [X()]),
    ]
    assert_matches_litert(convert(write(tmp_path, ops)))


@pytest.mark.parametrize(("factor", "flops"), [("cast", 2), (3 + 0j, 2), (3 + 2j, 6)])
def test_a_complex_product_is_cheaper_with_a_real_factor(factor, flops, tmp_path):
    spectrum, product, cast = (X(dtype="complex64") for _ in range(3))
    ops = [
        Op("RFFT2D", [X(1, 16), C([1, 16])], [spectrum]),
        Op("CAST", [X(1, 9)], [cast]),
        Op("MUL", [spectrum, cast if factor == "cast" else C([factor], "complex64")], [product], options("Mul")),
        Op("IMAG", [product], [X()]),
    ]
    conversion = convert(write(tmp_path, ops))
    assert_matches_litert(conversion)
    assert totals(conversion).flops == 5 * 16 * 4 // 2 + 9 * flops


def test_a_shape_that_a_whole_op_computes(tmp_path):
    shape = X(dtype="int32")
    ops = [Op("FLOOR_DIV", [C([7, 9]), C([2])], [shape]), Op("RESHAPE", [X(12), shape], [X()])]
    assert_matches_litert(convert(write(tmp_path, ops)))


def test_dot_general(tmp_path):
    axes = {"lhsBatchingDimensions": [1], "rhsBatchingDimensions": [0]}
    table = options("StablehloDotGeneral", **axes, lhsContractingDimensions=[0], rhsContractingDimensions=[2])
    op = Op("STABLEHLO_DOT_GENERAL", [X(4, 2, 3, name="a"), X(2, 5, 4, name="b")], [X(name="y")], table)
    conversion = convert(write(tmp_path, [op]))
    feeds = sample(conversion)
    wanted = feeds["a"].transpose(1, 2, 0) @ feeds["b"].transpose(0, 2, 1)  # LiteRT has no kernel for it
    np.testing.assert_allclose(run_onnx(conversion, feeds, ["y"])[0], wanted, atol=1e-4)


def test_random_numbers_are_counted_but_not_compared(tmp_path):
    noise = X()
    ops = [
        Op("RANDOM_UNIFORM", [C([2, 3])], [noise], options("Random")),
        Op("FULLY_CONNECTED", [noise, X(5, 3), None], [X()], options("FullyConnected")),
    ]
    conversion = convert(write(tmp_path, ops))
    assert totals(conversion).macs == 2 * 5 * 3
    assert conversion.original is None and "random" in conversion.why_no_original
