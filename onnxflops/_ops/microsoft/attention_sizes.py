"""The sizes of each fused attention op, read from its many layouts. They serve both its shapes and its cost."""

from __future__ import annotations

from onnxflops._onnx.validity import misfit
from onnxflops._ops.attention import Sizes
from onnxflops_ir.graph import Node
from onnxflops_ir.values import known_value


def _given_length(node: Node, index: int) -> int | None:
    value = known_value(node.inputs[index]) if node.has_input(index) else None
    return None if value is None else int(value.item())


def _past_length(node: Node, index: int) -> int:
    return node.inputs[index].shape[-2] if node.has_input(index) else 0


def _keys_and_cache(node: Node, new: int, past: int, *, shared: bool, length_index: int) -> tuple[int, int]:
    """A cache grows by the new keys, unless it is a shared buffer. That counts as full unless its length is known."""
    if not (shared and past):
        return past + new, past + new
    filled = _given_length(node, length_index)
    if filled is not None and not 0 <= filled <= past - new:
        raise misfit(node, f"{filled:,} cached and {new:,} new tokens do not fit its buffer of {past:,}")
    return past if filled is None else filled + new, past


def projected_sizes(node: Node) -> Sizes:
    """Of the ops that hold their own projection to queries, keys and values."""
    batch, tokens, features = node.inputs[0].shape
    depth, columns = node.inputs[1].shape
    if features != depth:
        raise misfit(node, f"the weights are fixed to {depth:,} input features")
    heads = node.attribute("num_heads")
    key, _, value = node.attribute("qkv_hidden_sizes") or [columns // 3] * 3
    quantized = node.op == "QAttention"
    past = _past_length(node, 8 if quantized else 4)
    shared = bool(node.attribute("past_present_share_buffer"))
    # QAttention has no input for the filled length.
    keys, cache = _keys_and_cache(node, tokens, past, shared=shared, length_index=len(node.inputs) if quantized else 6)
    return Sizes(batch, heads, heads, tokens, tokens, keys, cache, key // heads, value // heads)


def multi_head_sizes(node: Node) -> Sizes:
    query, heads = node.inputs[0].shape, node.attribute("num_heads")
    if not node.has_input(1):  # queries, keys and values packed in one tensor
        new = query[1]
        key_width = value_width = query[4] if len(query) == 5 else query[2] // (3 * heads)
    elif not node.has_input(2):  # keys and values packed
        _, new, _, _, key_width = node.inputs[1].shape
        value_width = key_width
    else:
        value = node.inputs[2].shape
        new, key_width = value[-2], query[2] // heads
        value_width = value[3] if len(value) == 4 else value[2] // heads
    if node.op == "MultiHeadAttention":
        past_index, shared = 6, node.has_input(8)
    else:
        past_index, shared = 5, bool(node.attribute("past_present_share_buffer"))
    past = _past_length(node, past_index)
    keys, cache = _keys_and_cache(node, new, past, shared=shared, length_index=past_index + 2)
    return Sizes(query[0], heads, heads, query[1], new, keys, cache, key_width, value_width)


def grouped_query_sizes(node: Node) -> Sizes:
    batch, queries, hidden = node.inputs[0].shape
    heads, key_heads = node.attribute("num_heads"), node.attribute("kv_num_heads")
    packed = not node.has_input(1)
    width = hidden // (heads + 2 * key_heads * packed)
    new, past = queries if packed else node.inputs[1].shape[1], _past_length(node, 3)
    # Only the total length tells a cache that grows from a shared buffer that is partly filled.
    total = _given_length(node, 6)
    windowed, window = node.attribute("sliding_window_cache"), node.attribute("local_window_size", -1)
    if windowed and window < 1:
        raise misfit(node, "its cache slides, and it has no local_window_size")
    only_a_bound = windowed or node.has_input(16) or not node.has_input(3)
    if total is None:
        total = past + new
    elif not only_a_bound and not new <= total <= past + new:
        raise misfit(node, f"a total length of {total:,} does not go with {past:,} cached and {new:,} new tokens")
    # A cache that evicts gives the first new token the rest of its window, whatever its capacity.
    reached = min(past, window - 1) if windowed else past
    keys, cache = max(min(total, reached + new), new), past if windowed else max(past, total)
    return Sizes(batch, heads, key_heads, queries, new, keys, cache, width, width)


def sparse_sizes(node: Node) -> Sizes:
    batch, tokens, hidden = node.inputs[0].shape
    heads, key_heads = node.attribute("num_heads"), node.attribute("kv_num_heads")
    width = hidden // (heads + 2 * key_heads * (not node.has_input(1)))
    total, cache = _given_length(node, 7), _past_length(node, 3)
    if total is not None and not tokens <= total <= cache:
        raise misfit(
            node, f"a total length of {total:,} does not go with {tokens:,} new tokens and a buffer of {cache:,}"
        )
    return Sizes(batch, heads, key_heads, tokens, tokens, max(total or cache, tokens), cache, width, width)
