"""MediaPipe's custom operators. Their options are the C structs of the builtins that they resemble."""

from __future__ import annotations

import numpy as np

from onnxflops_converters.tflite import opaque
from onnxflops_converters.tflite.emitter import Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.ops.convolution import Window, convolve_transposed
from onnxflops_converters.tflite.scope import OpContext, require

_SAME = 1  # in the C structs; the flatbuffer numbers paddings differently


def _window(op: OpContext, kernel: list[int] | None = None) -> Window:
    """The struct starts with the padding, the strides and, for a pool, the kernel; each has its width first."""
    count = 3 if kernel else 5
    require(len(op.operator.custom_options) >= 4 * count, "its options are too short")
    fields = np.frombuffer(op.operator.custom_options, "<i4", count).tolist()
    return Window(kernel or fields[4:2:-1], fields[2:0:-1], [1, 1], fields[0] == _SAME)


def _enlarged(window: Window, data: Value) -> list[int]:
    axes = zip(data.sizes(1, 3), window.strides, window.kernel, strict=True)
    return [size * stride if window.is_same else (size - 1) * stride + kernel for size, stride, kernel in axes]


@translates("Convolution2DTransposeBias")
def transposed_convolution(op: OpContext) -> Value:
    data = op[0]
    kernel = op.emit.transpose(op.weight(1, data), (3, 0, 1, 2))
    window = _window(op, kernel.sizes(2))
    return convolve_transposed(op, data, kernel, op.optional_weight(2, data), window, _enlarged(window, data))


@translates("MaxPoolingWithArgmax2D", "MaxUnpooling2D")
def pool_with_positions(op: OpContext) -> list[Value]:
    """Opaque, because the positions that pass between the two are encoded as each runtime sees fit."""
    window, data = _window(op), op[0]
    sizes = _enlarged(window, data) if op.type == "MaxUnpooling2D" else window.output_sizes(data.sizes(1, 3))
    shapes = [(data.shape[0], *sizes, data.shape[3])] * len(op.operator.outputs)
    return opaque.keep(op, shapes=shapes, attributes={"kernel_shape": list(window.kernel)})
