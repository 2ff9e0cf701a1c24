"""The TensorFlow ops in a TFLite file that hold contractions or carry a loop's results."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tflite import custom_options
from onnxflops_converters.tflite.emitter import Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.ops.convolution import Window, convolve, convolve_transposed, pool
from onnxflops_converters.tflite.ops.matmul import multiply_matrices
from onnxflops_converters.tflite.scope import OpContext, require


def _channels_last_options(op: OpContext) -> dict[str, Any]:
    options = custom_options.parse(op.operator)
    if options.get("data_format", "").startswith("NC") or options.get("padding") == "EXPLICIT":
        raise UnsupportedError("it has its channels first, or explicit padding")
    return options


def _window(op: OpContext, kernel: list[int] | None = None) -> Window:
    options = _channels_last_options(op)
    require({"strides", "padding"} <= options.keys() and (kernel or "ksize" in options), "it lacks its window")
    strides = options["strides"]
    dilations = options.get("dilations", [1] * len(strides))
    return Window(kernel or options["ksize"][1:-1], strides[1:-1], dilations[1:-1], options["padding"] == "SAME")


def _onnx_kernel(op: OpContext, kernel: Value) -> Value:
    return op.emit.transpose(kernel, [kernel.rank - 1, kernel.rank - 2, *range(kernel.rank - 2)])


@translates("FlexConv2D", "FlexConv3D", "FlexDepthwiseConv2dNative")
def convolution(op: OpContext) -> Value:
    kernel = op.emit("Reshape", op[1], [0, 0, 1, -1]) if "Depthwise" in op.type else op[1]
    return convolve(op, op[0], _onnx_kernel(op, kernel), None, _window(op, kernel.sizes(0, -2)))


@translates("FlexConv2DBackpropInput", "FlexConv3DBackpropInputV2")
def transposed_convolution(op: OpContext) -> Value:
    window = _window(op, op[1].sizes(0, -2))
    return convolve_transposed(op, op[2], _onnx_kernel(op, op[1]), None, window, op[0].ints()[1:-1])


@translates("FlexMaxPool", "FlexMaxPool3D", "FlexAvgPool", "FlexAvgPool3D")
def pooling(op: OpContext) -> Value:
    return pool(op, "MaxPool" if "Max" in op.type else "AveragePool", op[0], _window(op))


@translates("FlexBiasAdd")
def bias_add(op: OpContext) -> Value:
    _channels_last_options(op)
    return op.emit("Add", op[0], op[1])


@translates("FlexMatMul", "FlexBatchMatMul", "FlexBatchMatMulV2", "FlexBatchMatMulV3")
def matmul(op: OpContext) -> Value:
    options = custom_options.parse(op.operator)
    flags = ("transpose_a", "transpose_b") if op.type == "FlexMatMul" else ("adj_x", "adj_y")
    return multiply_matrices(op, *(options.get(flag, False) for flag in flags))


@translates("FlexEinsum")
def einsum(op: OpContext) -> Value:
    equation = custom_options.parse(op.operator).get("equation")
    require(equation, "it has no equation")
    return op.emit("Einsum", *op.inputs(), equation=equation)


def _items(op: OpContext) -> Value:
    """A tensor list is an ONNX sequence."""
    if not op[0].is_sequence:
        raise UnsupportedError("its list comes from an operator without an ONNX form")
    return op[0]


@translates("FlexTensorListFromTensor")
def list_from_tensor(op: OpContext) -> Value:
    return op.emit("SplitToSequence", op[0], keepdims=0)


@translates("FlexTensorListReserve")
def list_reserve(op: OpContext) -> Value:
    if custom_options.parse(op.operator).get("element_dtype") != 1:  # TensorFlow's DT_FLOAT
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
