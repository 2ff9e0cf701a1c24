"""Recover the author's layer names from name scopes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from onnxflops_converters.tensorflow.graph.ops import TfOp
from onnxflops_ir.origin import LayerPath, Origin

_PLUMBING = re.compile(r"((Stateful)?PartitionedCall|while|cond|Func|loop_body|pfor)(_\d+)?")
# Scopes that TensorFlow's own composite ops open inside a layer's.
_COMPOSITE = re.compile(r"(batchnorm|moments|Tensordot|einsum|Conv1D|convolution|Gelu|BiasAdd|MatMul|Conv2D)(_\d+)?")
_NUMBERED = re.compile(r"(.+)_\d+")


def scope_of(node_name: str, outer: tuple[str, ...]) -> tuple[str, ...]:
    """The scope of a node, in a function that is called from the scope `outer`."""
    parts = [part for part in node_name.split("/")[:-1] if not _PLUMBING.fullmatch(part)]
    while len(parts) > 1 and _COMPOSITE.fullmatch(parts[-1]):
        parts.pop()
    # A loop's body repeats the scopes that were open around it.
    repeated = next(n for n in range(len(outer), -1, -1) if list(outer[len(outer) - n :]) == parts[:n])
    return (*outer, *parts[repeated:])


def path_of(layer: str) -> LayerPath:
    """A slash nests, also within one Keras name such as DenseNet's "conv1/bn", as it does in TensorFlow's scopes."""
    return tuple(layer.split("/")) if layer else ()


def origins(ops: Sequence[TfOp], traced: bool) -> Callable[[TfOp], Origin]:
    """Place the ops of a graph in layers. In a `traced` one, a scope around everything is the model's name."""
    scopes = {op.scope for op in ops if op.scope}
    roots = {scope[0] for scope in scopes}
    wrapped = len(roots) == 1 and any(len(scope) > 1 for scope in scopes)
    # Keras 3 opens each scope twice, so that TensorFlow numbers every one of them.
    numbered = wrapped and all(_NUMBERED.fullmatch(part) for scope in scopes for part in scope[:2])

    def layer_of(op: TfOp) -> LayerPath:
        if op.layer is not None:
            return path_of(op.layer)
        parts = op.scope[1:] or op.scope if wrapped and (traced or numbered) else op.scope
        if numbered:
            parts = tuple(_NUMBERED.sub(r"\1", part) for part in parts)
        return parts or (op.name.rpartition("/")[2],)

    def origin_of(op: TfOp) -> Origin:
        variant = "helper" if op.is_helper else "compiled" if op.is_compiled else ""
        return Origin("tensorflow", op.type, op.name, layer_of(op), op.layer_class, op.phase, variant)

    return origin_of
