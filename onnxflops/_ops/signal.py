"""Fourier transforms."""

from __future__ import annotations

from math import log2, prod

from onnxflops._ops.gradients import linear
from onnxflops._ops.work import ARITHMETIC, Work
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import Node
from onnxflops_ir.record import op
from onnxflops_ir.values import required_value


def fft(length: int, *, real: bool) -> Work:
    return round((2.5 if real else 5) * length * log2(max(length, 1))) * ARITHMETIC


@op("DFT", family="signal", weights=(0,), gradient=linear)
def dft(node: Node) -> Cost:
    """5 n log2 n arithmetic per complex transform of length n, and half of that per real one."""
    if node.has_input(2):
        axis = int(required_value(node.inputs[2]).item())
    else:
        axis = node.attribute("axis", 1 if node.opset < 20 else -2)
    shape, onesided = list(node.inputs[0].shape), node.attribute("onesided")
    real = bool(onesided) or shape[-1] == 1
    length = shape.pop(axis)
    if node.has_input(1):
        length = int(required_value(node.inputs[1]).item())
    elif onesided and node.attribute("inverse"):
        length = 2 * (length - 1)
    return fft(length, real=real).on(transforms=prod(shape[:-1]))


@op("STFT", family="signal", weights=(0,), gradient=linear)
def stft(node: Node) -> Cost:
    """A DFT of each frame, and a multiplication per value if there is a window."""
    signal = node.inputs[0].shape
    parts = signal[2] if len(signal) > 2 else 1
    if node.has_input(2):
        length = node.inputs[2].size
    else:
        length = int(required_value(node.inputs[3]).item()) if node.has_input(3) else signal[1]
    windowing = node.has_input(2) * length * parts * ARITHMETIC
    return (fft(length, real=parts == 1) + windowing).on(frames=prod(node.outputs[0].shape[:2]))
