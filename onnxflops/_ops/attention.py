"""Attention. Both products are dense: causal masks, windows and padding save nothing."""

from __future__ import annotations

from collections.abc import Callable, Set
from math import inf, prod
from typing import NamedTuple

from onnxflops._ops.activation import SIGMOID_BACKWARD, SOFTMAX, SOFTMAX_BACKWARD
from onnxflops._ops.gradients import each_input, linear, products
from onnxflops._ops.unit_cost import ARITHMETIC, NOTHING, TRANSCENDENTAL
from onnxflops_ir.cost import Cost, macs, repeated
from onnxflops_ir.graph import INTERNAL, Node, Shape, UncountableError
from onnxflops_ir.record import SEVERAL_PRODUCTS, Facts, Gradient, Masking, gradient, op

ROTATION = 3 * ARITHMETIC  # x * cos ± y * sin


class Sizes(NamedTuple):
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


def attend(node: Node, sizes: Sizes, *mask_inputs: int) -> Cost:
    # Exporters write a causal mask as a flag or as a constant, so both are free.
    masks = sum(node.has_input(index) and not node.inputs[index].constant for index in mask_inputs)
    # Of softcap * tanh(score / softcap), the division joins the scale, which is free.
    capping = bool(node.attribute("softcap")) * (TRANSCENDENTAL + ARITHMETIC)
    batch, heads, queries, keys = sizes.scores()
    widths = sizes.key_width + sizes.value_width
    both = macs(batch=batch, heads=heads, queries=queries, keys=keys, key_and_value_width=widths)
    return both + (SOFTMAX + masks * ARITHMETIC + capping).on(scores=batch * heads * queries * keys)


def masking(
    node: Node,
    sizes: Sizes,
    mask_input: int,
    *,
    causal: bool,
    before: int = -1,
    after: int = -1,
    offset: int | None = None,
) -> Masking:
    """A negative bound is none. Unless `offset` says otherwise, the last query stands at the last key."""
    scores = sizes.scores()
    return Masking(
        scores,
        prod(scores) * (sizes.key_width + sizes.value_width),
        sizes.keys - sizes.queries if offset is None else offset,
        inf if before < 0 else before,
        0 if causal else inf if after < 0 else after,
        node.inputs[mask_input] if node.has_input(mask_input) else None,
    )


def attend_backward(node: Node, sizes: Sizes, wanted: Set[int]) -> Cost:
    """`wanted` holds 0, 1 and 2 for the queries, keys and values, and anything else for a bias on the scores."""
    scores, through_softmax = prod(sizes.scores()), bool(wanted - {2})
    capping = bool(node.attribute("softcap")) * (SIGMOID_BACKWARD + ARITHMETIC)
    return (
        products(scores * sizes.key_width, len(wanted & {0, 1}))
        + products(scores * sizes.value_width, through_softmax + (2 in wanted))
        + (through_softmax * (SOFTMAX_BACKWARD + capping)).on(scores=scores)
    )


def attention_gradient(sizes_of: Callable[[Node], Sizes]) -> Gradient:
    def price(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
        packed = not node.has_input(2)  # then one input holds several of the three
        return attend_backward(node, sizes_of(node), {0, 1, 2} if packed else wanted)

    return Gradient(price, "Each of its two products again for each operand, and 4 arithmetic per score.")


def _sizes(node: Node) -> Sizes:
    query, key, value = (tensor.shape for tensor in node.inputs[:3])
    if len(query) == 4:
        heads, key_heads, key_width, value_width = query[1], key[1], query[3], value[3]
    else:
        heads, key_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
        key_width, value_width = query[2] // heads, value[2] // key_heads
    keys = key[-2] + (node.inputs[4].shape[2] if node.has_input(4) else 0)
    return Sizes(query[0], heads, key_heads, query[-2], key[-2], keys, keys, key_width, value_width)


def _masking(node: Node) -> Masking:
    """Given the filled length of an outer cache, it is taken as full."""
    sizes, causal = _sizes(node), bool(node.attribute("is_causal"))
    before, after = (node.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    offset = None if node.has_input(6) else sizes.keys - sizes.new_keys
    return masking(node, sizes, 3, causal=causal, before=before, after=after, offset=offset)


def _ranks_agree(node: Node) -> str:
    ranks = {len(tensor.shape) for tensor in node.inputs[:3]}
    caches = {len(node.inputs[index].shape) for index in (4, 5) if node.has_input(index)}
    return "" if ranks in ({3}, {4}) and caches <= {4} else "its inputs do not have the ranks that attention needs"


ATTENTION: Facts = {"family": "attention", "operands": (0, 1, 2)}


@op(
    "Attention",
    like=ATTENTION,
    weights=(0, 1, 2),
    traits=SEVERAL_PRODUCTS,
    check=_ranks_agree,
    masking=_masking,
    gradient=attention_gradient(_sizes),
)
def attention(node: Node) -> Cost:
    """Per score (batch × query heads × queries × keys, cached ones included): (key width + value width) MACs, 5 for
    the softmax, 1 for each mask or bias that is not constant, and 2 for a soft cap.
    """
    return attend(node, _sizes(node), 3)


@op(
    "AttentionWeights",
    domain=INTERNAL,
    family="attention",
    weights=(0,),
    gradient=each_input(SOFTMAX_BACKWARD, NOTHING),
)
def attention_weights(node: Node) -> Cost:
    """Between the products of a decomposed attention: 5 per score, and 1 for each mask that is not constant."""
    masks = sum(not mask.constant for mask in node.inputs[1:])
    return (SOFTMAX + masks * ARITHMETIC).on(scores=node.outputs[0].size)


@op("RotaryEmbedding", family="elementwise", weights=(0,), gradient=linear)
def rotary_embedding(node: Node) -> Cost:
    """3 arithmetic per rotated element."""
    data = node.inputs[0]
    width = data.shape[-1] if len(data.shape) == 4 else data.shape[-1] // node.attribute("num_heads")
    return ROTATION.on(heads=data.size // width, rotated=node.attribute("rotary_embedding_dim") or width)


@gradient
def _twice(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Twice the forward cost: all its work is products of two operands."""
    if not wanted >= {0, 1, 2}:
        raise UncountableError(f"the backward pass of {node.op} is known only where all its operands need a gradient")
    return repeated(forward, gradients=2)


LINEAR_ATTENTION: Facts = ATTENTION | {"weights": (0, 1, 2, 4, 5), "gradient": _twice}


@op("LinearAttention", like=LINEAR_ATTENTION)
def linear_attention(node: Node) -> Cost:
    """Per token, key width × value width MACs for each head's update, read-out and, in a delta rule, look-up. A gate
    adds a multiplication per state element and its exponentials; a delta rule adds 2 arithmetic per value.
    """
    query, _, value = node.inputs[:3]
    state_heads = node.attribute("v_num_heads") or node.attribute("kv_num_heads")
    query_heads = node.attribute("q_num_heads")
    widths = (query.shape[2] // query_heads, value.shape[2] // state_heads)
    return update_states(node, query.shape[0] * query.shape[1], query_heads, state_heads, *widths)


def update_states(
    node: Node, tokens: int, query_heads: int, state_heads: int, key_width: int, value_width: int
) -> Cost:
    """The recurrence of a linear attention, whose decays are the input 4."""
    state, update = key_width * value_width, node.attribute("update_rule", "gated_delta")
    passes = state_heads * (2 if "delta" in update else 1) + max(query_heads, state_heads)
    cost = macs(tokens=tokens, passes_over_a_state=passes, state_size=state)
    if "gated" in update:
        cost += TRANSCENDENTAL.on(decays=node.inputs[4].size)
        cost += ARITHMETIC.on(tokens=tokens, state_size=state_heads * state)
    if "delta" in update:
        cost += (2 * ARITHMETIC).on(values=tokens * state_heads * value_width)
    return cost
