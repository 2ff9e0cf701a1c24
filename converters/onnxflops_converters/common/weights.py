"""Which constants are weights, in a format that has no list of parameters. The backend says the same of ONNX files."""

from __future__ import annotations

from collections.abc import Iterable

from onnxflops_ir.network import Weight
from onnxflops_ir.program import Body, all_steps

_WEIGHTED = frozenset(
    {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "GRU", "LSTM", "RNN", "PRelu"}
    | {"BatchNormalization", "InstanceNormalization", "LayerNormalization"}
)
_REARRANGING = frozenset(
    {"Cast", "DequantizeLinear", "QuantizeLinear", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
    | {"Transpose", "DepthToSpace", "SpaceToDepth"}
)


def weights_among(constants: Iterable[Weight], graph: Body) -> tuple[Weight, ...]:
    """`constants` are the file's float and quantized tensors that `graph`, its conversion, reads.

    A scalar is no weight. Nor is a single number written as a vector, unless it is a layer's only bias or scale.
    """
    listed = [weight for weight in constants if weight.elements]
    single = {name for weight in listed if weight.elements == 1 for name in weight.tensors}
    # For each constant, and each tensor that follows from constants alone, the single numbers that went into it.
    sources = {name: single & {name} if getattr(array, "ndim", 0) else set() for name, array in graph.constants.items()}
    products: set[str] = set()
    of_layers: set[str] = set()
    for node in all_steps(graph.steps) if any(sources.values()) else ():
        read = {source for name in node.inputs for source in sources.get(name, ())}
        if node.op in _WEIGHTED or (node.op == "Add" and not products.isdisjoint(node.inputs)):
            of_layers |= read
        if node.op in _WEIGHTED or (node.op in _REARRANGING and node.inputs[0] in products):
            products.update(node.outputs)
        elif all(name in sources for name in node.inputs[: 1 if node.op in _REARRANGING else None] if name):
            sources |= dict.fromkeys(node.outputs, read)
    return tuple(weight for weight in listed if weight.elements > 1 or not of_layers.isdisjoint(weight.tensors))
