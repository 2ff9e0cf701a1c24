"""The last steps of object detectors."""

from __future__ import annotations

from math import prod

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tflite import opaque
from onnxflops_converters.tflite.emitter import MismatchError, Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.scope import OpContext, require


@translates("TFLite_Detection_PostProcess")
def detection_post_process(op: OpContext) -> list[Value]:
    """Opaque, because ONNX would make the count depend on the data. Files seldom store its outputs' shapes."""
    batch, boxes, _ = op[0].shape
    if boxes not in (None, op[2].shape[0]):
        raise MismatchError(f"it has {op[2].shape[0]} anchors")
    limits = [op.option("max_detections", None), op.option("max_classes_per_detection", 1)]
    require(all(isinstance(limit, int) for limit in limits), "it has no limit on detections")
    rows = prod(limits)
    return opaque.keep(op, shapes=[(batch, rows, 4), (batch, rows), (batch, rows), (1,)])


@translates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(op: OpContext) -> list[Value]:
    emit, boxes, scores, limit = op.emit, op[0], op[1], op.vector(2)
    with_scores = op.type.endswith("V5")
    if with_scores and op[5].array().any():
        raise UnsupportedError("ONNX has no soft suppression")
    batched = emit("Unsqueeze", boxes, [0]), emit("Unsqueeze", scores, [0, 1])
    chosen = emit("Gather", emit("NonMaxSuppression", *batched, limit, op[3], op[4]), emit.constant(2), axis=1)

    def padded(found: Value) -> Value:
        zeros = emit("Expand", emit.constant(0, found.dtype), limit)
        return emit("Reshape", emit("Slice", emit("Concat", found, zeros, axis=0), [0], limit), limit)

    count = emit.cast(emit.scalar(emit.shape_of(chosen)), np.int32)
    return [padded(chosen), *([padded(emit("Gather", scores, chosen))] if with_scores else []), count]
