"""Ops that onnxruntime runs in the default domain, though ONNX defines them only at a later opset or not at all."""

from __future__ import annotations

from onnx import TensorProto

from onnxflops._graph.shape_rules.borrow import as_standard, like_input
from onnxflops._graph.shape_rules.registry import OutputTypes, shape_rule
from onnxflops._ir import dtypes
from onnxflops._ir.graph import Node

shape_rule(
    *("Affine", "ImageScaler", "MeanVarianceNormalization", "MemcpyFromHost", "MemcpyToHost", "ParametricSoftplus"),
    *("Scale", "ScaledTanh", "ThresholdedRelu"),
)(like_input)


@shape_rule("LayerNormalization", "SimplifiedLayerNormalization")
def layer_norm(node: Node) -> OutputTypes:
    data, scale = node.inputs[:2]
    shape = as_standard(node, "Add", data.shape, scale.shape)  # refuses a scale of another width
    axis = range(len(shape))[node.attribute("axis", -1)]
    stash = dtypes.name_of(node.attribute("stash_type", TensorProto.FLOAT))
    statistic = (shape[:axis] + (1,) * (len(shape) - axis), stash)
    return [(shape, scale.dtype), statistic, statistic]
