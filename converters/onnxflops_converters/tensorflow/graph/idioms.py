"""Recognise functions that TensorFlow or Keras write with extra ops, so that they cost what they do elsewhere.

The ops are those of the scratch graph, which has shapes, and no calls or identities.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from onnxflops_converters.tensorflow.graph.ops import TfOp


def mark_helpers(sources: Mapping[Any, TfOp]) -> None:
    for op, source in sources.items():
        if op.type in ("Conv2D", "Conv3D") and _is_identity(op.inputs[1], sources):
            source.is_helper = True
        if op.type == "TopKV2":
            for part in _sort_negations(op):
                sources[part].is_helper = True


def _sort_negations(top_k: Any) -> list[Any]:
    """`tf.sort` ascends by taking all of `-x` from the largest down, and negating that. For integers it is `-x - 1`."""
    data, count = top_k.inputs
    is_whole = top_k.outputs[0].shape == data.shape and (
        count.op.type == "StridedSlice" or data.shape[-1:].is_fully_defined()
    )
    negated = _before(data, "Transpose")
    parts = (
        [negated.op, negated.op.inputs[0].op] if negated.op.type == "Sub" and data.dtype.is_integer else [negated.op]
    )
    if not is_whole or parts[-1].type != "Neg" or not all(_only_reader(part) for part in parts):
        return []
    after = _only_reader(top_k)
    after = _only_reader(after) if after and after.type == "Transpose" else after
    if after and after.type == "Neg":
        parts += [after, *(op for op in after.outputs[0].consumers() if op.type == parts[0].type == "Sub")]
    return parts


def _only_reader(op: Any) -> Any:
    readers = [reader for reader in op.outputs[0].consumers() if reader.type not in ("Shape", "Rank")]
    return readers[0] if len(readers) == 1 else None


def _is_identity(kernel: Any, sources: Mapping[Any, TfOp]) -> bool:
    """Keras 3 extracts patches by a convolution with a reshaped `tf.eye`. No weight's value is read to tell."""
    matrix = _before(kernel, "Reshape")
    if matrix.op.type != "MatrixDiagV3" or matrix.shape != [kernel.shape[-1]] * 2:
        return False
    return bool(re.search(r"\beye(_\d+)?/ones:0$", sources[matrix.op].inputs[0]))


def _before(tensor: Any, op_type: str) -> Any:
    return tensor.op.inputs[0] if tensor.op.type == op_type else tensor
