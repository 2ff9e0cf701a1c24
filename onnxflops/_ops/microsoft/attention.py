"""The attention family and rotary embeddings."""

from __future__ import annotations

from onnxflops._graph.shape_rules.microsoft.attention import (
    Sizes,
    grouped_query_sizes,
    multi_head_sizes,
    projected_sizes,
)
from onnxflops._ir.cost import FREE, Cost, macs
from onnxflops._ir.graph import MICROSOFT, Node
from onnxflops._ops.attention import ROTATION, attend, linear_attention
from onnxflops._ops.matmul import bias
from onnxflops._ops.normalization import RMS_NORM
from onnxflops._ops.registry import rule

rule("LinearAttention", family="attention", domain=MICROSOFT, operands=(0, 1, 2))(linear_attention)


def _attend(node: Node, sizes: Sizes, *mask_inputs: int) -> Cost:
    return attend(
        node,
        *mask_inputs,
        batch=sizes.batch,
        heads=sizes.heads,
        queries=sizes.queries,
        keys=sizes.keys,
        widths=sizes.key_width + sizes.value_width,
    )


def _new_vectors(sizes: Sizes) -> int:
    """The queries and keys of one head each that this call brings, which is where rotation and norms apply."""
    return sizes.batch * (sizes.heads * sizes.queries + sizes.key_heads * sizes.new_keys)


@rule("Attention", "QAttention", "DecoderMaskedSelfAttention", family="attention", domain=MICROSOFT, operands=(0, 1))
def projected_attention(node: Node) -> Cost:
    """As MatMul for the projection to queries, keys and values, then as ai.onnx's Attention and RotaryEmbedding. A
    shared cache buffer counts as full unless its filled length is known.
    """
    sizes = projected_sizes(node)
    depth, columns = node.inputs[1].shape
    projected = sizes.batch * sizes.queries * columns
    cost = macs(projected=projected, depth=depth) + bias(node, 2, projected)
    if node.attribute("do_rotary"):
        rotated = node.attribute("rotary_embedding_dim") or sizes.key_width
        cost += ROTATION.on(heads=_new_vectors(sizes), rotated=rotated)
    return cost + _attend(node, sizes, *([5] if node.op == "QAttention" else [3, 5]))


@rule("MultiHeadAttention", "DecoderMaskedMultiHeadAttention", family="attention", domain=MICROSOFT, operands=(0, 1, 2))
def multi_head_attention(node: Node) -> Cost:
    """As ai.onnx's Attention. A shared cache buffer counts as full unless its filled length is known."""
    sizes = multi_head_sizes(node)
    bias_index, masks = (3, (4, 5)) if node.op == "MultiHeadAttention" else (10, (3, 4))
    projected = _new_vectors(sizes) * sizes.key_width + sizes.batch * sizes.heads * sizes.new_keys * sizes.value_width
    return _attend(node, sizes, *masks) + bias(node, bias_index, projected)


@rule("GroupQueryAttention", family="attention", domain=MICROSOFT, operands=(0, 1, 2))
def grouped_query_attention(node: Node) -> Cost:
    """As ai.onnx's Attention, RotaryEmbedding and RMSNormalization. The number of keys is the total sequence length
    where that input is known, and otherwise the cache's length plus the new tokens.
    """
    sizes, cost = grouped_query_sizes(node), FREE
    if node.has_input(14):
        cost += RMS_NORM.on(heads=_new_vectors(sizes), width=sizes.key_width)
    if node.attribute("do_rotary"):
        cost += ROTATION.on(heads=_new_vectors(sizes), rotated=2 * node.inputs[7].shape[-1])
    return _attend(node, sizes, 10) + cost


@rule("RotaryEmbedding", "MRotaryEmbedding", family="elementwise", domain=MICROSOFT)
def rotary_embedding(node: Node) -> Cost:
    """3 arithmetic per rotated element."""
    data, rotated = node.inputs[0], node.attribute("rotary_embedding_dim")
    if not rotated:
        return ROTATION.on(elements=data.size)
    width = data.shape[-1] if len(data.shape) == 4 else data.shape[-1] // node.attribute("num_heads")
    return ROTATION.on(heads=data.size // width, rotated=rotated)
