"""Convolutions, pools and resizing. TFLite has its channels last, and ONNX first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ai_edge_litert.schema_py_generated import Padding

from onnxflops_converters.common.inputs import format_shape
from onnxflops_converters.tflite.emitter import MismatchError, Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.ops.activations import fused
from onnxflops_converters.tflite.scope import OpContext, require

# For each operator, the order that turns its stored kernel into ONNX's.
_KERNEL_ORDER = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "TRANSPOSE_CONV": (3, 0, 1, 2),
    "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2),
}


@dataclass(frozen=True)
class Window:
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


def _window(op: OpContext, kernel: Sequence[int]) -> Window:
    axes = "DHW"[-len(kernel) :]
    strides = [op.option(f"stride{axis}") for axis in axes]
    dilations = [op.option(f"dilation{axis}Factor", 1) for axis in axes]
    return Window(kernel, strides, dilations, op.option("padding") == Padding.SAME)


def convolve(op: OpContext, data: Value, kernel: Value, bias: Value | None, window: Window) -> Value:
    """`kernel` is in ONNX's layout; the groups follow from its channels."""
    (channels,), (filters, per_group) = data.sizes(-1), kernel.sizes(0, 2)
    require(channels and per_group, "it has no channels")
    groups = channels // per_group
    if channels % per_group or filters % groups:
        raise MismatchError(f"its weights are for {per_group} channels")
    result = op.emit("Conv", op.emit.channels_first(data), kernel, bias, group=groups, **window.attributes(data))
    return op.emit.channels_last(result)


def convolve_transposed(
    op: OpContext, data: Value, kernel: Value, bias: Value | None, window: Window, sizes: Sequence[int]
) -> Value:
    """The gradient of the convolution that `window` makes over `sizes`."""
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
    return op.emit.channels_last(result)


def pool(op: OpContext, op_type: str, data: Value, window: Window) -> Value:
    return op.emit.channels_last(op.emit(op_type, op.emit.channels_first(data), **window.attributes(data)))


@translates("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def convolution(op: OpContext) -> Value:
    data, stored_channels = op[0], op.tensor(0).declared[-1:]
    if op.translation.resized and stored_channels not in ((), (None,), data.shape[-1:]):
        raise MismatchError(f"its weights are for {stored_channels[0]} channels")  # not a reason to form groups
    kernel = op.emit.transpose(op.weight(1, data), _KERNEL_ORDER[op.type])
    return fused(op, convolve(op, data, kernel, op.optional_weight(2, data), _window(op, kernel.sizes(2))))


@translates("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed_convolution(op: OpContext) -> Value:
    data = op[2]
    kernel = op.emit.transpose(op.weight(1, data), _KERNEL_ORDER[op.type])
    window, sizes = _window(op, kernel.sizes(2)), op.ints(0, kernel.rank)
    if data.shape[0] not in (None, sizes[0]) and op.translation.resized:
        raise MismatchError(f"the shape of its output is fixed at {format_shape(sizes)}")
    return fused(op, convolve_transposed(op, data, kernel, op.optional_weight(3, data), window, sizes[1:-1]))


@translates("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pooling(op: OpContext) -> Value:
    window = _window(op, [op.option("filterHeight"), op.option("filterWidth")])
    if op.type == "L2_POOL_2D":
        return fused(op, op.emit("Sqrt", pool(op, "AveragePool", op.emit("Mul", op[0], op[0]), window)))
    return fused(op, pool(op, "MaxPool" if op.type == "MAX_POOL_2D" else "AveragePool", op[0], window))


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
