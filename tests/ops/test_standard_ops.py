"""The cost of ai.onnx ops. A row is the node, its MACs and its other operations."""

import numpy as np

from graphs import ints, scalar
from ops.one_node import Fed, Op, assert_cost, cases, fed, floats

X = (2, 3, 4)
IMAGE = (1, 4, 6, 6)
ONE, ZERO = scalar(1), np.uint8(0)

CONTRACTIONS = {
    "determinant": (Op("Det", (5, 3, 3)), 5 * (2 * 2 + 1), 5 * (2 + 1 + 2)),
    "conv with a constant bias": (Op("Conv", IMAGE, floats(8, 2, 3, 3), floats(8), group=2), 8 * 4 * 4 * 9 * 2, 0),
    "conv with a computed bias": (Op("Conv", IMAGE, floats(8, 4, 1, 1), (8,)), 8 * 36 * 4, 8 * 36),
    "integer conv": (
        Op("ConvInteger", fed("uint8", *IMAGE), np.ones((8, 4, 1, 1), "uint8"), fed("uint8")),
        8 * 36 * 4,
        0,
    ),
    "quantized conv": (
        Op("QLinearConv", fed("uint8", *IMAGE), ONE, ZERO, np.ones((8, 4, 3, 3), "uint8"), ONE, ZERO, ONE, ZERO),
        8 * 16 * 9 * 4,
        0,
    ),
    "deformable conv with a mask": (
        Op("DeformConv", IMAGE, floats(8, 4, 3, 3), (1, 18, 4, 4), None, (1, 9, 4, 4)),
        8 * 16 * 9 * 4,
        4 * 16 * 9 * (7 + 1),
    ),
    "causal conv": (Op("CausalConvWithState", X, floats(3, 1, 2), outputs=2, activation="silu"), 24 * 2, 24 * 2),
    "matmul over a length of one": (Op("MatMul", (3, 1), (1, 5)), 3 * 5, 0),
    "quantized matmul": (
        Op("QLinearMatMul", fed("uint8", 3, 4), ONE, ZERO, np.ones((4, 5), "uint8"), ONE, ZERO, ONE, ZERO),
        3 * 5 * 4,
        0,
    ),
    "gemm with scales and a bias": (Op("Gemm", (4, 3), (4, 5), floats(5), transA=1, alpha=2.0, beta=3.0), 60, 0),
    "gemm with a full constant": (Op("Gemm", (3, 4), (4, 5), floats(3, 5)), 3 * 5 * 4, 3 * 5),
    "gemm with a scaled input": (Op("Gemm", (3, 4), (4, 5), (5,), beta=2.0), 3 * 5 * 4, 3 * 5 + 5),
    "gemm that ignores C": (Op("Gemm", (3, 4), (4, 5), (3, 5), beta=0.0), 3 * 5 * 4, 0),
    "gemm of rank three": (Op("Gemm", X, (3, 5), transA=1), 2 * 4 * 5 * 3, 0),
    "grouped matmul": (Op("GroupedMatMul", (3, 4), floats(8, 4, 5), fed("int64", 3, 2), floats(8, 5)), 3 * 2 * 20, 0),
    "einsum transpose": (Op("Einsum", X, equation="abc->cab"), 0, 0),
    "einsum diagonal": (Op("Einsum", (5, 5), equation="ii->i"), 0, 0),
    "einsum trace": (Op("Einsum", (5, 5), equation="ii"), 0, 5 - 1),
    "einsum sum": (Op("Einsum", X, equation="...c->..."), 0, 24 - 6),
    "einsum outer product": (Op("Einsum", (3,), (5,), equation="i,j"), 0, 3 * 5),
    "einsum with an ellipsis": (Op("Einsum", (7, 1, 3, 4), (1, 2, 4, 5), equation="...ij, ...jk"), 7 * 2 * 60, 0),
    "einsum chain": (Op("Einsum", (2, 3), (3, 5), (5, 7), equation="ab,bc,cd->ad"), 2 * 5 * 3 + 2 * 7 * 5, 0),
}

SEQUENCES = {
    "rnn": (Op("RNN", (5, 2, 3), floats(1, 4, 3), floats(1, 4, 4), hidden_size=4), 10 * 4 * 7, 10 * 4 * 2),
    "gru": (Op("GRU", (5, 2, 3), floats(1, 12, 3), floats(1, 12, 4), hidden_size=4), 10 * 12 * 7, 10 * 4 * (8 + 3)),
    "bidirectional lstm": (
        Op("LSTM", (5, 2, 3), floats(2, 16, 3), floats(2, 16, 4), floats(2, 32), hidden_size=4,
           direction="bidirectional"),
        2 * 10 * 16 * 7,
        2 * 10 * 4 * (8 + 5),
    ),
    "lstm with peepholes, a clip and hard gates": (
        Op("LSTM", (5, 2, 3), floats(1, 16, 3), floats(1, 16, 4), *[None] * 4, floats(1, 12), hidden_size=4, clip=3.0,
           activations=["HardSigmoid", "Tanh", "Tanh"]),
        10 * 16 * 7,
        10 * 4 * (8 + 6 + 4 * 2 + 3 * 4 + 2),
    ),
    "causal attention": (Op("Attention", *[(2, 4, 5, 8)] * 3, is_causal=1), 200 * (8 + 8), 200 * 5),
    "constant mask": (Op("Attention", *[(2, 4, 5, 8)] * 3, np.tri(5, dtype=bool)), 200 * (8 + 8), 200 * 5),
    "grouped attention with packed heads": (
        Op("Attention", (2, 5, 32), (2, 7, 16), (2, 7, 6), q_num_heads=4, kv_num_heads=2, softcap=9.0),
        2 * 4 * 5 * 7 * (8 + 3),
        2 * 4 * 5 * 7 * (5 + 2),
    ),
    "attention with a mask and a cache": (
        Op("Attention", *[(1, 4, 1, 8)] * 3, (1, 10), *[(1, 4, 9, 8)] * 2, outputs=3),
        4 * 10 * (8 + 8),
        4 * 10 * (5 + 1),
    ),
    "linear attention": (
        Op("LinearAttention", (1, 5, 16), (1, 5, 8), (1, 5, 6), outputs=2, q_num_heads=4, kv_num_heads=2,
           update_rule="linear"),
        5 * (2 + 4) * 4 * 3,
        0,
    ),
    "gated delta attention": (
        Op("LinearAttention", (1, 5, 8), (1, 5, 8), (1, 5, 6), None, (1, 5, 2), (1, 5, 2), outputs=2, q_num_heads=2,
           kv_num_heads=2),
        5 * 2 * 3 * 4 * 3,
        5 * 2 * (1 + 4 * 3 + 2 * 3),
    ),
    "partial rotation": (
        Op("RotaryEmbedding", (1, 5, 16), *[(1, 5, 2)] * 2, num_heads=2, rotary_embedding_dim=4), 0, 5 * 2 * 4 * 3
    ),
}  # fmt: skip

OTHERS = {
    "broadcast add": (Op("Add", (3, 1), (5,)), 15),
    "sum of three": (Op("Sum", X, X, X), 24 * 2),
    "mean of three": (Op("Mean", X, X, X), 24 * 3),
    "max of three": (Op("Max", X, X, X), 24 * 2),
    "cube": (Op("Pow", X, scalar(3)), 24 * 2),
    "inverse square": (Op("Pow", X, scalar(-2)), 24 * 2),
    "first power": (Op("Pow", X, scalar(1)), 0),
    "fractional power": (Op("Pow", X, scalar(2.5)), 24),
    "relu6": (Op("Clip", X, scalar(0), scalar(6)), 24 * 2),
    "upper bound": (Op("Clip", X, None, scalar(6)), 24),
    "infinite bound": (Op("Clip", X, scalar(0), scalar(np.inf)), 24),
    "bound as an attribute": (Op("Clip", X, version=6, min=0.0), 24),
    "silu": (Op("Swish", X), 24 * 2),
    "swish": (Op("Swish", X, alpha=1.702), 24 * 3),
    "swiglu": (Op("SwiGLU", X, X), 24 * 3),
    "tanh gelu": (Op("Gelu", X, approximate="tanh"), 24 * 5),
    "hard swish": (Op("HardSwish", X), 24 * 5),
    "softmax": (Op("Softmax", X), 24 * 5),
    "dropout": (Op("Dropout", X, scalar(0.5)), 0),
    "dropout in training": (Op("Dropout", X, scalar(0.5), np.array(True)), 24 * 2),
    "where": (Op("Where", fed(bool, *X), X, X), 0),
    "batch norm": (Op("BatchNormalization", X, *[floats(3)] * 4), 24 * 2),
    "batch norm in training": (Op("BatchNormalization", X, *[floats(3)] * 4, outputs=3, training_mode=1), 24 * 7),
    "layer norm": (Op("LayerNormalization", X, floats(4)), 24 * 7),
    "instance norm": (Op("InstanceNormalization", X, floats(3), floats(3)), 24 * 7),
    "rms norm": (Op("RMSNormalization", X, floats(4)), 24 * 4),
    "l2 norm": (Op("LpNormalization", X), 24 * 3),
    "local response norm": (Op("LRN", IMAGE, size=3), 144 * (1 + 2 + 2 + 1 + 1)),
    "sum": (Op("ReduceSum", X, ints(2)), 24 - 6),
    "sum of nothing": (Op("ReduceSum", (2, 0), ints(1)), 0),
    "mean": (Op("ReduceMean", X, ints(2)), 24),
    "mean over no axis": (Op("ReduceMean", X, noop_with_empty_axes=1), 0),
    "argmax": (Op("ArgMax", X, axis=1), 24 - 8),
    "euclidean length": (Op("ReduceL2", X, ints(2)), 24 + (24 - 6) + 6),
    "running sum": (Op("CumSum", X, np.int64(-1)), 6 * 3),
    "exclusive running sum": (Op("CumSum", X, np.int64(-1), exclusive=1), 6 * 2),
    "running log-sum-exp": (Op("LogCumSumExp", X, axis=2), 24 + 6 * 3 + 24),
    "hardmax": (Op("Hardmax", X, axis=1), 8 * 2),
    "hardmax that flattens": (Op("Hardmax", X, version=11, axis=1), 2 * 11),
    "top 3": (Op("TopK", X, ints(3), outputs=2), 6 * 3 * 2),
    "global max pool": (Op("GlobalMaxPool", IMAGE), 4 * 35),
    "global average pool": (Op("GlobalAveragePool", IMAGE), 4 * 36),
    "l2 pool": (Op("LpPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2]), 4 * 9 * (4 + 3 + 1)),
    "roi pool": (Op("MaxRoiPool", IMAGE, scalar([[0, 0, 0, 3, 5]]), pooled_shape=[2, 2]), 4 * 4 * (2 * 3 - 1)),
    "roi align": (Op("RoiAlign", IMAGE, (3, 4), ints(0, 0, 0), sampling_ratio=2), 3 * 4 * 2 * 2 * (7 + 1)),
    "adaptive roi align": (
        Op("RoiAlign", IMAGE, scalar([[0, 0, 3, 5]]), ints(0), output_height=1, output_width=2, mode="max"),
        4 * 2 * (2 * 5 * 7 + 2 * 5 - 1),
    ),
    "nearest resize": (Op("Resize", IMAGE, None, scalar([1, 1, 2, 2])), 0),
    "bilinear resize": (Op("Resize", IMAGE, None, scalar([1, 1, 2, 2]), mode="linear"), 576 * (4 + 3)),
    "cubic resize of one axis": (Op("Resize", IMAGE, None, scalar([1, 1, 1, 2]), mode="cubic"), 288 * (4 + 3)),
    "antialiased resize": (Op("Resize", IMAGE, None, scalar([1, 1, 0.5, 0.5]), mode="linear", antialias=1), 36 * 31),
    "grid sample": (Op("GridSample", IMAGE, (1, 2, 3, 2)), 4 * 6 * (4 + 3)),
    "scatter": (Op("ScatterND", X, ints(1)[None], (1, 3, 4)), 0),
    "scatter that adds": (Op("ScatterND", X, ints(1)[None], (1, 3, 4), reduction="add"), 12),
    "overlapping blocks": (Op("Col2Im", (1, 4, 4), ints(3, 3), ints(2, 2)), 16 - 9),
    "complex fft": (Op("DFT", (3, 16, 2)), 3 * 5 * 16 * 4),
    "padded real fft": (Op("DFT", (3, 10, 1), np.int64(16), onesided=1), 3 * 5 * 16 * 4 // 2),
    "inverse real fft": (Op("DFT", (3, 9, 2), inverse=1, onesided=1), 3 * 5 * 16 * 4 // 2),
    "fft along the old default axis": (Op("DFT", (1, 8, 3, 2), version=17), 3 * 5 * 8 * 3),
    "stft": (Op("STFT", (2, 32, 1), np.int64(8), floats(16)), 2 * 3 * (16 + 5 * 16 * 4 // 2)),
    "cross entropy": (Op("SoftmaxCrossEntropyLoss", (3, 10), fed("int64", 3)), 30 * 5 + 3 + 3),
}


@cases("op, macs, others", CONTRACTIONS | SEQUENCES)
def test_contraction(op, macs, others):
    assert_cost(op, macs, others)


@cases("op, others", OTHERS)
def test_op_without_macs(op, others):
    assert_cost(op, 0, others)


@cases(
    "op, kinds",
    {
        "square": (Op("Pow", X, scalar(2)), (24, 0, 0)),
        "power that is an input": (Op("Pow", X, Fed(scalar(2), known=True)), (0, 0, 24)),
        "relu": (Op("Relu", X), (0, 24, 0)),
        "sigmoid": (Op("Sigmoid", X), (0, 0, 24)),
        "softmax": (Op("Softmax", X), (24 * 3, 24, 24)),
    },
)
def test_kinds_of_work(op, kinds):
    (node,) = op.count().nodes
    assert (node.arithmetic, node.comparisons, node.transcendentals) == kinds


def test_suppression_costs_what_it_selects():
    two_distinct = scalar([[[0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]]])
    op = Op("NonMaxSuppression", Fed(two_distinct, known=True), (1, 1, 4), ints(9), scalar([0.5]), version=11)
    assert_cost(op, 0, 4 * 2 + 2 * 3 * 13, certainty="measured")


def test_an_unknown_activation_is_named():
    report = Op("RNN", (5, 2, 3), floats(1, 4, 3), floats(1, 4, 4), hidden_size=4, activations=["Mystery"]).count()
    assert report.certainty == "lower_bound"
    assert "Mystery" in report.uncounted[0].reason
