"""onnxruntime's ops for packed, paged, sparse and linear attention, and for fused projections; and backward costs."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxflops
from graphs import model
from ops.one_node import Fed, Op, assert_cost, assert_outputs_as_run, cases, fed, floats


def ms(op, *inputs, **attributes):
    return Op(f"com.microsoft::{op}", *inputs, **attributes)


def known(value):
    return Fed(np.array(value, "int32"), known=True)


def four_bit(columns):
    """A matrix of depth 32, and its scales."""
    return np.ones((columns, 1, 16), "uint8"), floats(columns, 1)


HEADS = {"num_heads": 4, "kv_num_heads": 2}
ROTARY = (floats(32, 8), floats(32, 8))
STATE = (1, 4, 3, 8)
DELTA = 5 * (2 * 4 + 4) * 8 * 3  # 5 tokens; a look-up, an update and a read-out for each of 4 states
DELTA_REST = 5 * 4 * (1 + 8 * 3 + 2 * 3)
RUN = {
    "delta net": (
        ms("GatedDeltaNet", *[(5, 2, 8)] * 2, (5, 4, 3), None, *[(5, 4)] * 2, STATE, outputs=3), DELTA, DELTA_REST
    ),
    "delta net, packed and with its gates": (
        ms("GatedDeltaNet", (1, 5, 44), None, None, None, *[(1, 5, 4)] * 2, STATE, floats(4), floats(4), outputs=2,
           gate_activation="softplus", beta_activation="sigmoid", qk_l2_norm=1),
        DELTA, DELTA_REST + 20 * (4 + 1) + 5 * 32 * 3,
    ),
    "gates": (ms("LinearAttentionGate", (1, 5, 4), floats(4), floats(4), (1, 5, 4), outputs=2), 0, 20 * (4 + 1)),
    "gated sum": (ms("GatedAdd", (5, 4), (5, 4), (5, 1)), 0, 20 * 2),
    "packed convolution": (
        ms("VarlenCausalConvWithState", (5, 6), floats(6, 1, 4), known([0, 2, 5]), None, (2, 6, 3), outputs=3,
           activation="silu"),
        30 * 4, 30 * 2,
    ),
}  # fmt: skip


@cases("op, macs, others", RUN)
def test_cost_and_outputs(op, macs, others):
    assert_outputs_as_run(op, assert_cost(op, macs, others))


def test_sparse_attention_is_priced_as_dense():
    layout = np.int32([[0, 1, 3]]), np.int32([[0, 0, 1]])
    inputs = [(1, 5, 64), *[(1, 5, 32)] * 2, *[(1, 2, 32, 16)] * 2, *layout, known(5), known([5]), *ROTARY]
    op = ms("SparseAttention", *inputs, outputs=3, do_rotary=1, sparse_block_size=16, **HEADS)
    report = assert_cost(op, 100 * 32, 100 * 5 + 5 * 96 * 3)
    # Its kernel insists on updating the caches in place.
    session = onnxruntime.InferenceSession(op.model.SerializeToString())
    binding, values = (
        session.io_binding(),
        {n: onnxruntime.OrtValue.ortvalue_from_numpy(a) for n, a in op.feeds.items()},
    )
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    assert [output.shape for output in report.outputs] == [result.shape for result in binding.copy_outputs_to_cpu()]


def paged(offsets, pasts):
    pages = [(8, 16, 2, 16)] * 2
    return ms("PagedAttention", (5, 128), None, None, *pages, offsets, pasts, fed("int32", 2, 4), outputs=3, **HEADS)


OFFSETS, TOKEN_PLACES, PACKED_SCORES = known([0, 2, 5]), fed("int32", 2, 3), 2 * (2 * 2 + 3 * 3)
PAGED_SCORES = 4 * (2 * 12 + 3 * 3)
BITS = {"K": 32, "bits": 4, "block_size": 32}
WITHOUT_A_RUN = {
    "packed": (
        ms("PackedMultiHeadAttention", (5, 8), (5, 8), (5, 4), None, TOKEN_PLACES, OFFSETS, num_heads=2),
        PACKED_SCORES * 6, PACKED_SCORES * 5, [(5, 4)], 0,
    ),
    "one packed sequence": (
        ms("PackedMultiHeadAttention", (5, 2, 3, 4), None, None, None, fed("int32", 1, 5), fed("int32", 2),
           num_heads=2),
        50 * 8, 50 * 5, [(5, 8)], 0,
    ),
    "packed, with a projection": (
        ms("PackedAttention", (5, 8), floats(8, 24), floats(24), TOKEN_PLACES, OFFSETS, num_heads=2),
        5 * 8 * 24 + PACKED_SCORES * 8, PACKED_SCORES * 5, [(5, 8)], 9 * 24,
    ),
    "paged": (paged(OFFSETS, known([10, 0])), PAGED_SCORES * 32, PAGED_SCORES * 5, [(5, 64), *[(8, 16, 2, 16)] * 2], 0),
    "gemma's rotation": (
        ms("GemmaRotaryEmbedding", (1, 5, 8), *[(1, 2, 5, 8)] * 4, outputs=2), 0, 160 * 3 + 80, [(1, 2, 5, 8)] * 2, 0
    ),
    "queries, keys and values": (
        ms("MatMulNBitsQkv", (3, 32), (3, 32), floats(32), *four_bit(8), None, *four_bit(4), None, *four_bit(4),
           outputs=4, Nq=8, Nkv=4, **BITS),
        3 * 32 * 16, 96 * 5, [(3, 8), (3, 4), (3, 4), (3, 32)], 32 * 16 + 32,
    ),
    "gated layer": (
        ms("MatMulNBitsMlp", (3, 32), None, None, *four_bit(8), floats(8), *four_bit(8), N=8, activation="silu",
           **BITS),
        3 * 32 * 16, 24 * 3, [(3, 8)], 32 * 16 + 8,
    ),
    "adapter": (
        ms("MatMulNBitsQLoRA", (3, 32), *four_bit(8), *four_bit(2), *four_bit(8), N=8, lora_bits=4, lora_block_size=32,
           **BITS),
        3 * (32 * 8 + 32 * 2 + 2 * 8), 24, [(3, 8)], 32 * 8 + 32 * 2 + 2 * 8,
    ),
}  # fmt: skip


@cases("op, macs, others, shapes, parameters", WITHOUT_A_RUN)
def test_cost_and_shapes_from_the_specification(op, macs, others, shapes, parameters):
    report = assert_cost(op, macs, others)
    assert ([output.shape for output in report.outputs], report.totals.params) == (shapes, parameters)


def test_lengths_are_not_invented():
    report = paged(OFFSETS, fed("int32", 2)).count()
    assert report.certainty == "lower_bound"
    assert "'x6': give them with --input-value" in report.uncounted[0].reason
    with pytest.raises(onnxflops.ModelError, match="do not run from 0 to its 5 tokens"):
        paged(known([0, 2, 4]), known([0, 0])).count()


def test_padding_that_the_graph_removes():
    text = """(float[2,3,8] x, int32[2] lengths) => (float[2,3,8] y) {
        tokens, places, offsets, longest = com.microsoft.RemovePadding(x, lengths)
        mixed = com.microsoft.PackedAttention <num_heads = 2> (tokens, w, b, places, offsets)
        y = com.microsoft.RestorePadding(mixed, places) }"""
    report = onnxflops.count(model(text, w=(8, 24), b=(24,)), input_values={"lengths": np.int32([2, 3])})
    assert (report.totals.macs, report.outputs[0].shape) == (5 * 8 * 24 + PACKED_SCORES * 8, (2, 3, 8))


def backward(op, trained=()):
    """Its MACs and other work. The graph inputs in `trained` become weights."""
    graph = op.model.graph
    for name in trained:
        graph.input.remove(next(item for item in graph.input if item.name == name))
        graph.initializer.append(onnx.numpy_helper.from_array(op.feeds[name], name))
    step, forward = onnxflops.count(op.model, input_values=op.known, training=True), op.count()
    assert step.certainty == "exact"
    macs = step.totals.macs - forward.totals.macs
    return macs, step.totals.flops - forward.totals.flops - 2 * macs


def test_the_backward_pass_of_experts():
    def experts():
        return ms("MoE", (6, 8), (6, 4), floats(4, 16, 8), None, floats(4, 8, 16), k=2, activation_type="relu")

    layer = 6 * 2 * 16 * 8
    # Both weights' gradients and the hidden units'; ReLU; each expert's share of the result's gradient.
    assert backward(experts()) == (3 * layer, 6 * 2 * (16 + 8))
    assert backward(experts(), ["x0"]) == (4 * layer, 6 * 2 * (16 + 8) + 6 * 8)
    assert backward(experts(), ["x1"]) == (3 * layer, 6 * 2 * (16 + 8) + 6 * 2 * 8 * 2 + 6 * 4 * 4)


def test_the_backward_pass_of_the_rotation_and_norms_in_grouped_attention():
    inputs = [(1, 5, 64), (1, 5, 32), (1, 5, 32), None, None, known([4]), known(5), *ROTARY, *[None] * 5]
    op = ms("GroupQueryAttention", *inputs, floats(16), floats(16), outputs=3, do_rotary=1, **HEADS)
    # All but the values' gradient; the softmax; rotation and scales of queries and keys; the queries' norm.
    assert backward(op, ["x0"]) == (3 * 100 * 16, 100 * 4 + 480 * 3 + (2 * 480 - 2 * 16) + 320 * 6)


def test_the_backward_pass_of_the_rotation_in_projected_attention():
    plain, rotated = (
        backward(ms("Attention", (2, 3, 8), floats(8, 24), floats(24), num_heads=2, do_rotary=flag)) for flag in (0, 1)
    )
    assert rotated == (plain[0], plain[1] + 2 * 48 * 3)
