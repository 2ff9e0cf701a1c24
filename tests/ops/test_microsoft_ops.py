"""The cost of onnxruntime's own ops, and their shapes against a real run. A row is the node, its MACs and the rest."""

import numpy as np
import pytest

from graphs import scalar
from onnxflops import ModelError
from ops.one_node import Fed, Op, assert_cost, assert_outputs_as_run, cases, fed, floats


def ms(op, *inputs, **attributes):
    return Op(f"com.microsoft::{op}", *inputs, **attributes)


def codes(*shape, dtype="uint8"):
    return np.ones(shape, dtype)


def length(value, *shape):
    return Fed(np.full(shape, value, "int32"), known=True)


X, IMAGE, LAST = (2, 3, 8), (1, 4, 6, 6), (1, 6, 6, 4)
Q = (scalar(1), np.uint8(0))  # a scale and a zero point
QX = fed("uint8", *X)
W = floats(8)
ROTARY = (floats(32, 8), floats(32, 8))


def grouped(tokens, past, total, *more, **attributes):
    """4 query heads over 2 key heads, each 16 wide."""
    cache = [(1, 2, past, 16)] * 2
    inputs = [(1, tokens, 64), (1, tokens, 32), (1, tokens, 32), *cache, length(total.array - 1, 1), total, *more]
    return ms("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


ATTENTION = {
    "projected, with a mask and narrow values": (
        ms("Attention", X, floats(8, 20), floats(20), fed("int32", 2, 3), num_heads=2, qkv_hidden_sizes=[8, 8, 4]),
        6 * 8 * 20 + 36 * (4 + 2), 36 * (5 + 1),
    ),
    "projected, with a cache": (
        ms("Attention", X, floats(8, 24), floats(24), None, (2, 2, 2, 7, 4), outputs=2, num_heads=2, unidirectional=1),
        6 * 8 * 24 + 2 * 2 * 3 * 10 * 8, 2 * 2 * 3 * 10 * 5,
    ),
    "quantized": (
        ms("QAttention", QX, codes(8, 24), floats(24), Q[0], Q[0], None, None, None, (2, 2, 2, 7, 4), outputs=2,
           num_heads=2),
        6 * 8 * 24 + 120 * 8, 120 * 5,
    ),
    "cross, with two masks": (
        ms("MultiHeadAttention", X, (2, 5, 8), (2, 5, 4), floats(20), fed("int32", 2, 5), (1, 2, 3, 5), num_heads=2),
        60 * (4 + 2), 60 * (5 + 2),
    ),
    "cross, with split heads": (ms("MultiHeadAttention", X, *[(2, 2, 5, 4)] * 2, num_heads=2), 60 * 8, 60 * 5),
    "self, with a cache": (
        ms("MultiHeadAttention", X, X, X, None, None, None, *[(2, 2, 7, 4)] * 2, outputs=3, num_heads=2),
        120 * 8, 120 * 5,
    ),
    "grouped prefill": (grouped(5, 0, length(5)), 4 * 25 * 32, 4 * 25 * 5),
    "grouped step": (grouped(1, 9, length(10)), 4 * 10 * 32, 4 * 10 * 5),
    "grouped step of unknown length": (grouped(1, 9, Fed(np.array(10, "int32"))), 4 * 10 * 32, 4 * 10 * 5),
    "grouped step in a shared buffer": (grouped(1, 30, length(10)), 4 * 10 * 32, 4 * 10 * 5),
    "grouped, with rotation": (grouped(5, 0, length(5), *ROTARY, do_rotary=1), 100 * 32, 100 * 5 + 5 * (64 + 32) * 3),
    "grouped and packed": (
        ms("GroupQueryAttention", (1, 5, 128), *[None] * 4, length(4, 1), length(5), outputs=3, num_heads=4,
           kv_num_heads=2),
        100 * 32, 100 * 5,
    ),
    "linear": (
        ms("LinearAttention", (1, 5, 16), (1, 5, 8), (1, 5, 6), outputs=2, q_num_heads=4, kv_num_heads=2,
           update_rule="linear"),
        5 * (2 + 4) * 4 * 3, 0,
    ),
    "rotation": (ms("RotaryEmbedding", (1, 5, 32), fed("int64", 1, 5), *ROTARY), 0, 5 * 32 * 3),
    "partial rotation": (
        ms("RotaryEmbedding", (1, 5, 64), fed("int64", 1, 5), *ROTARY, num_heads=2, rotary_embedding_dim=16),
        0, 5 * 2 * 16 * 3,
    ),
}  # fmt: skip

FOUR_BIT = ms("MatMulNBits", (3, 40), codes(5, 3, 8), floats(5, 3), K=40, N=5, bits=4, block_size=16)
EXPERT_ROUTING = 4 * 5 + 3 * 2  # a softmax over 4 experts, and the top 2 of them
CONTRACTIONS = {
    "4-bit matmul": (FOUR_BIT, 3 * 5 * 40, 0),
    "bnb matmul": (ms("MatMulBnb4", (3, 32), codes(80), floats(10), K=32, N=5, block_size=16, quant_type=1), 480, 0),
    "transposed matmul": (ms("FusedMatMul", (2, 4, 3), (5, 4), transA=1, transB=1, alpha=0.5), 2 * 3 * 5 * 4, 0),
    "matmul with the batch second": (ms("FusedMatMul", (4, 2, 3), (2, 4, 5), transBatchA=1, transA=1), 120, 0),
    "gemm and relu": (ms("FusedGemm", (3, 4), floats(5, 4), floats(5), transB=1, activation="Relu"), 60, 15),
    "dynamic matmul": (ms("DynamicQuantizeMatMul", X, codes(8, 5), *Q, floats(5)), 6 * 5 * 8, 0),
    "integer matmul": (ms("MatMulIntegerToFloat", QX, codes(8, 5), (1,), Q[0]), 6 * 5 * 8, 0),
    "16-bit matmul": (ms("MatMulInteger16", fed("int16", *X), codes(8, 5, dtype="int16")), 6 * 5 * 8, 0),
    "quantized gemm": (ms("QGemm", fed("uint8", 4, 3), *Q, codes(4, 5), *Q, None, *Q, transA=1), 3 * 5 * 4, 0),
    "quantized gemm to floats": (ms("QGemm", fed("uint8", 3, 4), *Q, codes(4, 5), *Q), 3 * 5 * 4, 0),
    "conv, residual and relu6": (
        ms("FusedConv", IMAGE, floats(8, 4, 3, 3), floats(8), (1, 8, 2, 2), strides=[2, 2], activation="Clip",
           activation_params=[0.0, 6.0]),
        32 * 9 * 4, 32 * (1 + 2),
    ),
    "quantized conv, channels last": (
        ms("QLinearConv", fed("uint8", *LAST), *Q, codes(8, 4, 3, 3), *Q, *Q, channels_last=1), 16 * 8 * 9 * 4, 0
    ),
    "causal conv": (ms("CausalConvWithState", X, floats(3, 1, 4), outputs=2, activation="silu"), 48 * 4, 48 * 2),
    "quantized lstm": (
        ms("DynamicQuantizeLSTM", X, codes(1, 8, 16), codes(1, 4, 16), *[None] * 5, *[floats(1), codes(1)] * 2,
           outputs=3, hidden_size=4),
        6 * 16 * (8 + 4), 6 * 4 * 13,
    ),
    "experts": (
        ms("MoE", X, (6, 4), floats(4, 32, 8), None, floats(4, 8, 16), k=2, activation_type="swiglu", swiglu_fusion=1),
        6 * 2 * (32 * 8 + 8 * 16), 6 * (2 * 16 * 3 + 8 * 3 + EXPERT_ROUTING),
    ),
    "4-bit experts": (
        ms("QMoE", X, (6, 4), codes(4, 32, 4), floats(4, 32), None, codes(4, 8, 8), floats(4, 8), k=2,
           activation_type="swiglu", swiglu_fusion=1, swiglu_limit=7.0, activation_alpha=1.702, activation_beta=1.0),
        6 * 2 * (32 * 8 + 8 * 16), 6 * (2 * 16 * (3 + 3 + 1 + 1) + 8 * 3 + EXPERT_ROUTING),
    ),
    "distances": (ms("CDist", (3, 4), (5, 4), metric="euclidean"), 15 * 4, 15 * (4 + 1)),
}  # fmt: skip

PACKED_TABLE = ms("GatherBlockQuantized", codes(10, 16), fed("int64", 2, 3), floats(10, 2), block_size=16, bits=4)
POINTWISE = {
    "gelu": (ms("Gelu", X), 0, 48 * 5),
    "gelu with a constant bias": (ms("BiasGelu", X, W), 0, 48 * 5),
    "gelu with a computed bias": (ms("FastGelu", X, (8,)), 0, 48 * 6),
    "quick gelu": (ms("QuickGelu", X), 0, 48 * 3),
    "silu": (ms("QuickGelu", X, alpha=1.0), 0, 48 * 2),
    "skip layer norm": (ms("SkipLayerNormalization", X, X, W, W, W, outputs=4), 0, 48 * (1 + 7)),
    "skip rms norm": (ms("SkipSimplifiedLayerNormalization", X, (3, 8), W), 0, 48 * (1 + 4)),
    "rms norm": (Op("SimplifiedLayerNormalization", X, W, outputs=2, version=14), 0, 48 * 4),
    "early layer norm": (Op("LayerNormalization", X, W, outputs=3, version=12), 0, 48 * 7),
    "embedding": (
        ms("EmbedLayerNormalization", *[fed("int32", 2, 3)] * 2, *[floats(9, 8)] * 3, W, W, outputs=3), 0, 48 * (2 + 7)
    ),
    "packed embedding": (PACKED_TABLE, 0, 0),
    "quantize": (ms("QuantizeLinear", X, Q[0], np.int16(0)), 0, 0),
    "dequantize": (ms("DequantizeLinear", QX, *Q), 0, 0),
    "quantized add": (ms("QLinearAdd", fed("uint8", 8), *Q, QX, *Q, *Q), 0, 48),
    "quantized sigmoid": (ms("QLinearSigmoid", QX, *Q, *Q), 0, 48),
    "quantized softmax": (ms("QLinearSoftmax", QX, *Q, *Q, opset=13), 0, 48 * 5),
    "quantized concat": (ms("QLinearConcat", *Q, QX, *Q, QX, *Q, axis=-1), 0, 0),
    "quantized where": (ms("QLinearWhere", fed(bool, *X), QX, *Q, fed("uint8", 8), *Q, *Q), 0, 0),
    "quantized pool": (
        ms("QLinearAveragePool", fed("uint8", *IMAGE), *Q, *Q, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        0, 4 * 9 * 9,
    ),
    "quantized global pool": (ms("QLinearGlobalAveragePool", fed("uint8", *LAST), *Q, *Q, channels_last=1), 0, 144),
    "max pool, channels last": (ms("NhwcMaxPool", fed("uint8", *LAST), kernel_shape=[2, 2]), 0, 25 * 4 * 3),
    "grid sample": (ms("GridSample", IMAGE, (1, 2, 3, 2)), 0, 24 * 7),
    "crop and resize": (ms("CropAndResize", IMAGE, (3, 4), np.zeros(3, "int32"), np.int32([2, 5])), 0, 120 * 7),
    "expand dims": (ms("ExpandDims", X, np.int32(-2)), 0, 0),
    "gather": (ms("GatherND", X, fed("int64", 5, 2)), 0, 0),
}  # fmt: skip


@cases("op, macs, others", ATTENTION | CONTRACTIONS | POINTWISE)
def test_cost_and_outputs(op, macs, others):
    assert_outputs_as_run(op, assert_cost(op, macs, others))


BUFFER = [(2, 2, 30, 4)] * 2
STEP = [(2, 1, 8)] * 3
SHARED = {"num_heads": 2, "past_present_share_buffer": 1}
WITHOUT_A_RUN = {
    "packed heads": (ms("MultiHeadAttention", (2, 3, 2, 3, 4), num_heads=2), 36 * 8, 36 * 5, X),
    "packed keys and values": (ms("MultiHeadAttention", X, (2, 5, 2, 2, 4), num_heads=2), 60 * 8, 60 * 5, X),
    "decoder step": (
        ms("DecoderMaskedMultiHeadAttention", *STEP, None, None, *BUFFER, length(9, 1), **SHARED),
        40 * 8, 40 * 5, (2, 1, 8),
    ),
    "decoder step of unknown length": (
        ms("DecoderMaskedSelfAttention", STEP[0], floats(8, 24), floats(24), None, (2, *BUFFER[0]), None,
           fed("int32", 1), **SHARED),
        2 * 8 * 24 + 120 * 8, 120 * 5, (2, 1, 8),
    ),
    "conv, channels last": (ms("NhwcConv", LAST, floats(8, 3, 1, 2), group=2), 24 * 8 * 3 * 2, 0, (1, 4, 6, 8)),
    "matmul and gelu": (ms("GemmFastGelu", X, floats(8, 5), floats(5)), 30 * 8, 30 * 5, (2, 3, 5)),
    "fp4 matmul": (
        ms("MatMulBlockQuantizedFp4Weight", X, codes(5, 4), codes(5, 1), scalar(1)), 30 * 8, 0, (2, 3, 5)
    ),
    "gated gelu": (ms("BiasSplitGelu", X, W), 0, 24 * 6, (2, 3, 4)),
    "clamped swiglu": (ms("SwiGLU", X, limit=7.0), 0, 24 * (3 + 3), (2, 3, 4)),
    "residual": (ms("BiasAdd", X, W, X), 0, 48, X),
    "residual dropout": (ms("BiasDropout", X, W, X), 0, 48, X),
    "group norm": (ms("SkipGroupNorm", LAST, floats(4), floats(4), LAST, groups=2, activation=1), 0, 144 * 10, LAST),
    "gated norm": (ms("GatedRMSNorm", X, W, X), 0, 48 * (4 + 2 + 1), X),
    "quantized mean": (ms("QLinearReduceMean", QX, *Q, *Q, axes=[1], keepdims=0), 0, 48, (2, 8)),
}  # fmt: skip


@cases("op, macs, others, shape", WITHOUT_A_RUN)
def test_cost_and_shape_from_the_specification(op, macs, others, shape):
    assert tuple(assert_cost(op, macs, others).outputs[0].shape) == shape


@cases(
    "op, says",
    {
        "matmul depth": (ms("MatMulNBits", (3, 41), codes(5, 3, 8), floats(15), K=40, N=5), "cannot take"),
        "conv channels": (ms("FusedConv", IMAGE, floats(8, 3, 1, 1)), "3 input channels"),
        "attention width": (ms("Attention", X, floats(6, 18), floats(18), num_heads=2), "6 input features"),
        "total length": (grouped(1, 9, length(99)), "99 does not go with 9 cached and 1 new"),
        "positions": (
            ms("EmbedLayerNormalization", fed("int32", 1, 10), None, *[floats(9, 8)] * 2, None, W, W), "9 positions"
        ),
    },
)  # fmt: skip
def test_sizes_that_cannot_run_are_refused(op, says):
    with pytest.raises(ModelError, match=says):
        op.count()


@cases(
    "op, parameters",
    {
        "padded 4-bit blocks": (FOUR_BIT, 40 * 5),
        "bnb": (CONTRACTIONS["bnb matmul"][0], 32 * 5),
        "packed table": (PACKED_TABLE, 10 * 32),
        "packed experts": (CONTRACTIONS["4-bit experts"][0], 4 * (32 * 8 + 8 * 16)),
        "no scales or zero points": (CONTRACTIONS["quantized lstm"][0], 16 * (8 + 4)),
        "no rotary caches": (ATTENTION["grouped, with rotation"][0], 0),
    },
)
def test_parameters(op, parameters):
    assert op.count().totals.params == parameters
