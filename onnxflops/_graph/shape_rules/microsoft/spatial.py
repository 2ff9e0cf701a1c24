"""Convolutions, pools and resampling, some of them with the channels last."""

from __future__ import annotations

from onnxflops._graph.shape_rules.borrow import as_standard
from onnxflops._graph.shape_rules.registry import OutputTypes, shape_rule
from onnxflops._ir.graph import MICROSOFT, Node, Shape
from onnxflops._ir.values import required_value


def _channels_first(shape: Shape) -> Shape:
    return (shape[0], shape[-1], *shape[1:-1])


def _as_standard_layout(node: Node, op: str, *weights: Shape) -> Shape:
    data = node.inputs[0].shape
    if not (node.op.startswith("Nhwc") or node.attribute("channels_last")):
        return as_standard(node, op, data, *weights)
    batch, channels, *image = as_standard(node, op, _channels_first(data), *weights)
    return (batch, *image, channels)


def conv_weight(node: Node) -> Shape:
    """As [output channels, input channels per group, *kernel]; only NhwcConv stores them otherwise."""
    weight = node.inputs[1].shape
    return _channels_first(weight) if node.op == "NhwcConv" else weight


@shape_rule("FusedConv", "NhwcConv", "NhwcFusedConv", domain=MICROSOFT)
def conv(node: Node) -> OutputTypes:
    return [(_as_standard_layout(node, "Conv", conv_weight(node)), node.inputs[0].dtype)]


@shape_rule("QLinearConv", domain=MICROSOFT)
def quantized_conv(node: Node) -> OutputTypes:
    return [(_as_standard_layout(node, "Conv", node.inputs[3].shape), node.inputs[7].dtype)]


@shape_rule("CausalConvWithState", domain=MICROSOFT)
def causal_conv(node: Node) -> OutputTypes:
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


_POOLS = {
    "MaxpoolWithMask": "MaxPool",
    "NhwcMaxPool": "MaxPool",
    "QLinearAveragePool": "AveragePool",
    "QLinearGlobalAveragePool": "GlobalAveragePool",
}


@shape_rule(*_POOLS, domain=MICROSOFT)
def pool(node: Node) -> OutputTypes:
    return [(_as_standard_layout(node, _POOLS[node.op]), node.inputs[0].dtype)]


@shape_rule("GridSample", domain=MICROSOFT)
def grid_sample(node: Node) -> OutputTypes:
    data, grid = node.inputs
    return [(data.shape[:2] + grid.shape[1:-1], data.dtype)]


@shape_rule("CropAndResize", domain=MICROSOFT)
def crop_and_resize(node: Node) -> OutputTypes:
    data, boxes, _, size = node.inputs
    return [((boxes.shape[0], data.shape[1], *map(int, required_value(size))), data.dtype)]
