"""The attention family. The sizes read from each op's many layouts serve its cost rule too."""

from __future__ import annotations

from dataclasses import dataclass

from onnxflops._graph.shape_checks import misfit
from onnxflops._graph.shape_rules.borrow import dtype_of
from onnxflops._graph.shape_rules.microsoft.spatial import state_window
from onnxflops._graph.shape_rules.registry import OutputTypes, shape_rule
from onnxflops._ir.graph import MICROSOFT, Node, Shape
from onnxflops._ir.values import known_value


@dataclass(frozen=True, slots=True)
class Sizes:
    batch: int
    heads: int
    key_heads: int
    queries: int
    new_keys: int
    keys: int  # that each query meets, cached ones included
    cache: int  # the length of the cache that the op returns
    key_width: int
    value_width: int

    def output(self) -> Shape:
        return (self.batch, self.queries, self.heads * self.value_width)

    def present(self, width: int) -> Shape:
        return (self.batch, self.key_heads, self.cache, width)

    def scores(self) -> Shape:
        return (self.batch, self.heads, self.queries, self.keys)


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
    windowed = node.attribute("sliding_window_cache")
    only_a_bound = windowed or node.has_input(16) or not node.has_input(3)
    if total is None:
        total = past + new
    elif not only_a_bound and not new <= total <= past + new:
        raise misfit(node, f"a total length of {total:,} does not go with {past:,} cached and {new:,} new tokens")
    keys, cache = max(min(total, past + new), new), past if windowed else max(past, total)
    return Sizes(batch, heads, key_heads, queries, new, keys, cache, width, width)


@shape_rule("Attention", "QAttention", "DecoderMaskedSelfAttention", domain=MICROSOFT)
def projected_attention(node: Node) -> OutputTypes:
    sizes, dtype = projected_sizes(node), node.inputs[2 if node.op == "QAttention" else 0].dtype
    return [(sizes.output(), dtype), ((2, *sizes.present(sizes.key_width)), dtype)]


@shape_rule("MultiHeadAttention", "DecoderMaskedMultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(node: Node) -> OutputTypes:
    sizes = multi_head_sizes(node)
    shapes = (sizes.output(), sizes.present(sizes.key_width), sizes.present(sizes.value_width), sizes.scores())
    return [(shape, node.inputs[0].dtype) for shape in shapes]


@shape_rule("GroupQueryAttention", domain=MICROSOFT)
def grouped_query_attention(node: Node) -> OutputTypes:
    sizes, dtype = grouped_query_sizes(node), node.inputs[0].dtype
    # A quantized cache has a type and a packed width of its own.
    stored_width = node.inputs[3].shape[-1] if node.has_input(3) else sizes.key_width
    present = (sizes.present(stored_width), dtype_of(node, 3, dtype))
    return [(sizes.output(), dtype), present, present, (sizes.scores(), dtype)]


@shape_rule("LinearAttention", domain=MICROSOFT)
def linear_attention(node: Node) -> OutputTypes:
    query, _, value = node.inputs[:3]
    batch, tokens, hidden = query.shape
    heads, state_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
    value_width = value.shape[2] // state_heads
    state = (*state_window(node), batch, state_heads, hidden // heads, value_width)
    output = (batch, tokens, max(heads, state_heads) * value_width)
    return [(output, query.dtype), (state, dtype_of(node, 3, query.dtype))]
