"""torchvision's own ops."""

from __future__ import annotations

from typing import Any

import torch

from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, translates


@translates("torchvision.deform_conv2d")
def deformable_convolution(
    g: Emitter, x: Symbol, weight: Symbol, offset: Symbol, mask: Symbol, bias: Symbol, *options: Any
) -> str:
    groups, offset_groups, has_mask = options[6:]
    window = {"strides": options[:2], "pads": 2 * options[2:4], "dilations": options[4:6]}
    return g(
        "DeformConv", x, weight, offset, bias, mask if has_mask else None,
        group=groups, offset_group=offset_groups, **window,
    )  # fmt: skip


@translates("torchvision.roi_align")
def roi_align(
    g: Emitter, x: Symbol, rois: Symbol, scale: float, height: int, width: int, samples: int, aligned: bool
) -> str:
    images = g.cast(g("Gather", rois, g.constant(0, torch.int64), axis=1), rois.dtype, torch.int64)
    return g(
        "RoiAlign", x, g("Slice", rois, [1], [5], [1]), images,
        output_height=height, output_width=width, sampling_ratio=max(samples, 0), spatial_scale=float(scale),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )  # fmt: skip


@translates("torchvision.roi_pool")
def roi_pool(g: Emitter, x: Symbol, rois: Symbol, scale: float, height: int, width: int) -> str:
    return g("MaxRoiPool", x, rois, pooled_shape=[height, width], spatial_scale=float(scale))


@translates("torchvision.nms")
def suppress(g: Emitter, boxes: Symbol, scores: Symbol, overlap: float) -> str:
    inputs = (g("Unsqueeze", g.typed(x, torch.float32), axes) for x, axes in ((boxes, [0]), (scores, [0, 1])))
    kept = g("NonMaxSuppression", *inputs, [scores.size], g.constant((overlap,), torch.float32))
    return g("Gather", g.declare(kept, Symbol((g.out.size, 3), torch.int64)), g.constant(2, torch.int64), axis=1)
