"""Pools. Padded positions count."""

from __future__ import annotations

from collections.abc import Set
from math import prod

import numpy as np

from onnxflops._ops.gradients import reduced
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, TRANSCENDENTAL, power
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import Node
from onnxflops_ir.record import Facts, gradient, op
from onnxflops_ir.values import required_value


def _window(node: Node) -> int:
    if not node.attribute("kernel_shape"):  # a global pool
        return node.inputs[0].size // max(node.outputs[0].size, 1)
    return int(prod(node.attribute("kernel_shape")))


def _fits_window(node: Node) -> str:
    return "the input is smaller than the window" if node.inputs[0].size and not node.outputs[0].size else ""


@gradient
def _average_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """O divisions, and (window × O − I) additions where windows overlap."""
    outputs = node.outputs[0].size
    return ARITHMETIC.on(outputs=outputs) + ARITHMETIC.on(
        overlaps=max(_window(node) * outputs - node.inputs[0].size, 0)
    )


MAX_POOL: Facts = {"family": "pooling", "gradient": reduced(finish=ARITHMETIC)}  # added at the maximum's place
AVERAGE_POOL: Facts = {"family": "pooling", "gradient": _average_gradient}
_LP_POOL: Facts = {
    "family": "pooling",
    "gradient": reduced(each=TRANSCENDENTAL + ARITHMETIC, finish=TRANSCENDENTAL + ARITHMETIC),
}
# Under ceil_mode, inference before opset 22 keeps a last window that starts in the padding, which no runtime computes.
_WINDOWED: Facts = {"check": _fits_window, "least_opset": 22}


@op("MaxPool", like=MAX_POOL, **_WINDOWED)
@op("GlobalMaxPool", like=MAX_POOL)
def max_pool(node: Node) -> Cost:
    """(window − 1) × O comparisons."""
    return (max(_window(node) - 1, 0) * COMPARISON).on(outputs=node.outputs[0].size)


@op("AveragePool", like=AVERAGE_POOL, saves="nothing", **_WINDOWED)
@op("GlobalAveragePool", like=AVERAGE_POOL, saves="nothing", statistic=lambda x, length: np.mean(x))
def average_pool(node: Node) -> Cost:
    """window × O arithmetic."""
    return (_window(node) * ARITHMETIC).on(outputs=node.outputs[0].size)


@op("LpPool", like=_LP_POOL, **_WINDOWED)
@op("GlobalLpPool", like=_LP_POOL)
def lp_pool(node: Node) -> Cost:
    """For each output: the magnitude of each element of the window to the power p, their sum, and a root."""
    window, p = _window(node), float(node.attribute("p", 2))
    each = power(p) + (p % 2 != 0) * COMPARISON
    work = window * each + max(window - 1, 0) * ARITHMETIC + (p != 1) * TRANSCENDENTAL
    return work.on(outputs=node.outputs[0].size)


@op("MaxRoiPool", like=MAX_POOL, weights=(0,))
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
