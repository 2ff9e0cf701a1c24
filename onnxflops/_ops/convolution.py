"""Convolutions. Padded positions count, and dilation changes nothing."""

from __future__ import annotations

from collections.abc import Container, Set
from dataclasses import replace
from math import prod

from onnxflops._ops.activation import activated_contraction, fused_activation
from onnxflops._ops.gradients import bias_gradients, contraction, products
from onnxflops._ops.matmul import bias
from onnxflops._ops.unit_cost import ARITHMETIC, weighted_sum
from onnxflops_ir.cost import Cost, macs, repeated
from onnxflops_ir.graph import Node, Shape, operands_of
from onnxflops_ir.record import CONVOLVES, INTEGER_SUMS, Facts, OutputTypes, gradient, op


def convolve(node: Node, weight: Shape) -> Cost:
    """For weights laid out as [output channels, input channels per group, *kernel]."""
    outputs = node.outputs[0].size
    return macs(outputs=outputs, kernel=prod(weight[2:]), channels=weight[1]) + bias(node, outputs)


def channels_first(node: Node) -> Container[int]:
    return (len(node.outputs[0].shape) - 1 if node.attribute("channels_last") else 1,)


def channels_last(node: Node) -> Container[int]:
    return (len(node.outputs[0].shape) - 1,)


def _fits_weights(node: Node) -> str:
    data, weight = (tensor.shape for tensor in operands_of(node).values())
    if min(len(data), len(weight)) < 3:
        return "a convolution needs a batch, a channel and a spatial axis"
    channels = weight[0] if node.op == "ConvTranspose" else weight[1] * node.attribute("group", 1)
    if data[1] != channels:
        return f"the weights are fixed to {channels} input channels"
    if node.op == "ConvTranspose" or node.attribute("auto_pad", "").startswith("SAME"):
        return ""
    rank = len(data) - 2
    pads, dilations = node.attribute("pads") or [0] * 2 * rank, node.attribute("dilations") or [1] * rank
    spans = zip(data[2:], pads[:rank], pads[rank:], weight[2:], dilations, strict=False)
    fits = all(size + before + after > (kernel - 1) * step for size, before, after, kernel, step in spans)
    return "" if fits else "the input is smaller than the kernel"


CONVOLUTION: Facts = {
    "family": "convolution",
    "operands": (0, 1),
    "absorbs_scale": channels_first,
    "gradient": contraction,
}
QUANTIZED_CONVOLUTION: Facts = CONVOLUTION | {
    "operands": (0, 3),
    "bias": 8,
    "weights": (0, 3, 8),
    "zero_points": {0: 2, 3: 5},
    "traits": CONVOLVES,
}
CAUSAL_CONVOLUTION: Facts = CONVOLUTION | {
    "bias": 2,
    "weights": (0, 1, 2),
    "traits": CONVOLVES,
    "gradient": activated_contraction,
}


@op("Conv", like=CONVOLUTION, bias=2, traits=CONVOLVES, check=_fits_weights)
@op(
    "ConvInteger",
    like=CONVOLUTION,
    weights=(0, 1),
    zero_points={0: 2, 1: 3},
    traits=CONVOLVES | INTEGER_SUMS,
    check=_fits_weights,
)
@op("QLinearConv", like=QUANTIZED_CONVOLUTION, check=_fits_weights)
def conv(node: Node) -> Cost:
    """O × kernel volume × input channels per group MACs."""
    _, weight = operands_of(node).values()
    return convolve(node, weight.shape)


def _spread_output(node: Node) -> OutputTypes | None:
    """Under SAME, ONNX's inference adds the output padding on top of input × stride."""
    data, weight = (tensor.shape for tensor in node.inputs[:2])
    rank = len(data) - 2
    if rank < 1 or len(weight) != len(data):
        return None
    if given := node.attribute("output_shape"):
        image = given[-rank:]  # runtimes also take it with the batch and the channels
    elif node.attribute("auto_pad", "").startswith("SAME"):
        strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
        axes = zip(
            data[2:], weight[2:], strides, dilations, node.attribute("output_padding") or [0] * rank, strict=True
        )
        image = [
            min(size * stride, (size - 1) * stride + (kernel - 1) * dilation + 1 + extra)
            for size, kernel, stride, dilation, extra in axes
        ]
    else:
        return None
    return [((data[0], weight[1] * node.attribute("group", 1), *image), node.inputs[0].dtype)]


@op("ConvTranspose", like=CONVOLUTION, bias=2, shape=_spread_output, check=_fits_weights)
def conv_transpose(node: Node) -> Cost:
    """I × kernel volume × output channels per group MACs."""
    data, weight = node.inputs[:2]
    cost = macs(inputs=data.size, kernel=prod(weight.shape[2:]), channels=weight.shape[1])
    return cost + bias(node, node.outputs[0].size)


@op("CausalConvWithState", like=CAUSAL_CONVOLUTION)
def activated_conv(node: Node) -> Cost:
    """As Conv, plus its activation."""
    return convolve(node, node.inputs[1].shape) + fused_activation(node)


@gradient
def _deformable_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Its MACs again for the weights and for the samples; its interpolation again for the data and for the offsets."""
    sampling = repeated(replace(forward, macs=0, formula="its interpolation"), inputs=len(wanted & {0, 2}))
    return products(forward.macs, (1 in wanted) + bool(wanted - {1, 3})) + sampling + bias_gradients(node, wanted)


@op("DeformConv", like=CONVOLUTION, gradient=_deformable_gradient, bias=3, weights=(0, 1, 3))
def deformable_conv(node: Node) -> Cost:
    """As Conv, plus a linear interpolation, and a multiplication if there is a mask, for each value that it samples."""
    batch, _, *positions = node.outputs[0].shape
    samples = batch * node.inputs[0].shape[1] * prod(positions) * prod(node.inputs[1].shape[2:])
    each = weighted_sum(2 ** len(positions)) + node.has_input(4) * ARITHMETIC
    return convolve(node, node.inputs[1].shape) + each.on(samples=samples)
