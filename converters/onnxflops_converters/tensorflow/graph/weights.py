"""List a graph's parameters."""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxflops_converters.tensorflow.graph.layers import path_of
from onnxflops_converters.tensorflow.graph.ops import TfOp
from onnxflops_ir.network import Weight

_STATISTIC = re.compile(r"moving_(mean|var)|running_(mean|var)|ExponentialMovingAverage")
_FILLER = re.compile(r"(zeros|ones)(_like)?(_\d+)?")  # an initial state or a mask
_INDEX_TYPES = frozenset({"int32", "int64", "bool", "object"})


def describe(name: str, array: NDArray[Any], node: str | None, trainable: bool | None, layer: str = "") -> Weight:
    """Until the graph is converted, `tensors` names the TensorFlow node, and an empty `layer` is still to be found."""
    tensors = () if node is None else (node,)
    statistic = bool(_STATISTIC.search(name))
    return Weight(
        name, layer, array.size, array.dtype.name, array.nbytes, trainable, statistic, tensors, path_of(layer)
    )


def is_trained(name: str, key: int, owners: Sequence[tuple[Collection[int], Collection[int]]]) -> bool | None:
    """Whether a variable that TensorFlow calls trainable is so. Keras freezes a layer without changing that flag.

    An owner is a layer's variables and its trainable ones. The answer is unknown if the owners disagree, or if there
    is none and the `name` has a scope, as Keras's have.
    """
    if not (answers := {key in trained for held, trained in owners if key in held}):
        return None if "/" in name else True
    return answers.pop() if len(answers) == 1 else None


def of_constants(constants: Iterable[tuple[TfOp, NDArray[Any]]]) -> Iterator[Weight]:
    """The constants that may be weights."""
    for op, array in constants:
        is_filler = _FILLER.fullmatch(op.name.rpartition("/")[2]) and (array == array.flat[:1]).all()
        if array.dtype.name not in _INDEX_TYPES and not is_filler:
            yield describe(op.name.removesuffix("/resource"), array, op.name, None)


def stand_in(name: str, like: NDArray[Any]) -> NDArray[Any]:
    """Seeded values for a weight that has none, scaled so that a signal survives many layers."""
    if like.dtype.kind != "f":
        return like
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if like.ndim < 2:  # positive, since it may be a variance
        is_scale = re.search(r"var|gamma|scale", name.rpartition("/")[2])
        return np.asarray(random.uniform(*((0.5, 1.5) if is_scale else (0.01, 0.1)), like.shape), like.dtype)
    return random.normal(0, max(like[..., 0].size, 1) ** -0.5, like.shape).astype(like.dtype)


def is_random_state(name: str, array: NDArray[Any]) -> bool:
    return array.dtype.kind in "iu" and ("seed_generator" in name or "StateVar" in name)
