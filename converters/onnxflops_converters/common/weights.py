"""Which constants are weights, in a format that has no list of parameters. The backend says the same of ONNX files."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from onnxflops_converters.common.conversion import Weight
from onnxflops_converters.common.onnx_graphs import all_nodes

_WEIGHTED = frozenset(
    {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "GRU", "LSTM", "RNN", "PRelu"}
    | {"BatchNormalization", "InstanceNormalization", "LayerNormalization"}
)
_REARRANGING = frozenset(
    {"Cast", "DequantizeLinear", "QuantizeLinear", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
    | {"Transpose", "DepthToSpace", "SpaceToDepth"}
)


def weights_among(constants: Iterable[Weight], graph: onnx.GraphProto) -> tuple[Weight, ...]:
    """`constants` are the file's float and quantized tensors that `graph`, its conversion, reads.

    A scalar is no weight. Nor is a single number written as a vector, unless it is a layer's only bias or scale.
    """
    listed = [weight for weight in constants if weight.elements]
    single = {name for weight in listed if weight.elements == 1 for name in weight.tensors}
    vectors = {tensor.name: tensor.name for tensor in graph.initializer if tensor.name in single and tensor.dims}
    products: set[str] = set()
    of_layers: set[str] = set()
    for node in all_nodes(graph.node) if vectors else ():
        if node.op_type in _WEIGHTED or (node.op_type == "Add" and not products.isdisjoint(node.input)):
            of_layers.update(vectors[name] for name in node.input if name in vectors)
        if node.op_type in _WEIGHTED or (node.op_type in _REARRANGING and node.input[0] in products):
            products.update(node.output)
        elif node.op_type in _REARRANGING and node.input[0] in vectors:
            vectors[node.output[0]] = vectors[node.input[0]]
    return tuple(weight for weight in listed if weight.elements > 1 or not of_layers.isdisjoint(weight.tensors))
