"""Handlers for the ops that tf2onnx lacks, gets wrong for weights that it cannot see, or converts with extra work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.builder import TfBuilder, TfValue, onnx_type
from onnxflops_converters.tensorflow.graph.ops import TfOp
from onnxflops_ir.builder import Translators

# Each takes the builder, the op in the scratch graph, and the op's inputs. It returns the result's name, or None to
# leave the op to tf2onnx.
HANDLERS = Translators()
_WIDE_INTEGERS = (tf.int32, tf.int64)
_REDUCTIONS = {"Prod": "mul", "Max": "max", "Min": "min"}


@HANDLERS.register("BiasAdd BiasAddV1")
def bias_add(g: TfBuilder, op: Any, data: TfValue, bias: TfValue) -> str:
    if op.type == "BiasAdd" and op.get_attr("data_format").startswith(b"NC") and len(data.dims) > 2:
        return g("Add", data, g("Unsqueeze", bias, range(1, len(data.dims) - 1)))
    return g("Add", data, bias)


@HANDLERS.register("Select SelectV2")
def select(g: TfBuilder, op: Any, condition: TfValue, chosen: TfValue, other: TfValue) -> str:
    mask = condition.name
    if op.type == "Select" and len(condition.dims) == 1 < len(chosen.dims):  # one choice for each row
        mask = g("Unsqueeze", mask, range(1, len(chosen.dims)))
    if chosen.dtype.is_bool:  # which onnxruntime's Where does not take
        choices = (g("Cast", value, to=onnx_type(tf.uint8)) for value in (chosen, other))
        return g("Cast", g("Where", mask, *choices), to=onnx_type(tf.bool))
    return g("Where", mask, chosen, other)


@HANDLERS.register("Equal")
def equal_strings(g: TfBuilder, op: Any, x: TfValue, y: TfValue) -> str | None:
    return g("Equal", x, y) if x.dtype == tf.string else None


@HANDLERS.register("NotEqual")
def not_equal(g: TfBuilder, op: Any, x: TfValue, y: TfValue) -> str:
    is_narrow = x.dtype.is_integer and x.dtype not in _WIDE_INTEGERS  # onnxruntime does not compare these
    return g.function("NotEqual", *(g.as_int64(value) if is_narrow else value for value in (x, y)))


@HANDLERS.register("Atan2 Erfc Expm1 FloorMod IsFinite Log1p Xlogy")
def whole_op(g: TfBuilder, op: Any, *inputs: TfValue) -> str | None:
    if inputs[0].dtype.is_floating:
        return g.function("XLogY" if op.type == "Xlogy" else op.type, *inputs)
    return g("Mod", *inputs) if op.type == "FloorMod" and inputs[0].dtype in _WIDE_INTEGERS else None


@HANDLERS.register("FloorDiv")
def floor_divide(g: TfBuilder, op: Any, x: TfValue, y: TfValue) -> str | None:
    return g.function("FloorDiv", x, y) if x.dtype in _WIDE_INTEGERS else None


@HANDLERS.register("Mod TruncateMod")
def fmod(g: TfBuilder, op: Any, x: TfValue, y: TfValue) -> str:
    return g("Mod", x, y, fmod=1)


@HANDLERS.register("Cumprod")
def left_opaque(g: TfBuilder, op: Any, *inputs: TfValue) -> str:
    """Keep an op opaque if the backend has a rule for it and tf2onnx would turn it into more work."""
    raise UnsupportedError


@HANDLERS.register("Xdivy")
def xdivy(g: TfBuilder, op: Any, x: TfValue, y: TfValue) -> str:
    quotient, zero = g("Div", x, y), g.zero(x.dtype)
    return g("Where", g("Equal", x, zero), zero, quotient)


@HANDLERS.register("L2Loss")
def l2_loss(g: TfBuilder, op: Any, x: TfValue) -> str:
    return g("Mul", g("ReduceSumSquare", x, keepdims=0), g.literal(0.5, x.dtype))


@HANDLERS.register("All Any")
def reduce_booleans(g: TfBuilder, op: Any, x: TfValue, axes: TfValue) -> str:
    options = {"keepdims": int(op.get_attr("keep_dims")), "noop_with_empty_axes": 1}
    flags = g("Cast", x, to=onnx_type(tf.uint8))  # onnxruntime reduces no empty tensor of booleans
    result = g("ReduceMin" if op.type == "All" else "ReduceMax", flags, g("Reshape", g.as_int64(axes), [-1]), **options)
    return g("Cast", result, to=onnx_type(tf.bool))


@HANDLERS.register("MatrixBandPart")
def band_part(g: TfBuilder, op: Any, x: TfValue, below: TfValue, above: TfValue) -> str | None:
    if below.constant is None or above.constant is None:
        return None
    result = g("Trilu", x, -below.constant, upper=1) if below.constant >= 0 else x.name
    return g("Trilu", result, above.constant, upper=0) if above.constant >= 0 else result


@HANDLERS.register("BroadcastTo Fill")
def broadcast(g: TfBuilder, op: Any, *inputs: TfValue) -> str:
    value, shape = inputs if op.type == "BroadcastTo" else inputs[::-1]
    return g("Expand", value, g.as_int64(shape))


@HANDLERS.register("OnesLike ZerosLike")
def filled_like(g: TfBuilder, op: Any, like: TfValue) -> str | None:
    """Keras 2 runs an RNN's first step an extra time only to see its shape; that step must stay dead."""
    if not like.tensor.shape.is_fully_defined():
        return None
    filling = g.literal(1, like.dtype) if op.type == "OnesLike" else g.zero(like.dtype)
    return g("Expand", filling, list(like.tensor.shape))


@HANDLERS.register("Reshape")
def reshape(g: TfBuilder, op: Any, data: TfValue, target: TfValue) -> str | None:
    shape = op.outputs[0].shape
    if not shape.is_fully_defined() or not shape.num_elements():
        return None
    parts = [2] if data.dtype.is_complex else []
    # A -1 stays, since it shows the backend which sizes the graph holds.
    sizes = shape if target.constant is None else target.constant.reshape(-1).tolist()
    return g("Reshape", data, [*sizes, *parts])


@HANDLERS.register("ExtractImagePatches ExtractVolumePatches")
def patches(g: TfBuilder, op: Any, x: TfValue) -> str:
    """Each Gather splits a spatial axis into windows and the positions in a window."""
    rank, result = len(x.dims) - 2, x.name
    rates = op.get_attr("rates") if op.type == "ExtractImagePatches" else [1] * len(x.dims)
    for axis in range(rank, 0, -1):
        if (length := x.dims[axis]) is None:
            raise UnsupportedError
        starts = np.arange(op.outputs[0].shape[axis]) * op.get_attr("strides")[axis]
        positions = starts[:, None] + np.arange(op.get_attr("ksizes")[axis]) * rates[axis]
        if (padding := positions.max(initial=0) + 1 - length) > 0:
            result = g("Pad", result, [padding // 2, padding - padding // 2], None, [axis])
        result = g("Gather", result, positions, axis=axis)
    result = g.transpose(result, [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1])
    return g("Reshape", result, [*[0] * (rank + 1), op.outputs[0].shape[-1] or -1])


@HANDLERS.register("ScatterNd")
def scatter(g: TfBuilder, op: Any, indices: TfValue, updates: TfValue, shape: TfValue) -> str:
    zeros = g("Expand", g.zero(updates.dtype), g.as_int64(shape))
    return g("ScatterND", zeros, g.as_int64(indices), updates, reduction="add")


@HANDLERS.register("TensorScatterSub")
def scatter_subtract(g: TfBuilder, op: Any, data: TfValue, indices: TfValue, updates: TfValue) -> str:
    return g("ScatterND", data, g.as_int64(indices), g.helper("Neg", updates), reduction="add")


@HANDLERS.register(
    *(f"{order}Segment{kind}" for order in ("", "Unsorted") for kind in ("Sum", *_REDUCTIONS)),
    *(f"SparseSegment{kind}{count}" for kind in ("Sum", "Mean", "SqrtN") for count in ("", "WithNumSegments")),
    "SegmentMean",
)
def segment_reduction(g: TfBuilder, op: Any, x: TfValue, *others: TfValue) -> str:
    order, kind = op.type.removesuffix("WithNumSegments").split("Segment")
    data = g("Gather", x, others[0]) if order == "Sparse" else x.name
    segments, *given = others[order == "Sparse" :]
    # A negative id drops its element, which goes to a spare last row.
    ids = g.helper("Max", g.as_int64(segments), np.array(-1))
    count = (
        g.as_int64(given[0])
        if given
        else g.helper("Add", g.helper("ReduceMax", g("Pad", ids, [0, 1], np.array(-1))), [1])
    )
    rows, ids = g.helper("Add", count, [1]), g("Unsqueeze", ids, [-1])
    shape = g("Concat", rows, g("Shape", data, start=len(segments.dims) if order == "Unsorted" else 1), axis=0)
    neutral = {"Prod": 1, "Max": x.dtype.min, "Min": x.dtype.max}.get(kind, 0)
    if not order and kind in ("Max", "Min"):  # an empty segment is 0, so the others start from one of their elements
        start = g("ScatterND", g("Expand", g.zero(x.dtype), shape), ids, data)
    else:
        start = g("Expand", g.literal(neutral, x.dtype), shape)
    result = g("Slice", g("ScatterND", start, ids, data, reduction=_REDUCTIONS.get(kind, "add")), [0], [-1])
    if kind not in ("Mean", "SqrtN"):
        return result
    one = g.literal(1, x.dtype)
    ones = g("Expand", one, g("Shape", segments))
    sizes = g("Slice", g("ScatterND", g("Expand", g.zero(x.dtype), rows), ids, ones, reduction="add"), [0], [-1])
    sizes = g("Reshape", g("Max", sizes, one), [-1] + [1] * (len(x.dims) - 1))
    return g("Div", result, g("Sqrt", sizes) if kind == "SqrtN" else sizes)


@HANDLERS.register("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor")
def resize(g: TfBuilder, op: Any, x: TfValue, size: TfValue) -> str:
    """By sizes, since a scale in float32 may fall one pixel short."""
    dtype = op.outputs[0].dtype
    image = g("Transpose", x if x.dtype == dtype else g("Cast", x, to=onnx_type(dtype)), perm=[0, 3, 1, 2])
    if op.type == "ResizeArea":
        pairs = zip(x.dims[1:3], op.outputs[0].shape[1:3], strict=True)
        window = [old // new for old, new in pairs if old and new and old % new == 0]
        if len(window) < 2 or op.get_attr("align_corners"):
            raise UnsupportedError
        result = g("AveragePool", image, kernel_shape=window, strides=window)
    else:
        is_centred = op.get_attr("half_pixel_centers")
        grid = "half_pixel" if is_centred else "align_corners" if op.get_attr("align_corners") else "asymmetric"
        options: dict[str, Any] = {"mode": "linear"}
        if op.type == "ResizeBicubic":
            options = {
                "mode": "cubic",
                "cubic_coeff_a": -0.5 if is_centred else -0.75,
                "exclude_outside": int(is_centred),
            }
        elif op.type == "ResizeNearestNeighbor":
            options = {"mode": "nearest", "nearest_mode": "floor" if grid == "asymmetric" else "round_prefer_ceil"}
        sizes = g("Concat", g("Shape", image, end=2), g.as_int64(size), axis=0)
        result = g("Resize", image, None, None, sizes, coordinate_transformation_mode=grid, **options)
    return g("Transpose", result, perm=[0, 2, 3, 1])


@HANDLERS.register("AdjustSaturation")
def adjust_saturation(g: TfBuilder, op: Any, x: TfValue, factor: TfValue) -> str:
    """Each channel's distance from the brightest is scaled, until the darkest reaches 0."""
    value, tiny = g("ReduceMax", x, [-1]), g.literal(np.finfo(x.dtype.as_numpy_dtype).tiny, x.dtype)
    chroma = g("Sub", value, g("ReduceMin", x, [-1]))
    wanted = g("Relu", g("Min", g("Mul", chroma, g("Cast", factor, to=onnx_type(x.dtype))), value))
    return g("Sub", value, g("Mul", g("Sub", value, x), g("Div", wanted, g("Max", chroma, tiny))))


@HANDLERS.register("Dequantize")
def dequantize(g: TfBuilder, op: Any, data: TfValue, low: TfValue, high: TfValue) -> str:
    """Weights as TF1's `quantize_weights` transform stores them."""
    mode = op.get_attr("mode")
    if data.dtype.name != "quint8" or low.constant is None or high.constant is None or mode == b"SCALED":
        raise UnsupportedError
    dtype = op.outputs[0].dtype
    step = (high.constant - low.constant) / 255
    if step.ndim:
        raise UnsupportedError
    start = (low.constant / step).round() * step if mode == b"MIN_FIRST" and step else low.constant
    scaled = g("Mul", g("Cast", data, to=onnx_type(dtype)), g.literal(step, dtype))
    return g("Add", scaled, g.literal(start, dtype))


def global_normalization(g: TfBuilder, op: TfOp, inputs: Sequence[TfValue]) -> TfValue:
    data, mean, variance, shift, scale = inputs
    epsilon = g.literal(op.attr["variance_epsilon"].f, data.dtype)
    factor = g.rsqrt(g("Add", variance, epsilon))
    if op.attr["scale_after_normalization"].b:
        factor = g("Mul", factor, scale)
    offset = g("Sub", shift, g("Mul", mean, factor))
    return TfValue(g("Add", g("Mul", data, factor), offset), data.tensor)
