"""Convolutions. Padded positions count, and dilation changes nothing."""

from __future__ import annotations

from math import prod

from onnxflops._cost import Cost, macs
from onnxflops._graph.ir import Node
from onnxflops._rules.activation import activation_named
from onnxflops._rules.matmul import bias
from onnxflops._rules.registry import rule
from onnxflops._rules.resampling import weighted_sum
from onnxflops._rules.work import ARITHMETIC


def convolve(node: Node, weight_index: int = 1, bias_index: int = 2) -> Cost:
    """For weights laid out as [output channels, input channels per group, *kernel]."""
    outputs, weight = node.outputs[0].size, node.inputs[weight_index].shape
    return macs(outputs=outputs, kernel=prod(weight[2:]), channels=weight[1]) + bias(node, bias_index, outputs)


def spread(node: Node, bias_index: int = 2) -> Cost:
    """For weights laid out as [input channels, output channels per group, *kernel]."""
    data, weight = node.inputs[:2]
    cost = macs(inputs=data.size, kernel=prod(weight.shape[2:]), channels=weight.shape[1])
    return cost + bias(node, bias_index, node.outputs[0].size)


@rule("Conv", family="convolution", operands=(0, 1))
def conv(node: Node) -> Cost:
    """O × kernel volume × input channels per group MACs."""
    return convolve(node)


@rule("ConvInteger", family="convolution", operands=(0, 1))
def conv_integer(node: Node) -> Cost:
    """O × kernel volume × input channels per group MACs."""
    return convolve(node, bias_index=len(node.inputs))  # it has no bias


@rule("QLinearConv", family="convolution", operands=(0, 3))
def quantized_conv(node: Node) -> Cost:
    """O × kernel volume × input channels per group MACs."""
    return convolve(node, weight_index=3, bias_index=8)


@rule("ConvTranspose", family="convolution", operands=(0, 1))
def conv_transpose(node: Node) -> Cost:
    """I × kernel volume × output channels per group MACs."""
    return spread(node)


@rule("CausalConvWithState", family="convolution", operands=(0, 1))
def activated_conv(node: Node) -> Cost:
    """As Conv, plus its activation."""
    return convolve(node) + activation_named(node.attribute("activation", "")).on(activations=node.outputs[0].size)


@rule("DeformConv", family="convolution", operands=(0, 1))
def deformable_conv(node: Node) -> Cost:
    """As Conv, plus a linear interpolation, and a multiplication if there is a mask, for each value that it samples."""
    batch, _, *positions = node.outputs[0].shape
    samples = batch * node.inputs[0].shape[1] * prod(positions) * prod(node.inputs[1].shape[2:])
    each = weighted_sum(2 ** len(positions)) + node.has_input(4) * ARITHMETIC
    return convolve(node, bias_index=3) + each.on(samples=samples)
