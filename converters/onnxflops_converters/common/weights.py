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
    # For each constant, and each tensor that follows from constants alone, the single numbers that went into it.
    sources = {tensor.name: single & {tensor.name} if tensor.dims else set() for tensor in graph.initializer}
    products: set[str] = set()
    of_layers: set[str] = set()
    for node in all_nodes(graph.node) if any(sources.values()) else ():
        read = {source for name in node.input for source in sources.get(name, ())}
        if node.op_type in _WEIGHTED or (node.op_type == "Add" and not products.isdisjoint(node.input)):
            of_layers |= read
        if node.op_type in _WEIGHTED or (node.op_type in _REARRANGING and node.input[0] in products):
            products.update(node.output)
        elif all(name in sources for name in node.input[: 1 if node.op_type in _REARRANGING else None] if name):
            sources |= dict.fromkeys(node.output, read)
    return tuple(weight for weight in listed if weight.elements > 1 or not of_layers.isdisjoint(weight.tensors))
