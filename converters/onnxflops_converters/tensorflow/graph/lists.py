"""TF2 tensor lists and TF1 TensorArrays, as stacked tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.builder import Item, Shape, TensorList, TfBuilder, TfValue, expect
from onnxflops_converters.tensorflow.graph.joined_lists import CONCATENATIONS
from onnxflops_converters.tensorflow.graph.ops import TfOp, declared_shape
from onnxflops_ir.builder import Translators

# Each takes the builder and the op's `operands`, and returns the op's output, or a list of its outputs.
HANDLERS = Translators()


def operands(op: TfOp, inputs: Sequence[Item]) -> Sequence[Item]:
    """Put the list first. A TensorArray's content travels on its flow, the last input, so its handle is dropped."""
    has_flow = op.type.startswith("TensorArray") and op.type != "TensorArrayV3"
    return [inputs[-1], *inputs[1:-1]] if has_flow else inputs


def filled(g: TfBuilder, tensors: TensorList, element_shape: Shape) -> TfValue:
    """The list's items: zeros, if nothing was written yet."""
    if tensors.items is not None:
        return tensors.items
    if element_shape is None:
        raise UnsupportedError
    if tensors.is_joined:
        rest = [size for size in element_shape if size is not None]
        if len(rest) < len(element_shape):
            raise UnsupportedError
        nothing = g("Expand", g.zero(tensors.dtype), [0, *rest])
        return g.value(nothing, tensors.dtype, (0, *rest))
    sizes = [1 if size is None else size for size in element_shape]  # the first write stretches an open one
    length = g("Reshape", g.as_int64(tensors.size), [1])
    shape = g("Concat", length, [*sizes], axis=0) if sizes else length
    known_length = None if tensors.size.constant is None else int(tensors.size.constant)
    zeros = g("Expand", g.zero(tensors.dtype), shape)
    return g.value(zeros, tensors.dtype, (known_length, *element_shape))


def _length(g: TfBuilder, items: TfValue) -> TfValue:
    if items.dims[0] is not None:
        return g.constant(np.int32(items.dims[0]))
    length = g("Gather", g("Shape", items), g.literal(0, tf.int64))
    return g.value(g("Cast", length, to=onnx.TensorProto.INT32), tf.int32, ())


def _flag(op: TfOp, name: str) -> bool:
    return name in op.attr and bool(op.attr[name].b)


@HANDLERS.register("TensorListReserve EmptyTensorList")
def new_list(g: TfBuilder, element_shape: Item, count: Item) -> TensorList:
    size = expect(TfValue, count) if g.op.type == "TensorListReserve" else g.constant(np.int32(0))
    dims = expect(TfValue, element_shape).constant
    shape = None if dims is None or not dims.ndim else tuple(int(dim) if dim >= 0 else None for dim in dims)
    dtype = tf.as_dtype(g.op.attr["element_dtype"].type)
    return TensorList(size, dtype, element_shape=shape, is_joined=g.op.name in g.joined_lists)


@HANDLERS.register("TensorArrayV3")
def new_array(g: TfBuilder, count: Item) -> list[Item]:
    op, size = g.op, expect(TfValue, count)
    dtype, is_joined = tf.as_dtype(op.attr["dtype"].type), op.name in g.joined_lists
    shape = declared_shape(op.attr["element_shape"].shape) if "element_shape" in op.attr else None
    is_ragged = "identical_element_shapes" in op.attr and not _flag(op, "identical_element_shapes")
    return [size, TensorList(size, dtype, None, _flag(op, "dynamic_size"), shape, is_ragged, is_joined)]


@HANDLERS.register("TensorListFromTensor")
def unstack(g: TfBuilder, rows: Item, *_: Item) -> TensorList:
    items = expect(TfValue, rows)
    return TensorList(_length(g, items), items.dtype, items)


@HANDLERS.register("TensorArrayScatterV3")
def scatter(g: TfBuilder, item: Item, index: Item, rows: Item) -> TensorList:
    """Supports only the scatter of `TensorArray.unstack`: every row in order, into an empty array."""
    tensors, indices = expect(TensorList, item), expect(TfValue, index)
    if indices.constant is None:
        in_order = indices.tensor.op.type == "Range"
    else:
        in_order = np.array_equal(indices.constant, np.arange(indices.constant.size))
    if tensors.items is not None or not in_order:
        raise UnsupportedError
    return replace(unstack(g, rows), grows=tensors.grows)


@HANDLERS.register("TensorListStack")
def stack(g: TfBuilder, item: Item, *_: Item) -> TfValue:
    tensors = expect(TensorList, item)
    if tensors.items is None and None in (tensors.element_shape or ()):
        raise UnsupportedError
    return filled(g, tensors, tensors.element_shape)


@HANDLERS.register("TensorListLength TensorArraySizeV3")
def size_of(g: TfBuilder, item: Item) -> TfValue:
    tensors = expect(TensorList, item)
    return tensors.size if tensors.items is None else _length(g, tensors.items)


@HANDLERS.register("TensorListGetItem TensorListGather TensorArrayReadV3 TensorArrayGatherV3")
def read(g: TfBuilder, item: Item, index: Item, *_: Item) -> TfValue:
    items, indices = stack(g, item), expect(TfValue, index)
    if indices.constant is not None and np.array_equal(indices.constant, np.arange(items.dims[0] or 0)):
        return items
    return g.value(g("Gather", items, indices), items.dtype, (*indices.dims, *items.dims[1:]))


@HANDLERS.register("TensorListSetItem TensorArrayWriteV3")
def write(g: TfBuilder, item: Item, index: Item, value: Item, *, appends: bool = False) -> TensorList:
    tensors, element = expect(TensorList, item), expect(TfValue, value)
    if tensors.is_joined:
        joined = element.name if tensors.items is None else g("Concat", tensors.items, element, axis=0)
        return replace(tensors, items=g.value(joined, element.dtype, (None, *element.dims[1:])))
    items = filled(g, tensors, element.shape)
    if not tf.TensorShape(items.dims[1:]).is_compatible_with(element.shape):
        raise UnsupportedError
    position = g("Reshape", g.as_int64(expect(TfValue, index)), [1])
    rows, length = items.name, items.dims[0]
    if None in items.dims[1:]:
        if tensors.is_ragged:
            raise UnsupportedError
        rows = g("Expand", rows, g("Shape", element))
    if appends or tensors.grows or _flag(g.op, "resize_if_index_out_of_bounds"):
        beyond = g("Sub", position, g("Shape", items, end=1))
        lacking = g("Max", g("Add", beyond, [1]), [0])
        rows, length = g("Pad", rows, g("Concat", [0], lacking, axis=0), "", [0]), None
    row = g("Unsqueeze", element, [0])
    rows = g("ScatterND", rows, g("Unsqueeze", position, [0]), row)
    return replace(tensors, items=g.value(rows, items.dtype, (length, *items.dims[1:])))


@HANDLERS.register("TensorListPushBack")
def append(g: TfBuilder, item: Item, value: Item) -> TensorList:
    return write(g, item, size_of(g, item), value, appends=True)


@HANDLERS.register(*CONCATENATIONS)
def concatenate(g: TfBuilder, item: Item, *_: Item) -> TfValue:
    tensors = expect(TensorList, item)
    if not tensors.is_joined or tensors.items is None:
        raise UnsupportedError
    return tensors.items
