"""Convolutions, pools and resampling, some of them with the channels last."""

from __future__ import annotations

from onnxflops._ops.activation import activated_contraction, fused_activation
from onnxflops._ops.convolution import (
    CAUSAL_CONVOLUTION,
    CONVOLUTION,
    QUANTIZED_CONVOLUTION,
    activated_conv,
    channels_last,
    conv,
    convolve,
)
from onnxflops._ops.pooling import AVERAGE_POOL, MAX_POOL, average_pool, max_pool
from onnxflops._ops.resampling import SAMPLING, grid_sample
from onnxflops._ops.shapes import as_standard
from onnxflops._ops.unit_cost import ARITHMETIC
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import MICROSOFT, Node, Shape
from onnxflops_ir.record import CONVOLVES, Facts, OutputTypes, Price, op
from onnxflops_ir.values import required_value


def _channels_first(shape: Shape) -> Shape:
    return (shape[0], shape[-1], *shape[1:-1])


def _as_standard_layout(node: Node, op: str, *weights: Shape) -> Shape:
    data = node.inputs[0].shape
    if not (node.op.startswith("Nhwc") or node.attribute("channels_last")):
        return as_standard(node, op, data, *weights)
    batch, channels, *image = as_standard(node, op, _channels_first(data), *weights)
    return (batch, *image, channels)


def _conv_weight(node: Node) -> Shape:
    """As [output channels, input channels per group, *kernel]; only NhwcConv stores them otherwise."""
    weight = node.inputs[1].shape
    return _channels_first(weight) if node.op == "NhwcConv" else weight


def _conv_output(node: Node) -> OutputTypes:
    return [(_as_standard_layout(node, "Conv", _conv_weight(node)), node.inputs[0].dtype)]


_FUSED: Facts = CONVOLUTION | {
    "domain": MICROSOFT,
    "bias": 2,
    "traits": CONVOLVES,
    "shape": _conv_output,
    "gradient": activated_contraction,
}


@op("FusedConv", like=_FUSED)
@op("NhwcConv", "NhwcFusedConv", like=_FUSED, absorbs_scale=channels_last)
def fused_conv(node: Node) -> Cost:
    """As Conv, plus O additions for a residual input, plus its activation."""
    residual = (node.has_input(3) * ARITHMETIC).on(residuals=node.outputs[0].size)
    return convolve(node, _conv_weight(node)) + residual + fused_activation(node)


def _quantized_output(node: Node) -> OutputTypes:
    return [(_as_standard_layout(node, "Conv", node.inputs[3].shape), node.inputs[7].dtype)]


def _causal_outputs(node: Node) -> OutputTypes:
    data = node.inputs[0]
    output = (*data.shape[:-1], node.attribute("input_channels") or data.shape[-1])
    state: Shape | None = None
    if node.has_input(3):
        state = node.inputs[3].shape
    elif node.attribute("state_channels_last", -1) == -1:
        length = node.attribute("state_length") or (node.inputs[1].shape[-1] - 1) * node.attribute("dilation", 1)
        state = (output[0], length, *output[2:]) if node.attribute("channels_last") else (*output[:-1], length)
        state = state_window(node) + state
    captured = (output[0], node.attribute("state_update_capacity", 0), output[-1])
    return [(shape, data.dtype) for shape in (output, state, captured)]


def state_window(node: Node) -> Shape:
    """The leading axis of a state that keeps several positions."""
    return (window,) if (window := node.attribute("state_window")) else ()


op("QLinearConv", like=QUANTIZED_CONVOLUTION, domain=MICROSOFT, shape=_quantized_output)(conv)
op("CausalConvWithState", like=CAUSAL_CONVOLUTION, domain=MICROSOFT, shape=_causal_outputs)(activated_conv)


def _pool(name: str, standard: str, price: Price, like: Facts) -> None:
    def shape(node: Node) -> OutputTypes:
        return [(_as_standard_layout(node, standard), node.inputs[0].dtype)]

    op(name, like=like, domain=MICROSOFT, weights=(0,), shape=shape)(price)


_pool("MaxpoolWithMask", "MaxPool", max_pool, MAX_POOL)
_pool("NhwcMaxPool", "MaxPool", max_pool, MAX_POOL)
_pool("QLinearAveragePool", "AveragePool", average_pool, AVERAGE_POOL)
_pool("QLinearGlobalAveragePool", "GlobalAveragePool", average_pool, AVERAGE_POOL)


def _sampled_output(node: Node) -> OutputTypes:
    data, grid = node.inputs
    return [(data.shape[:2] + grid.shape[1:-1], data.dtype)]


def _cropped_output(node: Node) -> OutputTypes:
    data, boxes, _, size = node.inputs
    return [((boxes.shape[0], data.shape[1], *map(int, required_value(size))), data.dtype)]


op("GridSample", like=SAMPLING, domain=MICROSOFT, shape=_sampled_output)(grid_sample)
op("CropAndResize", like=SAMPLING, domain=MICROSOFT, shape=_cropped_output)(grid_sample)
