"""TensorFlow's tensor lists, which carry a loop's results as Flex ops. Each is an ONNX sequence."""

from __future__ import annotations

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tflite.emitter import Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.scope import OpContext


def _items(op: OpContext) -> Value:
    if not op[0].is_sequence:
        raise UnsupportedError("its list comes from an operator without an ONNX form")
    return op[0]


@translates("FlexTensorListFromTensor")
def list_from_tensor(op: OpContext) -> Value:
    return op.emit("SplitToSequence", op[0], keepdims=0)


@translates("FlexTensorListReserve")
def list_reserve(op: OpContext) -> Value:
    if op.option("element_dtype") != 1:  # TensorFlow's DT_FLOAT
        raise UnsupportedError("its items are not float32")
    # Sizes that are still open are those of items that the loop overwrites.
    item_shape = [max(size, 1) for size in op[0].ints()] if op[0].compute else []
    zeros = op.emit("Expand", op.emit.constant(0, np.float32), op.emit.vector(op[1], item_shape))
    return op.emit("SplitToSequence", zeros, keepdims=0)


@translates("FlexTensorListGetItem")
def list_get(op: OpContext) -> Value:
    return op.emit("SequenceAt", _items(op), op.emit.scalar(op[1]))


@translates("FlexTensorListSetItem")
def list_set(op: OpContext) -> Value:
    position = op.emit.scalar(op[1])
    return op.emit("SequenceInsert", op.emit("SequenceErase", _items(op), position), op[2], position)


@translates("FlexTensorListStack")
def list_stack(op: OpContext) -> Value:
    return op.emit("ConcatFromSequence", _items(op), axis=0, new_axis=1)


@translates("FlexTensorListLength")
def list_length(op: OpContext) -> Value:
    return op.emit("SequenceLength", _items(op))
