"""Interpolation. The weights follow from coordinates, which all channels share, and are not charged."""

from __future__ import annotations

from collections.abc import Set
from math import prod

import numpy as np

from onnxflops._ops.declarations import MOVES_DATA
from onnxflops._ops.gradients import linear
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, weighted_sum
from onnxflops_ir.cost import Cost, free, macs, repeated
from onnxflops_ir.graph import Node
from onnxflops_ir.record import Facts, OutputTypes, gradient, op
from onnxflops_ir.values import required_value


def interpolation(node: Node, taps: int) -> Cost:
    return weighted_sum(taps).on(elements=node.outputs[0].size) if taps > 1 else free(MOVES_DATA)


def taps_per_axis(mode: str) -> int:
    return 4 if "cubic" in mode else 2 if "linear" in mode else 1


def _scaled(node: Node) -> OutputTypes | None:
    """Runtimes multiply in float32, in which 10 × 0.7 is 7. In double precision it falls just short."""
    index = 1 if node.op == "Upsample" or node.opset < 11 else 2
    scales = node.attribute("scales")
    if node.attribute("height_scale") is not None:  # before opset 7
        scales = (1, 1, node.attribute("height_scale"), node.attribute("width_scale"))
    if scales is None:
        if not node.has_input(index) or not node.inputs[index].size:
            return None
        scales = required_value(node.inputs[index]).reshape(-1)
    shape = list(node.inputs[0].shape)
    for axis, scale in zip(node.attribute("axes") or range(len(shape)), scales, strict=True):
        shape[axis] = shape[axis] if scale == 1 else int(np.float32(shape[axis]) * np.float32(scale))
    return [(tuple(shape), node.inputs[0].dtype)]


@op("Resize", "Upsample", family="other", weights=(0,), shape=_scaled, shaping=range(1, 4), gradient=linear)
def resize(node: Node) -> Cost:
    """Nearest is free. Otherwise 2 × taps − 1 arithmetic per output element, with 2 taps (linear) or 4 (cubic) along
    each axis that changes size: 7 for bilinear. Antialiasing widens the taps by the factor of shrinking.
    """
    width = taps_per_axis(node.attribute("mode", "nearest"))
    if width == 1:
        return free(MOVES_DATA)
    antialias = node.attribute("antialias")
    taps = prod(
        -(-width * old // new) if antialias and 0 < new < old else width
        for old, new in zip(node.inputs[0].shape, node.outputs[0].shape, strict=True)
        if old != new
    )
    return interpolation(node, taps)


@gradient
def _sampling_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """As forward for the data, and as much again for each coordinate of the grid."""
    return repeated(forward, gradients=(0 in wanted) + (1 in wanted) * (len(node.inputs[0].shape) - 2))


SAMPLING: Facts = {"family": "other", "weights": (0,), "gradient": _sampling_gradient}


@op("GridSample", like=SAMPLING)
def grid_sample(node: Node) -> Cost:
    """As Resize, along every spatial axis."""
    return interpolation(node, taps_per_axis(node.attribute("mode", "linear")) ** (len(node.inputs[0].shape) - 2))


@op("AffineGrid", family="other", weights=(0,), gradient=linear)
def affine_grid(node: Node) -> Cost:
    """O × (spatial axes + 1) MACs."""
    return macs(outputs=node.outputs[0].size, depth=node.inputs[0].shape[-1])


@op("RoiAlign", family="pooling", weights=(0,), gradient=linear)
def roi_align(node: Node) -> Cost:
    """7 arithmetic for each bilinear sample, and an average or max pool of each bin's samples. Without a sampling
    ratio, their number depends on the boxes.
    """
    boxes, channels, height, width = node.outputs[0].shape
    if ratio := node.attribute("sampling_ratio"):
        grids = boxes * ratio**2
    else:
        corners = required_value(node.inputs[1]).astype(np.float32) * np.float32(node.attribute("spatial_scale", 1))
        default_mode = "half_pixel" if node.opset >= 16 else "output_half_pixel"
        smallest = 0 if node.attribute("coordinate_transformation_mode", default_mode) == "half_pixel" else 1
        extents = np.maximum(np.nan_to_num(corners[:, 2:] - corners[:, :2]), smallest)
        grids = sum(int(across) * int(down) for across, down in np.ceil(extents / (width, height)))
    samples = grids * channels * height * width
    if node.attribute("mode", "avg") == "avg":
        return (weighted_sum(4) + ARITHMETIC).on(samples=samples)
    return weighted_sum(4).on(samples=samples) + COMPARISON.on(pairs=max(samples - node.outputs[0].size, 0))
