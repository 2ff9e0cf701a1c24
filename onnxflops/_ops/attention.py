"""Attention. Both products are dense: causal masks, windows and padding save nothing."""

from __future__ import annotations

from onnxflops._ir.cost import Cost, macs
from onnxflops._ir.graph import Node
from onnxflops._ops.activation import SOFTMAX
from onnxflops._ops.registry import rule
from onnxflops._ops.work import ARITHMETIC, TRANSCENDENTAL

ROTATION = 3 * ARITHMETIC  # x * cos ± y * sin


def attend(node: Node, *mask_inputs: int, batch: int, heads: int, queries: int, keys: int, widths: int) -> Cost:
    """`widths` is a head's size in the queries plus its size in the values."""
    # Exporters spell a causal mask as a flag or as a constant, so both are free.
    masks = sum(node.has_input(index) and not node.inputs[index].constant for index in mask_inputs)
    # Of softcap * tanh(score / softcap), the division joins the scale, which is free.
    capping = bool(node.attribute("softcap")) * (TRANSCENDENTAL + ARITHMETIC)
    products = macs(batch=batch, heads=heads, queries=queries, keys=keys, key_and_value_width=widths)
    return products + (SOFTMAX + masks * ARITHMETIC + capping).on(scores=batch * heads * queries * keys)


@rule("Attention", family="attention", operands=(0, 1, 2))
def attention(node: Node) -> Cost:
    """Per score (batch × query heads × queries × keys, cached ones included): (key width + value width) MACs, 5 for
    the softmax, 1 for each mask or bias that is not constant, and 2 for a soft cap.
    """
    query, key, value = (tensor.shape for tensor in node.inputs[:3])
    if len(query) == 4:
        heads, widths = query[1], query[3] + value[3]
    else:
        heads = node.attribute("q_num_heads")
        widths = query[2] // heads + value[2] // node.attribute("kv_num_heads")
    keys = key[-2] + (node.inputs[4].shape[2] if node.has_input(4) else 0)
    return attend(node, 3, batch=query[0], heads=heads, queries=query[-2], keys=keys, widths=widths)


@rule("RotaryEmbedding", family="elementwise")
def rotary_embedding(node: Node) -> Cost:
    """3 arithmetic per rotated element."""
    data = node.inputs[0]
    width = data.shape[-1] if len(data.shape) == 4 else data.shape[-1] // node.attribute("num_heads")
    return ROTATION.on(heads=data.size // width, rotated=node.attribute("rotary_embedding_dim") or width)


@rule("LinearAttention", family="attention", operands=(0, 1, 2))
def linear_attention(node: Node) -> Cost:
    """Per token, key width × value width MACs for each head's update, read-out and, in a delta rule, look-up. A gate
    adds a multiplication per state element and its exponentials; a delta rule adds 2 arithmetic per value.
    """
    query, _, value = node.inputs[:3]
    tokens, update = query.shape[0] * query.shape[1], node.attribute("update_rule", "gated_delta")
    state_heads = node.attribute("v_num_heads") or node.attribute("kv_num_heads")
    query_heads = node.attribute("q_num_heads")
    state = query.shape[2] // query_heads * (value.shape[2] // state_heads)
    passes = state_heads * (2 if "delta" in update else 1) + max(query_heads, state_heads)
    cost = macs(tokens=tokens, passes_over_a_state=passes, state_size=state)
    if "gated" in update:
        cost += TRANSCENDENTAL.on(decays=node.inputs[4].size)
        cost += ARITHMETIC.on(tokens=tokens, state_size=state_heads * state)
    if "delta" in update:
        cost += (2 * ARITHMETIC).on(values=value.size)
    return cost
