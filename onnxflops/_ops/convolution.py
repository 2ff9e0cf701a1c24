"""Convolutions. Padded positions count, and dilation changes nothing."""

from __future__ import annotations

from math import prod

from onnxflops._ir.cost import Cost, macs
from onnxflops._ir.graph import Node, Shape
from onnxflops._ops.activation import fused_activation
from onnxflops._ops.matmul import bias
from onnxflops._ops.registry import rule
from onnxflops._ops.resampling import weighted_sum
from onnxflops._ops.work import ARITHMETIC


def convolve(node: Node, weight: Shape, bias_index: int | None = 2) -> Cost:
    """For weights laid out as [output channels, input channels per group, *kernel]."""
    outputs = node.outputs[0].size
    return macs(outputs=outputs, kernel=prod(weight[2:]), channels=weight[1]) + bias(node, bias_index, outputs)


@rule("Conv", family="convolution", operands=(0, 1))
def conv(node: Node) -> Cost:
    """O × kernel volume × input channels per group MACs."""
    return convolve(node, node.inputs[1].shape)


@rule("ConvInteger", family="convolution", operands=(0, 1))
def conv_integer(node: Node) -> Cost:
    """O × kernel volume × input channels per group MACs."""
    return convolve(node, node.inputs[1].shape, bias_index=None)


@rule("QLinearConv", family="convolution", operands=(0, 3))
def quantized_conv(node: Node) -> Cost:
    """O × kernel volume × input channels per group MACs."""
    return convolve(node, node.inputs[3].shape, bias_index=8)


@rule("ConvTranspose", family="convolution", operands=(0, 1))
def conv_transpose(node: Node) -> Cost:
    """I × kernel volume × output channels per group MACs."""
    data, weight = node.inputs[:2]
    cost = macs(inputs=data.size, kernel=prod(weight.shape[2:]), channels=weight.shape[1])
    return cost + bias(node, 2, node.outputs[0].size)


@rule("CausalConvWithState", family="convolution", operands=(0, 1))
def activated_conv(node: Node) -> Cost:
    """As Conv, plus its activation."""
    return convolve(node, node.inputs[1].shape) + fused_activation(node)


@rule("DeformConv", family="convolution", operands=(0, 1))
def deformable_conv(node: Node) -> Cost:
    """As Conv, plus a linear interpolation, and a multiplication if there is a mask, for each value that it samples."""
    batch, _, *positions = node.outputs[0].shape
    samples = batch * node.inputs[0].shape[1] * prod(positions) * prod(node.inputs[1].shape[2:])
    each = weighted_sum(2 ** len(positions)) + node.has_input(4) * ARITHMETIC
    return convolve(node, node.inputs[1].shape, bias_index=3) + each.on(samples=samples)
