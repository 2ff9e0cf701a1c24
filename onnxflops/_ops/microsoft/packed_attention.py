"""Attention over sequences of several lengths that lie end to end. Each attends to itself alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set

import numpy as np

from onnxflops._onnx.validity import misfit
from onnxflops._ops.attention import ATTENTION, Sizes, attend, attend_backward
from onnxflops._ops.declarations import declare_free
from onnxflops._ops.gradients import products, summed
from onnxflops._ops.matmul import bias
from onnxflops._ops.microsoft.preparation import Preparation
from onnxflops_ir.cost import FREE, Cost, macs
from onnxflops_ir.graph import MICROSOFT, Node, UncountableError
from onnxflops_ir.record import SEVERAL_PRODUCTS, Facts, OutputTypes, gradient, op
from onnxflops_ir.values import known_value, required_value


def _given(node: Node, index: int) -> list[int]:
    """Lengths cannot be sampled: any number that we chose would decide the count."""
    tensor = node.inputs[index]
    if (value := known_value(tensor)) is None:
        raise UncountableError(f"its cost depends on the lengths in '{tensor.name}': give them with --input-value")
    return [int(length) for length in value.reshape(-1)]


def _unpadded_lengths(remover: Node) -> list[int]:
    return [int(length) for length in required_value(remover.inputs[1]).clip(0, remover.inputs[0].shape[1])]


def _lengths(node: Node, index: int) -> list[int]:
    """Of each sequence, from the input that holds their running sum."""
    offsets, tokens = node.inputs[index], node.inputs[0].shape[0]
    if offsets.size == 2:
        return [tokens]
    if offsets.producer is not None and offsets.producer.op == "RemovePadding":
        return _unpadded_lengths(offsets.producer)
    lengths = [int(length) for length in np.diff(_given(node, index))]
    if sum(lengths) != tokens or min(lengths, default=0) < 0:
        raise misfit(node, f"the offsets in '{offsets.name}' do not run from 0 to its {tokens:,} tokens")
    return lengths


def _sequences(
    lengths: Sequence[int], pasts: Sequence[int], heads: tuple[int, int], widths: tuple[int, int]
) -> list[Sizes]:
    """Those of the same lengths are one batch."""
    alike = Counter(zip(lengths, pasts, strict=True))
    return [Sizes(batch, *heads, new, new, past + new, past + new, *widths) for (new, past), batch in alike.items()]


def _without_padding(node: Node) -> OutputTypes:
    batch, length, hidden = node.inputs[0].shape
    offsets = [(shape, "int32") for shape in ((batch, length), (batch + 1,), (1,))]
    return [((sum(_unpadded_lengths(node)), hidden), node.inputs[0].dtype), *offsets]


def _with_padding(node: Node) -> OutputTypes:
    data, offsets = node.inputs
    return [((*offsets.shape, data.shape[-1]), data.dtype)]


declare_free("RemovePadding", domain=MICROSOFT, weights=(), shape=_without_padding)
declare_free("RestorePadding", domain=MICROSOFT, weights=(), shape=_with_padding)


def _widths(node: Node) -> tuple[int, int]:
    """Of one head's keys and values."""
    query, heads = node.inputs[0].shape, node.attribute("num_heads")
    if node.op == "PackedAttention":
        key, _, value = node.attribute("qkv_hidden_sizes") or [node.inputs[1].shape[1] // 3] * 3
        return key // heads, value // heads
    if node.op == "PagedAttention":
        width = query[1] // (heads + 2 * node.attribute("kv_num_heads") * (not node.has_input(1)))
        return width, node.attribute("v_head_size") or width
    return (query[3], query[3]) if len(query) == 4 else (query[1] // heads, node.inputs[2].shape[1] // heads)


def _outputs(node: Node) -> OutputTypes:
    query = node.inputs[0]
    caches = [(cache.shape, cache.dtype) for cache in node.inputs[3:5] if node.op == "PagedAttention"]
    return [((query.shape[0], node.attribute("num_heads") * _widths(node)[1]), query.dtype), *caches]


def _packed_sizes(node: Node) -> list[Sizes]:
    lengths, heads = _lengths(node, 4 if node.op == "PackedAttention" else 5), node.attribute("num_heads")
    return _sequences(lengths, [0] * len(lengths), (heads, heads), _widths(node))


def _projected(node: Node) -> int:
    """The elements of the queries, keys and values."""
    key, value = _widths(node)
    return node.inputs[0].shape[0] * int(node.attribute("num_heads")) * (2 * key + value)


@gradient
def _packed_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """As the op with padding, for each sequence."""
    projects, bias_index = node.op == "PackedAttention", 2 if node.op == "PackedAttention" else 3
    reached = {0, 1, 2} if projects or bias_index in wanted or not node.has_input(2) else wanted
    cost = sum((attend_backward(node, sizes, reached) for sizes in _packed_sizes(node)), FREE)
    if projects:
        cost += products(_projected(node) * node.inputs[0].shape[1], len(wanted & {0, 1}))
    return cost + summed(node, bias_index, _projected(node)) if bias_index in wanted else cost


_PACKED: Facts = ATTENTION | {"domain": MICROSOFT, "shape": _outputs, "gradient": _packed_gradient}


@op("PackedMultiHeadAttention", like=_PACKED, bias=3, weights=(0, 1, 2, 3))
def packed_attention(node: Node) -> Cost:
    """As ai.onnx's Attention, for each sequence. The lengths of several sequences must be known."""
    return sum((attend(node, sizes, 6) for sizes in _packed_sizes(node)), bias(node, _projected(node)))


@op("PackedAttention", like=_PACKED, operands=(0, 1), bias=2, weights=(0, 1, 2), traits=SEVERAL_PRODUCTS)
def packed_projected_attention(node: Node) -> Cost:
    """As MatMul for the projection, then as PackedMultiHeadAttention."""
    projection = macs(projected=_projected(node), depth=node.inputs[1].shape[0]) + bias(node, _projected(node))
    return sum((attend(node, sizes, 5) for sizes in _packed_sizes(node)), projection)


def _paged_sizes(node: Node) -> list[Sizes]:
    lengths, pasts = _lengths(node, 5), _given(node, 6)
    room = node.inputs[7].shape[1] * node.inputs[3].shape[1]
    if len(pasts) != len(lengths) or not all(0 <= past <= room - new for past, new in zip(pasts, lengths, strict=True)):
        raise misfit(node, f"the lengths in '{node.inputs[6].name}' do not fit its pages of {room:,} tokens a sequence")
    return _sequences(lengths, pasts, (node.attribute("num_heads"), node.attribute("kv_num_heads")), _widths(node))


_PAGED = Preparation(cosines=8, scales=(12, 13))


@op("PagedAttention", like=_PACKED, weights=(0, 1, 2, 11, 12, 13), gradient=_PAGED.gradient(_paged_sizes))
def paged_attention(node: Node) -> Cost:
    """As GroupQueryAttention, for each sequence. The past lengths, and those of several sequences, must be known."""
    return sum((attend(node, sizes) + _PAGED.forward(node, sizes) for sizes in _paged_sizes(node)), FREE)
