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


def _is_identity(kernel: Any, sources: Mapping[Any, TfOp]) -> bool:
    """Keras 3 extracts patches by a convolution with a reshaped `tf.eye`. No weight's value is read to tell."""
    matrix = _before(kernel, "Reshape")
    if matrix.op.type != "MatrixDiagV3" or matrix.shape != [kernel.shape[-1]] * 2:
        return False
    return bool(re.search(r"\beye(_\d+)?/ones:0$", sources[matrix.op].inputs[0]))


def _before(tensor: Any, op_type: str) -> Any:
    return tensor.op.inputs[0] if tensor.op.type == op_type else tensor
