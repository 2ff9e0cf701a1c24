"""Find the results that rounding decides, because a discrete choice such as a top-k or a threshold sits on a tie."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from math import prod

import numpy as np

from onnxflops._trace.dataflow import made_from
from onnxflops._validation import metrics
from onnxflops_ir.graph import Array, Node, Tensor
from onnxflops_ir.record import CONVERTS, RESHAPES

Values = Mapping[str, Array]
_NUDGES = 12  # a tie falls the same way in all of them once in 4,096 times
_NUDGE_SIZE = 0.1  # of the bound


def chooses(node: Node) -> bool:
    """Whether it ranks something, or turns real numbers into indices or truth values."""
    if _ranks(node) and not node.inputs[0].constant:
        return True
    reads_reals = any("float" in tensor.dtype and not tensor.constant for tensor in node.inputs)
    return reads_reals and any(t.dtype in ("bool", "int32", "int64") and not t.constant for t in node.outputs)


def _ranks(node: Node) -> bool:
    return node.op in ("TopK", "ArgMax", "ArgMin") and not node.domain


def ranking_behind(tensor: Tensor) -> Node | None:
    """The top-k, sort or argmax of which the tensor is a result."""
    node = made_from(tensor, RESHAPES | CONVERTS).producer
    return node if node is not None and _ranks(node) and node.runs == 1 else None


def is_as_good(tensor: Tensor, ranking: Node, scores: Array, wanted: Array, got: Array) -> bool:
    """Whether two results of a ranking differ only in which of equal scores they took, or in an order left open."""
    shape, axis = ranking.outputs[0].dims, ranking.attribute("axis", -1 if ranking.op == "TopK" else 0)
    if shape is None or wanted.shape != got.shape or wanted.size != prod(shape):
        return False
    kept = list(scores.shape)
    kept[axis] = -1
    results = [result.reshape(kept) for result in (wanted, got)]
    if made_from(tensor, RESHAPES | CONVERTS) is ranking.outputs[-1]:
        results = [places.astype(np.int64) for places in results]
        if any(places.min() < 0 or places.max() >= scores.shape[axis] for places in results):
            return False
        results = [np.take_along_axis(scores, places, axis) for places in results]
    if not ranking.attribute("sorted", 1):
        results = [np.sort(result, axis) for result in results]
    return np.array_equal(results[0], results[1], equal_nan=True)


def nudged(feeds: Values, fixed: Collection[str], bound: float) -> Iterator[Values]:
    """The feeds, with the real-valued ones moved by far less than validation allows, in pairs of opposite moves."""
    random = np.random.default_rng(0)
    real = {name: array for name, array in feeds.items() if array.dtype.kind == "f" and name not in fixed}
    for _ in range(_NUDGES // 2):
        moves = {name: random.uniform(-1, 1, x.shape) * _NUDGE_SIZE * bound * _typical(x) for name, x in real.items()}
        for sign in (1, -1):
            moved = {name: np.asarray(x + sign * moves[name]).astype(x.dtype) for name, x in real.items()}
            yield {**feeds, **moved}


def settled(wanted: Array, got: Array, nudged: Collection[Array], bound: float) -> Array | None:
    """`got`, with the original's elements in place of those that a nudge changes. None if too little is left."""
    for other in nudged:
        if metrics.distance(wanted, other, centred=True) <= bound:
            return other
    if any(other.shape != got.shape for other in nudged):
        return None
    if wanted.shape != got.shape:
        return got
    tolerance = 0 if metrics.is_discrete(got) else bound * _typical(got)
    tied = np.any([~np.isclose(other, got, rtol=0, atol=tolerance, equal_nan=True) for other in nudged], axis=0)
    return None if np.mean(tied) > 0.5 else np.where(tied, wanted, got)


def _typical(array: Array) -> float:
    finite = np.abs(array[np.isfinite(array)].astype(np.float64))
    return float(finite.mean()) if finite.size else 0.0
