"""Fourier transforms."""

from __future__ import annotations

from math import log2, prod

from onnxflops._onnx.validity import misfit
from onnxflops._ops.gradients import linear
from onnxflops._ops.unit_cost import ARITHMETIC, UnitCost
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import Node
from onnxflops_ir.record import OutputTypes, op
from onnxflops_ir.values import required_value


def fft(length: int, *, real: bool) -> UnitCost:
    return round((2.5 if real else 5) * length * log2(max(length, 1))) * ARITHMETIC


def _axis_and_length(node: Node) -> tuple[int, int]:
    if node.has_input(2):
        axis = int(required_value(node.inputs[2]).item())
    else:
        axis = node.attribute("axis", 1 if node.opset < 20 else -2)
    if node.has_input(1):
        return axis, int(required_value(node.inputs[1]).item())
    return axis, 2 * (node.inputs[0].shape[axis] - 1) if _is_inverse_real(node) else node.inputs[0].shape[axis]


def _is_inverse_real(node: Node) -> bool:
    return bool(node.attribute("onesided") and node.attribute("inverse"))


def _real_signal(node: Node) -> OutputTypes | None:
    """Older releases of onnx refuse an inverse real transform."""
    if not _is_inverse_real(node):
        return None
    (axis, length), shape = _axis_and_length(node), list(node.inputs[0].shape)
    shape[axis], shape[-1] = length, 1
    return [(tuple(shape), node.inputs[0].dtype)]


@op("DFT", family="signal", weights=(0,), gradient=linear, shape=_real_signal, shaping=(1, 2))
def dft(node: Node) -> Cost:
    """5 n log2 n arithmetic per complex transform of length n, and half of that per real one."""
    (axis, length), shape = _axis_and_length(node), list(node.inputs[0].shape)
    real = bool(node.attribute("onesided")) or shape[-1] == 1
    del shape[axis]
    return fft(length, real=real).on(transforms=prod(shape[:-1]))


def _frame_length(node: Node) -> int:
    if node.has_input(2):
        return node.inputs[2].size
    return int(required_value(node.inputs[3]).item()) if node.has_input(3) else node.inputs[0].shape[1]


def _spectrogram(node: Node) -> OutputTypes:
    """onnx 1.19 infers both sides of the spectrum where the default is one."""
    signal, step, length = node.inputs[0], int(required_value(node.inputs[1]).item()), _frame_length(node)
    if step < 1 or length > signal.shape[1]:
        raise misfit(node, "the signal is shorter than a frame")
    bins = length // 2 + 1 if node.attribute("onesided", 1) else length
    return [((signal.shape[0], (signal.shape[1] - length) // step + 1, bins, 2), signal.dtype)]


@op("STFT", family="signal", weights=(0,), gradient=linear, shape=_spectrogram, shaping=(1, 3))
def stft(node: Node) -> Cost:
    """A DFT of each frame, and a multiplication per value if there is a window."""
    signal = node.inputs[0].shape
    parts, length = signal[2] if len(signal) > 2 else 1, _frame_length(node)
    windowing = node.has_input(2) * length * parts * ARITHMETIC
    return (fft(length, real=parts == 1) + windowing).on(frames=prod(node.outputs[0].shape[:2]))
