"""Keep an operator that has no ONNX form as a node of its own type, with the shapes that the file knows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxflops_converters.tflite import tensor_data
from onnxflops_converters.tflite.emitter import Value, names_of
from onnxflops_converters.tflite.model import FLEX_PREFIX, Dims, LiteTensor
from onnxflops_converters.tflite.scope import OpContext, require
from onnxflops_ir.graph import TENSORFLOW, TFLITE


def keep(
    op: OpContext,
    *,
    shapes: Sequence[Dims] | None = None,
    attributes: Mapping[str, Any] | None = None,
    reason: str = "",
) -> list[Value]:
    operator, emit = op.operator, op.emit
    inputs = [op[at] if op.has(at) and not op.stored(at).is_handle else None for at in range(len(operator.inputs))]
    require(shapes is None or len(shapes) == len(operator.outputs), "it has the wrong number of outputs")
    outputs = [
        Value(
            emit.fresh_name(op.type),
            np.dtype(np.float32) if tensor.quantization else tensor_data.graph_dtype(tensor.dtype),
            _stored_shape(op, tensor) if shapes is None else shapes[position],
        )
        for position, tensor in enumerate(operator.outputs)
    ]
    results = outputs or [Value(emit.fresh_name(op.type), np.dtype(np.int64), ())]
    if not outputs:  # it runs for its effect, and must not look dead
        op.scope.variables[operator] = results[0]
    domain, op_type = (TENSORFLOW, op.type.removeprefix(FLEX_PREFIX)) if operator.is_flex else (TFLITE, op.type)
    options = attributes or op.options
    emit.add_opaque(domain, op_type, names_of(inputs), [value.info() for value in results], options, reason)
    op.translation.opaque.add(operator)
    return outputs


def _stored_shape(op: OpContext, tensor: LiteTensor) -> Dims | None:
    if not (tensor.shape or tensor.has_rank):
        return () if tensor.dtype in ("resource", "variant") else None
    operands = [(item, op.scope.stored(item)) for item in op.operator.operands if not item.is_complex]
    changed = any(value.dims != item.shape or (value.compute and not item.is_constant) for item, value in operands)
    dims = list(tensor.declared)
    if op.translation.resized and changed:
        dims = [None] * len(dims)
    if len(dims) > 1 and tensor.declared[0] is None:
        batched = (value for item, value in operands if len(item.declared) > 1 and item.declared[0] is None)
        dims[0] = next((value.dims[0] for value in batched if value.dims), None)
    return (*dims, 2) if tensor.is_complex else tuple(dims)
