"""The attention family and rotary embeddings."""

from __future__ import annotations

from collections.abc import Set

from onnxflops._onnx.validity import misfit
from onnxflops._ops.attention import (
    ATTENTION,
    ROTATION,
    Sizes,
    attend,
    attend_backward,
    attention_gradient,
    masking,
)
from onnxflops._ops.gradients import linear, products, summed
from onnxflops._ops.matmul import bias
from onnxflops._ops.microsoft.attention_sizes import (
    grouped_query_sizes,
    multi_head_sizes,
    projected_sizes,
    sparse_sizes,
)
from onnxflops._ops.microsoft.preparation import Preparation, new_vectors
from onnxflops._ops.shapes import dtype_of, like_input
from onnxflops._ops.unit_cost import TRANSCENDENTAL
from onnxflops_ir.cost import FREE, Cost, macs
from onnxflops_ir.graph import MICROSOFT, Node
from onnxflops_ir.record import SEVERAL_PRODUCTS, Facts, Masking, OutputTypes, gradient, op


def _projected_outputs(node: Node) -> OutputTypes:
    sizes, dtype = projected_sizes(node), node.inputs[2 if node.op == "QAttention" else 0].dtype
    return [(sizes.output(), dtype), ((2, *sizes.present(sizes.key_width)), dtype)]


def _rotation(node: Node, sizes: Sizes) -> Cost:
    rotated = node.attribute("rotary_embedding_dim") or sizes.key_width
    return ROTATION.on(heads=new_vectors(sizes), rotated=rotated) if node.attribute("do_rotary") else FREE


@gradient
def _projected_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """As MatMul, and ai.onnx's Attention and RotaryEmbedding."""
    sizes = projected_sizes(node)
    tokens = sizes.batch * sizes.queries
    cost = products(tokens * node.inputs[1].size, len(wanted & {0, 1})) + attend_backward(node, sizes, {0, 1, 2})
    cost += _rotation(node, sizes)
    return cost + summed(node, 2, tokens * node.inputs[2].size) if 2 in wanted else cost


def _projected_masking(node: Node) -> Masking:
    bias_input = len(node.inputs) if node.op == "QAttention" else 5
    return masking(node, projected_sizes(node), bias_input, causal=bool(node.attribute("unidirectional")))


_PROJECTED: Facts = {
    "masking": _projected_masking,
    "family": "attention",
    "domain": MICROSOFT,
    "operands": (0, 1),
    "bias": 2,
    "weights": (0, 1, 2),
    "traits": SEVERAL_PRODUCTS,
    "shape": _projected_outputs,
    "gradient": _projected_gradient,
}


@op("Attention", "QAttention", "DecoderMaskedSelfAttention", like=_PROJECTED)
def projected_attention(node: Node) -> Cost:
    """As MatMul for the projection to queries, keys and values, then as ai.onnx's Attention and RotaryEmbedding. A
    shared cache buffer counts as full unless its filled length is known.
    """
    sizes = projected_sizes(node)
    depth, columns = node.inputs[1].shape
    projected = sizes.batch * sizes.queries * columns
    cost = macs(projected=projected, depth=depth) + bias(node, projected)
    return cost + _rotation(node, sizes) + attend(node, sizes, *([5] if node.op == "QAttention" else [3, 5]))


def _multi_head_outputs(node: Node) -> OutputTypes:
    sizes = multi_head_sizes(node)
    shapes = (sizes.output(), sizes.present(sizes.key_width), sizes.present(sizes.value_width), sizes.scores())
    return [(shape, node.inputs[0].dtype) for shape in shapes]


def _multi_head_masking(node: Node) -> Masking:
    bias_input = 5 if node.op == "MultiHeadAttention" else 4
    return masking(node, multi_head_sizes(node), bias_input, causal=bool(node.attribute("unidirectional")))


_MULTI_HEAD: Facts = ATTENTION | {
    "masking": _multi_head_masking,
    "domain": MICROSOFT,
    "shape": _multi_head_outputs,
    "gradient": attention_gradient(multi_head_sizes),
}


@op("MultiHeadAttention", like=_MULTI_HEAD, bias=3, weights=(0, 1, 2, 3))
@op("DecoderMaskedMultiHeadAttention", like=_MULTI_HEAD, bias=10, weights=(0, 1, 2, 10))
def multi_head_attention(node: Node) -> Cost:
    """As ai.onnx's Attention. A shared cache buffer counts as full unless its filled length is known."""
    sizes = multi_head_sizes(node)
    masks = (4, 5) if node.op == "MultiHeadAttention" else (3, 4)
    projected = new_vectors(sizes) * sizes.key_width + sizes.batch * sizes.heads * sizes.new_keys * sizes.value_width
    return attend(node, sizes, *masks) + bias(node, projected)


def _grouped_query_outputs(node: Node) -> OutputTypes:
    sizes, dtype = grouped_query_sizes(node), node.inputs[0].dtype
    # A quantized cache has a type of its own, and at 4 bits two values to the byte.
    stored_width = (sizes.key_width + 1) // 2 if node.attribute("kv_cache_bit_width") == 4 else sizes.key_width
    if node.has_input(3) and any(node.inputs[3].shape[-2:]) and node.inputs[3].shape[-1] != stored_width:
        raise misfit(node, f"the last axis of its cache must be {stored_width:,} long")
    present = (sizes.present(stored_width), dtype_of(node, 3, dtype))
    return [(sizes.output(), dtype), present, present, (sizes.scores(), dtype)]


def _sparse_outputs(node: Node) -> OutputTypes:
    query, _, _, keys, values = node.inputs[:5]
    return [(sparse_sizes(node).output(), query.dtype), (keys.shape, keys.dtype), (values.shape, values.dtype)]


def _grouped_query_masking(node: Node) -> Masking:
    """Its window includes the query's own key."""
    causal, window = bool(node.attribute("causal", 1)), node.attribute("local_window_size", -1)
    return masking(node, grouped_query_sizes(node), 10, causal=causal, before=window - 1)


_GROUPED = Preparation(cosines=7, scales=(14, 15))
_SPARSE = Preparation(cosines=9)


@op(
    "GroupQueryAttention",
    like=ATTENTION,
    domain=MICROSOFT,
    weights=(0, 1, 2, 11, 14, 15),
    shape=_grouped_query_outputs,
    masking=_grouped_query_masking,
    gradient=_GROUPED.gradient(lambda node: [grouped_query_sizes(node)]),
)
def grouped_query_attention(node: Node) -> Cost:
    """As ai.onnx's Attention, RotaryEmbedding and RMSNormalization. The number of keys is the total sequence length
    where that input is known, and otherwise the cache's length plus the new tokens.
    """
    sizes = grouped_query_sizes(node)
    return attend(node, sizes, 10) + _GROUPED.forward(node, sizes)


@op(
    "SparseAttention",
    like=ATTENTION,
    domain=MICROSOFT,
    weights=(0, 1, 2),
    shape=_sparse_outputs,
    gradient=_SPARSE.gradient(lambda node: [sparse_sizes(node)]),
)
def sparse_attention(node: Node) -> Cost:
    """As ai.onnx's Attention and RotaryEmbedding: the block layout is a mask, and saves nothing. The cache buffer
    counts as full unless the total sequence length is known.
    """
    sizes = sparse_sizes(node)
    return attend(node, sizes) + _SPARSE.forward(node, sizes)


@op(
    "RotaryEmbedding",
    "MRotaryEmbedding",
    family="elementwise",
    domain=MICROSOFT,
    weights=(0,),
    shape=like_input,
    gradient=linear,
)
def rotary_embedding(node: Node) -> Cost:
    """3 arithmetic per rotated element."""
    data, rotated = node.inputs[0], node.attribute("rotary_embedding_dim")
    if not rotated:
        return ROTATION.on(elements=data.size)
    width = data.shape[-1] if len(data.shape) == 4 else data.shape[-1] // node.attribute("num_heads")
    return ROTATION.on(heads=data.size // width, rotated=rotated)


def _rotated_pair(node: Node) -> OutputTypes:
    return [(node.inputs[index].shape, node.inputs[index].dtype) for index in (1, 3)]


@op("GemmaRotaryEmbedding", family="elementwise", domain=MICROSOFT, weights=(), shape=_rotated_pair)
def gemma_rotary_embedding(node: Node) -> Cost:
    """3 arithmetic per query and key element, and a sine and a cosine for each angle that is not constant."""
    angles, query, _, key, _ = node.inputs
    waves = (2 * (not angles.constant) * TRANSCENDENTAL).on(angles=angles.size)
    return ROTATION.on(elements=query.size + key.size) + waves
