"""Pools. Padded positions count."""

from __future__ import annotations

from math import prod

import numpy as np

from onnxflops._ir.cost import Cost
from onnxflops._ir.graph import Node
from onnxflops._ir.values import required_value
from onnxflops._ops.registry import rule
from onnxflops._ops.work import ARITHMETIC, COMPARISON, TRANSCENDENTAL, power


def _window(node: Node) -> int:
    if "Global" in node.op:
        return node.inputs[0].size // max(node.outputs[0].size, 1)
    return int(prod(node.attribute("kernel_shape")))


@rule("MaxPool", "GlobalMaxPool", family="pooling")
def max_pool(node: Node) -> Cost:
    """(window − 1) × O comparisons."""
    return (max(_window(node) - 1, 0) * COMPARISON).on(outputs=node.outputs[0].size)


@rule("AveragePool", "GlobalAveragePool", family="pooling")
def average_pool(node: Node) -> Cost:
    """window × O arithmetic."""
    return (_window(node) * ARITHMETIC).on(outputs=node.outputs[0].size)


@rule("LpPool", "GlobalLpPool", family="pooling")
def lp_pool(node: Node) -> Cost:
    """For each output: the magnitude of each element of the window to the power p, their sum, and a root."""
    window, p = _window(node), float(node.attribute("p", 2))
    each = power(p) + (p % 2 != 0) * COMPARISON
    work = window * each + max(window - 1, 0) * ARITHMETIC + (p != 1) * TRANSCENDENTAL
    return work.on(outputs=node.outputs[0].size)


@rule("MaxRoiPool", family="pooling")
def max_roi_pool(node: Node) -> Cost:
    """(elements of the bin − 1) comparisons for each output, which depends on the boxes."""
    _, channels, *image = node.inputs[0].shape
    scaled = np.nan_to_num(required_value(node.inputs[1])[:, 1:].astype(np.float64)) * node.attribute(
        "spatial_scale", 1
    )
    left, top, right, bottom = np.trunc(scaled + np.copysign(0.5, scaled)).T
    lengths = []
    for start, end, bins, size in zip((top, left), (bottom, right), node.outputs[0].shape[2:], image, strict=True):
        edges = start[:, None] + np.maximum(end - start + 1, 1)[:, None] * np.arange(bins + 1) / bins
        lengths.append(np.clip(np.ceil(edges[:, 1:]), 0, size) - np.clip(np.floor(edges[:, :-1]), 0, size))
    pairs = np.maximum(lengths[0][:, :, None] * lengths[1][:, None, :] - 1, 0).sum()
    return COMPARISON.on(channels=channels, pairs=int(pairs))
