"""The attention family and rotary embeddings."""

from __future__ import annotations

from collections.abc import Set

from onnxflops._ir.cost import FREE, Cost, macs
from onnxflops._ir.graph import MICROSOFT, Node, UncountableError
from onnxflops._onnx.inference import OutputTypes
from onnxflops._ops.attention import (
    ATTENTION,
    LINEAR_ATTENTION,
    ROTATION,
    Sizes,
    attend,
    attend_backward,
    attention_gradient,
    linear_attention,
)
from onnxflops._ops.gradients import linear, products, summed
from onnxflops._ops.matmul import bias
from onnxflops._ops.microsoft.attention_sizes import grouped_query_sizes, multi_head_sizes, projected_sizes
from onnxflops._ops.microsoft.spatial import state_window
from onnxflops._ops.normalization import RMS_NORM
from onnxflops._ops.record import SEVERAL_PRODUCTS, Facts, gradient, op
from onnxflops._ops.shapes import dtype_of, like_input


def _linear_outputs(node: Node) -> OutputTypes:
    query, _, value = node.inputs[:3]
    batch, tokens, hidden = query.shape
    heads, state_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
    value_width = value.shape[2] // state_heads
    state = (*state_window(node), batch, state_heads, hidden // heads, value_width)
    output = (batch, tokens, max(heads, state_heads) * value_width)
    return [(output, query.dtype), (state, dtype_of(node, 3, query.dtype))]


op("LinearAttention", like=LINEAR_ATTENTION, domain=MICROSOFT, shape=_linear_outputs)(linear_attention)


def _new_vectors(sizes: Sizes) -> int:
    """The queries and keys of one head each that this call brings, which is where rotation and norms apply."""
    return sizes.batch * (sizes.heads * sizes.queries + sizes.key_heads * sizes.new_keys)


def _projected_outputs(node: Node) -> OutputTypes:
    sizes, dtype = projected_sizes(node), node.inputs[2 if node.op == "QAttention" else 0].dtype
    return [(sizes.output(), dtype), ((2, *sizes.present(sizes.key_width)), dtype)]


@gradient
def _projected_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """As MatMul and ai.onnx's Attention."""
    sizes = projected_sizes(node)
    if node.attribute("do_rotary"):
        raise UncountableError(f"the backward pass of the rotation inside {node.op} has no rule")
    tokens = sizes.batch * sizes.queries
    cost = products(tokens * node.inputs[1].size, len(wanted & {0, 1})) + attend_backward(node, sizes, {0, 1, 2})
    return cost + summed(node, 2, tokens * node.inputs[2].size) if 2 in wanted else cost


_PROJECTED: Facts = {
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
    if node.attribute("do_rotary"):
        rotated = node.attribute("rotary_embedding_dim") or sizes.key_width
        cost += ROTATION.on(heads=_new_vectors(sizes), rotated=rotated)
    return cost + attend(node, sizes, *([5] if node.op == "QAttention" else [3, 5]))


def _multi_head_outputs(node: Node) -> OutputTypes:
    sizes = multi_head_sizes(node)
    shapes = (sizes.output(), sizes.present(sizes.key_width), sizes.present(sizes.value_width), sizes.scores())
    return [(shape, node.inputs[0].dtype) for shape in shapes]


_MULTI_HEAD: Facts = ATTENTION | {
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
    projected = _new_vectors(sizes) * sizes.key_width + sizes.batch * sizes.heads * sizes.new_keys * sizes.value_width
    return attend(node, sizes, *masks) + bias(node, projected)


def _grouped_query_outputs(node: Node) -> OutputTypes:
    sizes, dtype = grouped_query_sizes(node), node.inputs[0].dtype
    # A quantized cache has a type and a packed width of its own.
    stored_width = node.inputs[3].shape[-1] if node.has_input(3) else sizes.key_width
    present = (sizes.present(stored_width), dtype_of(node, 3, dtype))
    return [(sizes.output(), dtype), present, present, (sizes.scores(), dtype)]


@op(
    "GroupQueryAttention",
    like=ATTENTION,
    domain=MICROSOFT,
    weights=(0, 1, 2, 11, 14, 15),
    shape=_grouped_query_outputs,
    gradient=attention_gradient(grouped_query_sizes),
)
def grouped_query_attention(node: Node) -> Cost:
    """As ai.onnx's Attention, RotaryEmbedding and RMSNormalization. The number of keys is the total sequence length
    where that input is known, and otherwise the cache's length plus the new tokens.
    """
    sizes, cost = grouped_query_sizes(node), FREE
    if node.has_input(14):
        cost += RMS_NORM.on(heads=_new_vectors(sizes), width=sizes.key_width)
    if node.attribute("do_rotary"):
        cost += ROTATION.on(heads=_new_vectors(sizes), rotated=2 * node.inputs[7].shape[-1])
    return attend(node, sizes, 10) + cost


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
