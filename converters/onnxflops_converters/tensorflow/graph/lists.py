"""TF2 tensor lists and TF1 TensorArrays, as stacked tensors. A TensorArray's content travels on its flow tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.builder import Item, Shape, TensorList, TfBuilder, TfValue
from onnxflops_converters.tensorflow.graph.joined_lists import CONCATENATIONS
from onnxflops_converters.tensorflow.graph.ops import TfOp, declared_shape
from onnxflops_converters.tensorflow.graph.variables import Handler, tensor_of


def filled(builder: TfBuilder, tensors: TensorList, element_shape: Shape) -> TfValue:
    """The list's items: zeros, if nothing was written yet."""
    if tensors.items is not None:
        return tensors.items
    if element_shape is None:
        raise UnsupportedError
    if tensors.is_joined:
        rest = [size for size in element_shape if size is not None]
        if len(rest) < len(element_shape):
            raise UnsupportedError
        nothing = builder.emit("Expand", builder.zero(tensors.dtype), builder.integers(0, *rest))
        return builder.value(nothing, tensors.dtype, (0, *rest))
    sizes = [1 if size is None else size for size in element_shape]  # the first write stretches an open one
    length = builder.emit("Reshape", builder.as_int64(tensors.size), builder.integers(1))
    shape = builder.emit("Concat", length, builder.integers(*sizes), axis=0) if sizes else length
    known_length = None if tensors.size.constant is None else int(tensors.size.constant)
    zeros = builder.emit("Expand", builder.zero(tensors.dtype), shape)
    return builder.value(zeros, tensors.dtype, (known_length, *element_shape))


def _list(item: Item) -> TensorList:
    if not isinstance(item, TensorList):
        raise UnsupportedError
    return item


def _items(builder: TfBuilder, item: Item) -> TfValue:
    tensors = _list(item)
    if tensors.items is None and None in (tensors.element_shape or ()):
        raise UnsupportedError
    return filled(builder, tensors, tensors.element_shape)


def _length(builder: TfBuilder, items: TfValue) -> TfValue:
    if items.dims[0] is not None:
        return builder.constant(np.int32(items.dims[0]))
    length = builder.emit("Gather", builder.emit("Shape", items), builder.literal(0, tf.int64))
    return builder.value(builder.emit("Cast", length, to=onnx.TensorProto.INT32), tf.int32, ())


def _stacked(builder: TfBuilder, items: TfValue, grows: bool = False) -> TensorList:
    return TensorList(_length(builder, items), items.dtype, items, grows)


def _taken(builder: TfBuilder, item: Item, index: Item) -> list[Item]:
    items, indices = _items(builder, item), tensor_of(index)
    if indices.constant is not None and np.array_equal(indices.constant, np.arange(items.dims[0] or 0)):
        return [items]
    return [builder.value(builder.emit("Gather", items, indices), items.dtype, (*indices.dims, *items.dims[1:]))]


def _written(builder: TfBuilder, tensors: TensorList, index: TfValue, element: TfValue, grows: bool) -> list[Item]:
    if tensors.is_joined:
        joined = element.name if tensors.items is None else builder.emit("Concat", tensors.items, element, axis=0)
        return [replace(tensors, items=builder.value(joined, element.dtype, (None, *element.dims[1:])))]
    items = filled(builder, tensors, element.shape)
    if not tf.TensorShape(items.dims[1:]).is_compatible_with(element.shape):
        raise UnsupportedError
    position = builder.emit("Reshape", builder.as_int64(index), builder.integers(1))
    stack, length = items.name, items.dims[0]
    if None in items.dims[1:]:
        if tensors.is_ragged:
            raise UnsupportedError
        stack = builder.emit("Expand", stack, builder.emit("Shape", element))
    if grows:
        beyond = builder.emit("Sub", position, builder.emit("Shape", items, end=1))
        lacking = builder.emit("Max", builder.emit("Add", beyond, builder.integers(1)), builder.integers(0))
        pads = builder.emit("Concat", builder.integers(0), lacking, axis=0)
        stack, length = builder.emit("Pad", stack, pads, "", builder.integers(0)), None
    row = builder.emit("Unsqueeze", element, builder.integers(0))
    stack = builder.emit("ScatterND", stack, builder.emit("Unsqueeze", position, builder.integers(0)), row)
    return [replace(tensors, items=builder.value(stack, items.dtype, (length, *items.dims[1:])))]


def _flag(op: TfOp, name: str) -> bool:
    return name in op.attr and bool(op.attr[name].b)


def _new_list(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    size = tensor_of(inputs[1]) if op.type == "TensorListReserve" else builder.constant(np.int32(0))
    dims = tensor_of(inputs[0]).constant
    shape = None if dims is None or not dims.ndim else tuple(int(dim) if dim >= 0 else None for dim in dims)
    dtype = tf.as_dtype(op.attr["element_dtype"].type)
    return [TensorList(size, dtype, element_shape=shape, is_joined=op.name in builder.joined_lists)]


def _new_array(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    size, dtype = tensor_of(inputs[0]), tf.as_dtype(op.attr["dtype"].type)
    shape = declared_shape(op.attr["element_shape"].shape) if "element_shape" in op.attr else None
    is_ragged = "identical_element_shapes" in op.attr and not _flag(op, "identical_element_shapes")
    is_joined = op.name in builder.joined_lists
    return [size, TensorList(size, dtype, None, _flag(op, "dynamic_size"), shape, is_ragged, is_joined)]


def _set_item(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    grows = _flag(op, "resize_if_index_out_of_bounds")
    return _written(builder, _list(inputs[0]), tensor_of(inputs[1]), tensor_of(inputs[2]), grows)


def _write(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    tensors = _list(inputs[3])
    return _written(builder, tensors, tensor_of(inputs[1]), tensor_of(inputs[2]), tensors.grows)


def _size(builder: TfBuilder, item: Item) -> TfValue:
    tensors = _list(item)
    return tensors.size if tensors.items is None else _length(builder, tensors.items)


def _push(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    return _written(builder, _list(inputs[0]), _size(builder, inputs[0]), tensor_of(inputs[1]), grows=True)


def _scatter(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    """Only as `unstack` uses it: every row in order, into an empty array."""
    indices, rows, tensors = tensor_of(inputs[1]), tensor_of(inputs[2]), _list(inputs[3])
    if indices.constant is None:
        in_order = indices.tensor.op.type == "Range"
    else:
        in_order = np.array_equal(indices.constant, np.arange(indices.constant.size))
    if tensors.items is not None or not in_order:
        raise UnsupportedError
    return [_stacked(builder, rows, tensors.grows)]


def _concatenate(builder: TfBuilder, op: TfOp, inputs: Sequence[Item]) -> list[Item]:
    tensors = _list(inputs[op.type == "TensorArrayConcatV3"])
    if not tensors.is_joined or tensors.items is None:
        raise UnsupportedError
    return [tensors.items]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(CONCATENATIONS, _concatenate),
    "TensorListReserve": _new_list,
    "EmptyTensorList": _new_list,
    "TensorListFromTensor": lambda builder, op, inputs: [_stacked(builder, tensor_of(inputs[0]))],
    "TensorListGetItem": lambda builder, op, inputs: _taken(builder, inputs[0], inputs[1]),
    "TensorListGather": lambda builder, op, inputs: _taken(builder, inputs[0], inputs[1]),
    "TensorListSetItem": _set_item,
    "TensorListPushBack": _push,
    "TensorListStack": lambda builder, op, inputs: [_items(builder, inputs[0])],
    "TensorListLength": lambda builder, op, inputs: [_size(builder, inputs[0])],
    "TensorArrayV3": _new_array,
    "TensorArrayScatterV3": _scatter,
    "TensorArrayReadV3": lambda builder, op, inputs: _taken(builder, inputs[2], inputs[1]),
    "TensorArrayGatherV3": lambda builder, op, inputs: _taken(builder, inputs[2], inputs[1]),
    "TensorArrayWriteV3": _write,
    "TensorArraySizeV3": lambda builder, op, inputs: [_size(builder, inputs[1])],
}
