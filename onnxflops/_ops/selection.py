"""Searching and sorting. The true work depends on the order of the data, so these are textbook figures."""

from __future__ import annotations

from math import prod

from onnxflops._ops.gradients import PASSES
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, TRANSCENDENTAL
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import Node
from onnxflops_ir.record import RANDOM, op

# Four corners of the intersection, two clamps and the threshold; two sides, their product, the union and the ratio.
OVERLAP = 7 * COMPARISON + 6 * ARITHMETIC


def search_depth(length: int) -> int:
    """ceil(log2(length))"""
    return max(length - 1, 0).bit_length()


def best_of(node: Node) -> tuple[int, int, int] | None:
    """Sorting integers only puts choices in order that were made before."""
    scores = node.inputs[0]
    if "float" not in scores.dtype or not scores.shape or not scores.size:
        return None
    options = scores.shape[node.attribute("axis", -1 if node.op == "TopK" else 0)]
    tokens = scores.size // options
    return tokens, options, node.outputs[0].size // tokens


@op("TopK", family="reduction", weights=(0,), shaping=(1,), gradient=PASSES, choice=best_of)
def top_k(node: Node) -> Cost:
    """(length − 1) × ceil(log2(k + 1)) comparisons per row."""
    shape, axis = list(node.inputs[0].shape), node.attribute("axis", -1)
    length, k = shape.pop(axis), node.outputs[0].shape[axis]
    return (search_depth(k + 1) * COMPARISON).on(rows=prod(shape), candidates=max(length - 1, 0))


@op("Unique", family="other")
def unique(node: Node) -> Cost:
    """I × ceil(log2 n) comparisons to sort n elements or slices."""
    data, axis = node.inputs[0], node.attribute("axis")
    return (search_depth(data.size if axis is None else data.shape[axis]) * COMPARISON).on(elements=data.size)


@op("NonZero", family="other")
def non_zero(node: Node) -> Cost:
    """I comparisons."""
    return COMPARISON.on(elements=node.inputs[0].size)


@op("NonMaxSuppression", family="other", weights=())
def non_max_suppression(node: Node) -> Cost:
    """ceil(log2 boxes) comparisons per score to sort, and 13 for the overlap of each selected box with every other."""
    scores = node.inputs[1]
    boxes = scores.shape[-1]
    sorting = (search_depth(boxes) * COMPARISON).on(scores=scores.size)
    return sorting + OVERLAP.on(selected=node.outputs[0].shape[0], other_boxes=max(boxes - 1, 0))


@op("Multinomial", family="other", traits=RANDOM)
def multinomial(node: Node) -> Cost:
    """An exponential and an addition per class, and ceil(log2 classes) comparisons per sample."""
    logits = node.inputs[0]
    search = (search_depth(logits.shape[-1]) * COMPARISON).on(samples=node.outputs[0].size)
    return (TRANSCENDENTAL + ARITHMETIC).on(classes=logits.size) + search
