"""Rules for TFLite ops that have no ONNX form. Their attributes are named as in TFLite's schema."""

from __future__ import annotations

from math import prod

from onnxflops._ops.convolution import CONVOLUTION, channels_last
from onnxflops._ops.declarations import declare_free, declare_pointwise
from onnxflops._ops.pooling import MAX_POOL
from onnxflops._ops.selection import OVERLAP, search_depth
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, TRANSCENDENTAL
from onnxflops_ir.cost import Cost, macs
from onnxflops_ir.graph import TFLITE, Node
from onnxflops_ir.record import op

# Four divisions by the scales; the centre (4), the half sizes (4, after two exponentials) and the corners (4).
_DECODE_BOX = 16 * ARITHMETIC + 2 * TRANSCENDENTAL

# fmt: off
declare_free(
    "BITCAST", "CONCAT_EMBEDDINGS", "DILATE", "HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_LOOKUP",
    "HASHTABLE_SIZE", "SKIP_GRAM", "STABLEHLO_BROADCAST_IN_DIM", "STABLEHLO_DYNAMIC_SLICE",
    "STABLEHLO_DYNAMIC_UPDATE_SLICE", "STABLEHLO_GATHER", "STABLEHLO_IOTA", "STABLEHLO_PAD", "STABLEHLO_SLICE",
    "CIRCULAR_BUFFER", "MaxUnpooling2D",
    reason="moves data", domain=TFLITE,
)
# fmt: on
declare_free("FAKE_QUANT", reason="quantizes and dequantizes", domain=TFLITE)
declare_pointwise(
    *(f"STABLEHLO_{name}" for name in ("AND", "OR", "REMAINDER", "SHIFT_LEFT")),
    work=ARITHMETIC,
    family="elementwise",
    domain=TFLITE,
)
declare_pointwise("STABLEHLO_COMPARE", work=COMPARISON, family="elementwise", domain=TFLITE)
declare_pointwise("STABLEHLO_CLAMP", work=2 * COMPARISON, family="activation", domain=TFLITE)
declare_pointwise("STABLEHLO_CBRT", work=TRANSCENDENTAL, family="elementwise", domain=TFLITE)


def _suppression(rounds: int, boxes: int, kept: int) -> Cost:
    sorting = (search_depth(boxes) * COMPARISON).on(scores=rounds * boxes)
    return sorting + OVERLAP.on(selected=rounds * min(kept, boxes), other_boxes=max(boxes - 1, 0))


@op("TFLite_Detection_PostProcess", family="other", domain=TFLITE)
def detection_post_process(node: Node) -> Cost:
    """18 to decode each box, 1 comparison per class score, and NonMaxSuppression for the most boxes that it may keep:
    once, or with `use_regular_nms` for each class."""
    batch, boxes, _ = node.inputs[0].shape
    classes = node.attribute("num_classes", node.inputs[1].shape[-1])
    per_box = _DECODE_BOX.on(boxes=batch * boxes) + COMPARISON.on(boxes=batch * boxes, classes=classes)
    if node.attribute("use_regular_nms"):
        return per_box + _suppression(batch * classes, boxes, node.attribute("detections_per_class", 100))
    return per_box + _suppression(batch, boxes, node.attribute("max_detections", boxes))


@op("NON_MAX_SUPPRESSION_V5", family="other", domain=TFLITE)
def soft_non_max_suppression(node: Node) -> Cost:
    """NonMaxSuppression for the most boxes that it may keep, and 4 per overlap to lower the other box's score."""
    boxes = node.inputs[1].size
    kept = min(node.outputs[0].size, boxes)
    decay = (3 * ARITHMETIC + TRANSCENDENTAL).on(selected=kept, other_boxes=max(boxes - 1, 0))
    return _suppression(1, boxes, kept) + decay


@op("MaxPoolingWithArgmax2D", like=MAX_POOL, domain=TFLITE)
def max_pool_with_positions(node: Node) -> Cost:
    """(window − 1) × O comparisons."""
    return ((prod(node.attribute("kernel_shape")) - 1) * COMPARISON).on(outputs=node.outputs[0].size)


@op("BUCKETIZE", family="elementwise", domain=TFLITE)
def bucketize(node: Node) -> Cost:
    """I × ceil(log2 buckets) comparisons."""
    return (search_depth(len(node.attribute("boundaries", [])) + 1) * COMPARISON).on(elements=node.inputs[0].size)


@op("EMBEDDING_LOOKUP_SPARSE", family="reduction", domain=TFLITE)
def weighted_embedding_sum(node: Node) -> Cost:
    """A multiplication and an addition for each element of each row that is looked up."""
    return (2 * ARITHMETIC).on(rows=node.inputs[0].size, width=prod(node.inputs[4].shape[1:]))


@op("STABLEHLO_CONVOLUTION", like=CONVOLUTION, absorbs_scale=channels_last, domain=TFLITE)
def stablehlo_convolution(node: Node) -> Cost:
    """O × kernel volume × input channels per group MACs; with a dilated input, as a transposed convolution."""
    data, kernel = node.inputs[:2]
    per_filter = kernel.size // kernel.shape[node.attribute("kernelOutputFeatureDimension", 0)]
    if max(node.attribute("lhsDilation", [1])) == 1:
        return macs(outputs=node.outputs[0].size, kernel=per_filter)
    return macs(inputs=data.size, kernel=kernel.size // data.shape[node.attribute("inputFeatureDimension", 0)])
