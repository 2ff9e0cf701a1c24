"""Ops that make tensors from sizes, hold them in sequences, or steer the graph. The tracer follows most of them."""

from __future__ import annotations

import math

import numpy as np
from onnx.numpy_helper import to_array

from onnxflops._ops.declarations import declare_free
from onnxflops._ops.gradients import PASSES
from onnxflops_ir.graph import INTERNAL, Array, Node, UncountableError
from onnxflops_ir.record import (
    EVERY_INPUT,
    IN_PLACE,
    KEEPS_INDICES,
    PLUMBING,
    RANDOM,
    SELECTS,
    STANDS_FOR_DATA,
    OutputTypes,
    declare,
)
from onnxflops_ir.values import required_value

_FROM_SIZES = "follows from constants and sizes"
_HOLDS_A_BODY = "the body is counted in its place"


def _fill(node: Node, shape: Array) -> Array:
    value = node.attribute("value")
    return np.broadcast_to(0 if value is None else to_array(value).reshape(()), node.outputs[0].shape)


def _range(node: Node, start: Array, limit: Array, delta: Array) -> Array:
    return np.asarray(start.item() + delta.item() * np.arange(node.outputs[0].size))


def _range_length(node: Node) -> OutputTypes:
    """Its bounds may be vectors of one element."""
    start, limit, delta = (required_value(tensor).item() for tensor in node.inputs)
    if not delta or not math.isfinite(steps := (limit - start) / delta):
        raise UncountableError(f"the range '{node.name}' has no end")
    return [((max(math.ceil(steps), 0),), node.inputs[0].dtype)]


declare_free("ConstantOfShape", reason=_FROM_SIZES, weights=(), shaping=(0,), kernel=_fill)
declare_free("Range", reason=_FROM_SIZES, weights=(), shape=_range_length, kernel=_range)
declare_free("EyeLike", "Shape", "Size", reason=_FROM_SIZES, weights=(), shape_only_inputs=(0,))
declare_free("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", reason=_FROM_SIZES, weights=())
declare_free("Constant", "OptionalHasElement", "SequenceLength", reason=_FROM_SIZES)
declare_free(
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    reason="draws random numbers",
    weights=(),
    traits=RANDOM,
)
declare_free(
    *("ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"),
    reason="handles text or file formats",
)

declare_free("ConcatFromSequence", "SequenceConstruct", "SequenceEmpty", "Optional", "OptionalGetElement")
declare_free("SequenceAt", "SequenceErase", weights=(0,))
declare_free("SequenceInsert", weights=(0, 1))
declare_free("SplitToSequence", weights=(0,), traits=KEEPS_INDICES)

declare_free("If", reason=_HOLDS_A_BODY, weights=())
declare_free("Loop", reason=_HOLDS_A_BODY, weights=EVERY_INPUT[2:])
declare_free("Scan", "SequenceMap", reason=_HOLDS_A_BODY)
declare("LoopInput", domain=INTERNAL, traits=PLUMBING | SELECTS | KEEPS_INDICES, gradient=PASSES)
declare("LoopOutput", domain=INTERNAL, traits=PLUMBING | IN_PLACE, gradient=PASSES)
# A constant to the graph that is data all the same: a state, or what came through Python.
declare("AsData", domain=INTERNAL, traits=PLUMBING | STANDS_FOR_DATA, gradient=PASSES)
