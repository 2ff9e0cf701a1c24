"""Recover the author's layer names from tensor names.

The converter names a tensor after every op fused into it, joined by ";", as in
`model/relu/Relu;model/bn/FusedBatchNormV3;model/conv/Conv2D`. A constant that several layers share brings their names
in too, ahead of the contraction's own.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from onnxflops_converters.tflite.model import LiteTensor, Operator, Subgraph
from onnxflops_ir.origin import LayerPath

_PRODUCT = r"(Batch)?MatMul|[Ee]insum|Tensordot|dot_general"
_TRANSPOSED = r"conv(\dd)?_transpose|Conv\dDBackpropInput"
# The TensorFlow ops that each contraction comes from.
_CONTRACTIONS = {
    "CONV_2D": r"Conv[12]D|conv[12]d|convolution|separable_conv2d|conv_general",
    "CONV_3D": r"Conv3D|convolution",
    "DEPTHWISE_CONV_2D": r"depthwise|DepthwiseConv",
    "TRANSPOSE_CONV": _TRANSPOSED,
    "CONV_3D_TRANSPOSE": _TRANSPOSED,
    "FULLY_CONNECTED": _PRODUCT,
    "BATCH_MATMUL": _PRODUCT,
}
_PREPARE_WEIGHTS = ("DEQUANTIZE", "DENSIFY")
_CALL = re.compile(r"(Stateful)?PartitionedCall(_\d+)?(:\d+)?")
_ANONYMOUS = re.compile(r"(tfl|arith|std|tf|vhlo|stablehlo)\.\w+|(Identity|Const|unknown)(_?\d+)*|.*_arg\d+")
# Scopes that TensorFlow's own functions open inside a layer.
_INNER_SCOPE = re.compile(
    r"(batchnorm|moments|Tensordot|einsum|Einsum|Conv[12]D|MatMul|BiasAdd|ReadVariableOp|Gelu|l2_normalize|resize"
    r"|convolution|separable_conv2d|depthwise|conv\d?d?_transpose|embedding_lookup|strided_slice|Reshape|weights|while"
    r"|TensorArrayV2(Read|Write)|(lstm|gru|simple_rnn)_cell)(_\d+)*"
)
_TORCH_MODULE = re.compile(r"(?:\w+\.)+[A-Z][A-Za-z0-9]*(?:_(\w+))?")
# Some releases of Keras 3 open each scope twice, so that `dense` becomes `dense_1`, and `dense_1` `dense_1_2`.
_KERAS_SUFFIX = re.compile(r"_1$|(?<=_1)_2$")
_NEARLY_ALL = 0.8


def layer_names(subgraphs: Sequence[Subgraph]) -> dict[Operator, LayerPath]:
    paths = _without_model_name(
        {x: _scope(x, subgraph.producers) for subgraph in subgraphs for x in subgraph.operators}
    )
    layers: dict[Operator, LayerPath] = {}
    callers: dict[int, LayerPath] = {}
    for subgraph in subgraphs:
        reader_layer: dict[LiteTensor, LayerPath] = {}
        for operator in reversed(subgraph.operators):
            own = _without_inner_scopes(paths[operator]) or callers.get(subgraph.index)
            if operator.type in _PREPARE_WEIGHTS and operator.outputs and _is_weight(operator, subgraph):
                own = reader_layer.get(operator.outputs[0], own)
            layers[operator] = own or (f"{operator.type.lower()}_{operator.index}",)
            reader_layer |= dict.fromkeys(operator.operands, layers[operator])
            callers |= dict.fromkeys(operator.called_subgraphs, layers[operator])
    return layers


def _is_weight(operator: Operator, subgraph: Subgraph) -> bool:
    return all(tensor.is_constant or tensor.dtype == "float16" for tensor in operator.operands) and not any(
        tensor in subgraph.outputs for tensor in operator.outputs
    )


def _scope(operator: Operator, producers: dict[LiteTensor, Operator]) -> LayerPath:
    own = _paths(operator.outputs[:1])
    weights = _paths(
        tensor
        for tensor in operator.operands
        if tensor.is_constant or (tensor in producers and producers[tensor].type in _PREPARE_WEIGHTS)
    )
    if operator.type in _CONTRACTIONS:
        for paths in (own, weights):
            matching = [path for path in paths if len(path) > 1 and re.match(_CONTRACTIONS[operator.type], path[-1])]
            if matching:
                return _without_op(matching[-1])
    elif operator.type == "WHILE":  # often just "while", but its initial state is named after the layer
        return next((_without_op(path) for path in own + weights if len(path) > 1), ())
    elif weights and not own and not any(tensor.is_float or tensor.quantization for tensor in operator.operands[1:]):
        return ()  # axes and shapes are shared among layers, so their names mislead
    return next(map(_without_op, own or weights), ())


def _paths(tensors: Iterable[LiteTensor]) -> list[LayerPath]:
    names = [name.strip() for tensor in tensors for name in tensor.name.split(";")]
    paths = [
        tuple(part for part in name.split("/") if part and not _CALL.fullmatch(part))
        for name in names
        if not name.isdigit()
    ]
    return [path for path in paths if path and not (len(path) == 1 and _ANONYMOUS.fullmatch(path[0]))]


def _without_op(path: LayerPath) -> LayerPath:
    modules = [_TORCH_MODULE.fullmatch(part) for part in path]
    if modules[0] and not path[0].startswith("tf."):  # from PyTorch: `package.Class_attribute` for each module
        return tuple(module[1] for module in modules if module and module[1])
    return path[:-1] or path


def _without_model_name(paths: dict[Operator, LayerPath]) -> dict[Operator, LayerPath]:
    named = [path for operator, path in paths.items() if path and operator.type not in _PREPARE_WEIGHTS]
    roots = Counter(path[0] for path in named)
    nested = Counter(path[0] for path in named if len(_without_inner_scopes(path)) > 1)
    if not nested:
        return paths
    root = nested.most_common(1)[0][0]
    # Ops outside any layer, and the bodies of loops, have no model name.
    others = sum(count for name, count in nested.items() if name != root and name != "while")
    contractions = {path[0] for operator, path in paths.items() if path and operator.type in _CONTRACTIONS}
    if roots[root] < _NEARLY_ALL * (roots[root] + others) or contractions - {root, "while"}:
        return paths

    def strip(path: LayerPath) -> LayerPath:
        while len(path) > 1 and path[0] == root:
            path = path[1:]
        return path

    layers = {strip(path)[0] for path in named if path[0] == root and len(path) > 1}
    doubled = root.endswith("_1") and sum(bool(_KERAS_SUFFIX.search(name)) for name in layers) > _NEARLY_ALL * len(
        layers
    )
    return {
        operator: tuple(_KERAS_SUFFIX.sub("", part) if doubled else part for part in strip(path))
        for operator, path in paths.items()
    }


def _without_inner_scopes(path: LayerPath) -> LayerPath:
    if path[:1] == ("while",):  # a loop's body takes the name of the loop
        return ()
    while len(path) > 1 and _INNER_SCOPE.fullmatch(path[-1]):
        path = path[:-1]
    return path
