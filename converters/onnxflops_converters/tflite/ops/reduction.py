"""Reductions, scans along an axis, and selections."""

from __future__ import annotations

import numpy as np

from onnxflops_converters.tflite.emitter import Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.scope import OpContext

_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
    "REDUCE_PROD": "ReduceProd",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_ALL": "ReduceMin",
}


@translates(*_REDUCTIONS)
def reduction(op: OpContext) -> Value:
    data = op[0]
    axes = sorted(set(op.axes(op[1].ints(), data.rank))) if data.rank else []
    return op.emit(_REDUCTIONS[op.type], data, axes, keepdims=int(op.option("keepDims"))) if axes else data


@translates("ARG_MAX", "ARG_MIN")
def arg_extreme(op: OpContext) -> Value:
    data = op.emit.cast(op[0], np.int32) if op[0].dtype == bool else op[0]
    return op.emit("ArgMax" if op.type == "ARG_MAX" else "ArgMin", data, axis=op.axis(1, data.rank), keepdims=0)


@translates("CUMSUM")
def cumulative_sum(op: OpContext) -> Value:
    flags = {name: int(op.option(name)) for name in ("exclusive", "reverse")}
    return op.emit("CumSum", op[0], op.emit.scalar(op[1]), **flags)


@translates("TOPK_V2")
def top_k(op: OpContext) -> list[Value]:
    return op.emit.several(2, "TopK", op[0], op.vector(1))


@translates("UNIQUE")
def unique(op: OpContext) -> list[Value]:
    data = op.emit.cast(op[0], np.int64) if op[0].dtype.kind in "iu" else op[0]  # onnxruntime lacks the narrow types
    values, _, positions = op.emit.several(3, "Unique", data, sorted=0)
    return [values, positions]


@translates("WHERE")
def where(op: OpContext) -> Value:
    return op.emit("Transpose", op.emit("NonZero", op[0]), perm=[1, 0])
