"""Remove dropout that a switch has turned off.

TensorFlow writes it `x / keep * floor(keep + uniform)`, or with `uniform >= rate` as a factor or a selector. Following
the range of the random numbers shows, for any of these decompositions, that the mask is all ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnxflops_converters.tensorflow.graph.builder import TfValue

Bounds = tuple[float, float]


def _bounds(value: TfValue) -> Bounds | None:
    if value.constant is not None and value.constant.size == 1:
        return (float(value.constant.item()),) * 2
    return value.bounds


def with_bounds(op: Any, inputs: Sequence[TfValue], result: TfValue) -> TfValue:
    if op.type in ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"):
        return replace(result, bounds=(0.0, 1.0))
    if not any(value.bounds for value in inputs):
        return result
    known = [bounds for value in inputs if (bounds := _bounds(value))]
    if len(known) < len(inputs):
        return result
    bounds = _result_bounds(op, known[0], known[-1])
    return replace(result, bounds=bounds, from_switch=any(value.from_switch for value in inputs))


def _result_bounds(op: Any, first: Bounds, second: Bounds) -> Bounds | None:
    if op.type in ("Add", "AddV2"):
        return first[0] + second[0], first[1] + second[1]
    if op.type == "Mul" and min(first[0], second[0]) >= 0:
        return first[0] * second[0], first[1] * second[1]
    if op.type == "Floor" and math.isfinite(first[0]) and first[1] <= math.floor(first[0]) + 1:
        return (math.floor(first[0]),) * 2
    if (op.type == "GreaterEqual" and first[0] >= second[1]) or (op.type == "Cast" and first == (1, 1)):
        return 1, 1
    return None


def unchanged_operand(op: Any, inputs: Sequence[TfValue]) -> TfValue | None:
    """The operand that the op returns as it is, because a switch made the other one all ones."""
    pairs = {"Mul": [(0, 1), (1, 0)], "RealDiv": [(1, 0)], "Div": [(1, 0)], "Select": [(0, 1)], "SelectV2": [(0, 1)]}
    for factor, operand in pairs.get(op.type, []):
        is_one = inputs[factor].from_switch and _bounds(inputs[factor]) == (1, 1)
        if is_one and inputs[operand].tensor.shape == op.outputs[0].shape:
            return inputs[operand]
    return None
