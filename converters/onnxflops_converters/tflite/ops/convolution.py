"""Convolutions, pools and resizing, as builtins, Flex ops and MediaPipe's ops. TFLite is NHWC, and ONNX NCHW."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import Padding

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.common.inputs import format_shape
from onnxflops_converters.tflite import opaque
from onnxflops_converters.tflite.emitter import MismatchError, Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.ops.activations import fused
from onnxflops_converters.tflite.scope import OpContext, require

# For each operator, the order that turns its stored kernel into ONNX's.
_KERNEL_ORDER = {
    "CONV_2D": (0, 3, 1, 2),
    **dict.fromkeys(["DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "Convolution2DTransposeBias"], (3, 0, 1, 2)),
    **dict.fromkeys(["FlexConv2D", "FlexDepthwiseConv2dNative", "FlexConv2DBackpropInput"], (3, 2, 0, 1)),
    **dict.fromkeys(["CONV_3D", "CONV_3D_TRANSPOSE", "FlexConv3D", "FlexConv3DBackpropInputV2"], (4, 3, 0, 1, 2)),
}
_SAME_IN_STRUCT = 1  # the flatbuffer numbers paddings differently


@dataclass(frozen=True)
class SlidingWindow:
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    is_same: bool  # TensorFlow's SAME padding, or else VALID

    def __post_init__(self) -> None:
        require(len(self.kernel) == len(self.strides) == len(self.dilations) > 0, "its window's ranks differ")
        require(min(*self.kernel, *self.strides, *self.dilations) > 0, "its window or stride is not positive")

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    def output_sizes(self, sizes: Sequence[int]) -> list[int]:
        require(len(sizes) == len(self.kernel), "its window has another rank than its input")
        return [
            -(-(size if self.is_same else size - span + 1) // stride)
            for size, span, stride in zip(sizes, self.spans, self.strides, strict=True)
        ]

    def input_sizes(self, sizes: Sequence[int]) -> list[int]:
        """The sizes that MediaPipe's transposed convolution and unpooling give."""
        axes = zip(sizes, self.strides, self.kernel, strict=True)
        return [size * stride if self.is_same else (size - 1) * stride + kernel for size, stride, kernel in axes]

    def overhangs(self, sizes: Sequence[int]) -> list[int]:
        """How far the last window reaches past each axis; negative if it stops short."""
        steps = zip(self.output_sizes(sizes), self.strides, self.spans, sizes, strict=True)
        return [(count - 1) * stride + span - size for count, stride, span, size in steps]

    def pads(self, sizes: Sequence[int]) -> list[int]:
        totals = [max(overhang, 0) for overhang in self.overhangs(sizes)]
        return [total // 2 for total in totals] + [total - total // 2 for total in totals]

    def attributes(self, data: Value) -> dict[str, Any]:
        """For a convolution or pool over `data`, which has its channels last."""
        dilations = list(self.dilations) if max(self.dilations) > 1 else None
        common = {"kernel_shape": list(self.kernel), "strides": list(self.strides), "dilations": dilations}
        if None not in data.shape[1:-1]:
            if min(self.output_sizes(data.sizes(1, -1))) < 1:
                raise MismatchError(f"its window of {format_shape(self.spans)} is larger than that")
            return common | {"pads": self.pads(data.sizes(1, -1))}
        if max(self.strides) == 1:  # then the padding is the same at every size
            return common | {"pads": self.pads(self.spans)}
        return common | {"auto_pad": "SAME_UPPER" if self.is_same else "VALID"}


def _window(op: OpContext, kernel: Sequence[int] = ()) -> SlidingWindow:
    """The window from the operator's options. Only a convolution passes `kernel`, from its weights' shape."""
    if op.operator.is_flex:
        _require_channels_last(op)
        require(
            {"strides", "padding"} <= op.options.keys() and (kernel or "ksize" in op.options), "it lacks its window"
        )
        strides, is_same = op.option("strides"), op.option("padding") == "SAME"
        dilations = op.option("dilations", [1] * len(strides))
        return SlidingWindow(kernel or op.option("ksize")[1:-1], strides[1:-1], dilations[1:-1], is_same)
    if op.operator.is_custom:
        # MediaPipe stores a builtin's C struct: the padding, the strides and a pool's kernel, each width first.
        count = 3 if kernel else 5
        require(len(op.operator.custom_options) >= 4 * count, "its options are too short")
        fields = np.frombuffer(op.operator.custom_options, "<i4", count).tolist()
        return SlidingWindow(kernel or fields[4:2:-1], fields[2:0:-1], [1, 1], fields[0] == _SAME_IN_STRUCT)
    kernel = kernel or [op.option("filterHeight"), op.option("filterWidth")]
    axes = "DHW"[-len(kernel) :]
    strides = [op.option(f"stride{axis}") for axis in axes]
    dilations = [op.option(f"dilation{axis}Factor", 1) for axis in axes]
    return SlidingWindow(kernel, strides, dilations, op.option("padding") == Padding.SAME)


def _require_channels_last(op: OpContext) -> None:
    if op.option("data_format", "").startswith("NC") or op.option("padding") == "EXPLICIT":
        raise UnsupportedError("it has its channels first, or explicit padding")


def _kernel(op: OpContext, data: Value) -> tuple[Value, SlidingWindow]:
    """The convolution's weights in ONNX's layout, and their window."""
    stored = op.weight(1, data)
    if op.type == "FlexDepthwiseConv2dNative":
        stored = op.emit("Reshape", stored, [0, 0, 1, -1])
    kernel = op.emit.transpose(stored, _KERNEL_ORDER[op.type])
    return kernel, _window(op, kernel.sizes(2))


@translates("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "FlexConv2D", "FlexConv3D", "FlexDepthwiseConv2dNative")
def convolution(op: OpContext) -> Value:
    """The number of groups follows from the channels."""
    emit, data, stored_channels = op.emit, op[0], op.tensor(0).declared[-1:]
    (kernel, window), bias = _kernel(op, data), op.optional_weight(2, data)
    if op.translation.resized and stored_channels not in ((), (None,), data.shape[-1:]):
        raise MismatchError(f"its weights are for {stored_channels[0]} channels")  # not a reason to form groups
    (channels,), (filters, per_group) = data.sizes(-1), kernel.sizes(0, 2)
    require(channels and per_group, "it has no channels")
    groups = channels // per_group
    if channels % per_group or filters % groups:
        raise MismatchError(f"its weights are for {per_group} channels")
    result = emit("Conv", emit.channels_first(data), kernel, bias, group=groups, **window.attributes(data))
    return fused(op, emit.channels_last(result))


@translates("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", "FlexConv2DBackpropInput", "FlexConv3DBackpropInputV2")
@translates("Convolution2DTransposeBias")
def transposed_convolution(op: OpContext) -> Value:
    """The gradient of a convolution whose input has the sizes of this one's output."""
    is_mediapipe = op.type == "Convolution2DTransposeBias"  # it has no input for those sizes
    data = op[0 if is_mediapipe else 2]
    kernel, window = _kernel(op, data)
    if is_mediapipe:
        sizes = window.input_sizes(data.sizes(1, 3))
    else:
        batch, *sizes, _ = shape = op.ints(0, kernel.rank)
        if data.shape[0] not in (None, batch) and op.translation.resized:
            raise MismatchError(f"the shape of its output is fixed at {format_shape(shape)}")
    bias = op.optional_weight(2 if is_mediapipe else 3, data)
    if window.output_sizes(sizes) != data.sizes(1, -1):
        raise MismatchError(f"the size of its output is fixed at {format_shape(sizes)}")
    result = op.emit(
        "ConvTranspose",
        op.emit.channels_first(data),
        kernel,
        bias,
        kernel_shape=list(window.kernel),
        strides=list(window.strides),
        dilations=list(window.dilations),
        pads=window.pads(sizes),
        output_padding=[max(-overhang, 0) for overhang in window.overhangs(sizes)],
    )
    return fused(op, op.emit.channels_last(result))


@translates("FlexBiasAdd")
def bias_add(op: OpContext) -> Value:
    _require_channels_last(op)
    return op.emit("Add", op[0], op[1])


@translates("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D FlexMaxPool FlexMaxPool3D FlexAvgPool FlexAvgPool3D")
def pooling(op: OpContext) -> Value:
    emit, window, is_l2 = op.emit, _window(op), op.type == "L2_POOL_2D"
    data = emit("Mul", op[0], op[0]) if is_l2 else op[0]
    op_type = "MaxPool" if "MAX" in op.type.upper() else "AveragePool"
    result = emit.channels_last(emit(op_type, emit.channels_first(data), **window.attributes(data)))
    return fused(op, emit("Sqrt", result) if is_l2 else result)


@translates("MaxPoolingWithArgmax2D", "MaxUnpooling2D")
def pool_with_positions(op: OpContext) -> list[Value]:
    """Opaque, because the positions that pass between the two are encoded as each runtime sees fit."""
    window, data = _window(op), op[0]
    sizes = (window.input_sizes if op.type == "MaxUnpooling2D" else window.output_sizes)(data.sizes(1, 3))
    shapes = [(data.shape[0], *sizes, data.shape[3])] * len(op.operator.outputs)
    return opaque.keep(op, shapes=shapes, attributes={"kernel_shape": list(window.kernel)})


@translates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(op: OpContext) -> Value:
    emit = op.emit
    data = emit.channels_first(op[0])
    coordinates = "half_pixel" if op.option("halfPixelCenters") else "asymmetric"
    coordinates = "align_corners" if op.option("alignCorners") else coordinates
    result = emit(
        "Resize",
        data,
        None,
        None,
        emit.vector(emit.shape_of(data, 0, 2), op[1]),
        mode="linear" if op.type == "RESIZE_BILINEAR" else "nearest",
        coordinate_transformation_mode=coordinates,
        nearest_mode="floor" if coordinates == "asymmetric" else "round_prefer_ceil",
    )
    return emit.channels_last(result)
