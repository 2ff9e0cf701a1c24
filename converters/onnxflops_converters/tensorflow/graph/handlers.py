"""Handlers for the ops that tf2onnx lacks, gets wrong for weights that it cannot see, or converts with extra work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.builder import TfBuilder, TfValue, onnx_type
from onnxflops_converters.tensorflow.graph.ops import TfOp

# Takes the op in the scratch graph. Returns the result's name, or None to leave the op to tf2onnx.
Handler = Callable[[TfBuilder, Any, Sequence[TfValue]], str | None]


def _bias_add(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    data, bias = inputs
    if op.type == "BiasAdd" and op.get_attr("data_format").startswith(b"NC") and len(data.dims) > 2:
        return builder.emit(
            "Add", data, builder.emit("Unsqueeze", bias, builder.integers(*range(1, len(data.dims) - 1)))
        )
    return builder.emit("Add", data, bias)


def _select(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    condition, chosen, other = inputs
    mask = condition.name
    if op.type == "Select" and len(condition.dims) == 1 < len(chosen.dims):  # one choice for each row
        mask = builder.emit("Unsqueeze", mask, builder.integers(*range(1, len(chosen.dims))))
    if chosen.dtype.is_complex:
        raise UnsupportedError
    if chosen.dtype.is_bool:  # which onnxruntime's Where does not take
        rest = builder.emit("And", builder.emit("Not", mask), other)
        return builder.emit("Or", builder.emit("And", mask, chosen), rest)
    return builder.emit("Where", mask, chosen, other)


def _equal_strings(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str | None:
    return builder.emit("Equal", *inputs) if inputs[0].dtype == tf.string else None


def _not_equal(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str | None:
    dtype = inputs[0].dtype
    if dtype.is_complex:
        return None
    is_narrow = dtype.is_integer and dtype not in (tf.int32, tf.int64)  # onnxruntime does not compare these
    return builder.function("NotEqual", *(builder.as_int64(value) if is_narrow else value for value in inputs))


def _of_floats(name: str, of_integers: Handler | None = None) -> Handler:
    """A handler that adds one of our own ops."""

    def handler(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str | None:
        if inputs[0].dtype.is_floating:
            return builder.function(name, *inputs)
        return of_integers(builder, op, inputs) if of_integers and inputs[0].dtype in (tf.int32, tf.int64) else None

    return handler


def _left_opaque(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    """For an op that the backend has a rule for, and that tf2onnx would turn into more work."""
    raise UnsupportedError


def _floor_div(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str | None:
    return builder.function("FloorDiv", *inputs) if inputs[0].dtype in (tf.int32, tf.int64) else None


def _one(builder: TfBuilder, like: TfValue) -> str:
    return builder.literal(1, like.dtype)


def _zero_where_zero(builder: TfBuilder, test: TfValue, result: str) -> str:
    zero = builder.literal(0, test.dtype)
    return builder.emit("Where", builder.emit("Equal", test, zero), zero, result)


def _xdivy(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    return _zero_where_zero(builder, inputs[0], builder.emit("Div", *inputs))


def _l2_loss(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    total = builder.emit("ReduceSumSquare", inputs[0], keepdims=0)
    return builder.emit("Mul", total, builder.literal(0.5, inputs[0].dtype))


def _broadcast(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    value, shape = inputs if op.type == "BroadcastTo" else inputs[::-1]
    if value.dtype.is_complex:
        raise UnsupportedError
    return builder.emit("Expand", value, builder.as_int64(shape))


def _filled_like(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str | None:
    """Keras 2 runs an RNN's first step an extra time only to see its shape; that step must stay dead."""
    like = inputs[0]
    if not like.tensor.shape.is_fully_defined() or like.dtype.is_complex:
        return None
    filling = _one(builder, like) if op.type == "OnesLike" else builder.zero(like.dtype)
    return builder.emit("Expand", filling, builder.integers(*like.tensor.shape))


def _reshape(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str | None:
    shape = op.outputs[0].shape
    if not shape.is_fully_defined() or not shape.num_elements():
        return None
    parts = [2] if inputs[0].dtype.is_complex else []
    # A -1 stays, since it shows the backend which sizes the graph holds.
    sizes = shape if inputs[1].constant is None else inputs[1].constant.reshape(-1).tolist()
    return builder.emit("Reshape", inputs[0], builder.integers(*sizes, *parts))


def _dequantize(builder: TfBuilder, op: Any, inputs: Sequence[TfValue]) -> str:
    """Weights as TF1's `quantize_weights` transform stores them."""
    data, low, high = inputs
    mode = op.get_attr("mode")
    if data.dtype.name != "quint8" or low.constant is None or high.constant is None or mode == b"SCALED":
        raise UnsupportedError
    dtype = op.outputs[0].dtype
    step = (high.constant - low.constant) / 255
    if step.ndim:
        raise UnsupportedError
    start = (low.constant / step).round() * step if mode == b"MIN_FIRST" and step else low.constant
    scaled = builder.emit("Mul", builder.emit("Cast", data, to=onnx_type(dtype)), builder.literal(step, dtype))
    return builder.emit("Add", scaled, builder.literal(start, dtype))


def global_normalization(builder: TfBuilder, op: TfOp, inputs: Sequence[TfValue]) -> TfValue:
    data, mean, variance, shift, scale = inputs
    epsilon = builder.literal(op.attr["variance_epsilon"].f, data.dtype)
    factor = builder.emit("Reciprocal", builder.emit("Sqrt", builder.emit("Add", variance, epsilon)))
    if op.attr["scale_after_normalization"].b:
        factor = builder.emit("Mul", factor, scale)
    offset = builder.emit("Sub", shift, builder.emit("Mul", mean, factor))
    return TfValue(builder.emit("Add", builder.emit("Mul", data, factor), offset), data.tensor)


HANDLERS: dict[str, Handler] = {
    "BiasAdd": _bias_add,
    "BiasAddV1": _bias_add,
    "BroadcastTo": _broadcast,
    "Cumprod": _left_opaque,
    "Dequantize": _dequantize,
    "Equal": _equal_strings,
    **{name: _of_floats(name) for name in ("Atan2", "Erfc", "Expm1", "IsFinite", "Log1p")},
    **dict.fromkeys(["Mod", "TruncateMod"], lambda builder, op, inputs: builder.emit("Mod", *inputs, fmod=1)),
    "FloorDiv": _floor_div,
    "FloorMod": _of_floats("FloorMod", lambda builder, op, inputs: builder.emit("Mod", *inputs)),
    "Fill": _broadcast,
    "L2Loss": _l2_loss,
    "NotEqual": _not_equal,
    "OnesLike": _filled_like,
    "Reshape": _reshape,
    "Select": _select,
    "SelectV2": _select,
    "Xdivy": _xdivy,
    "Xlogy": _of_floats("XLogY"),
    "ZerosLike": _filled_like,
}
