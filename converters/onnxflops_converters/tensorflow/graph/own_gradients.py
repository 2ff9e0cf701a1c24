"""Under `training`, let TensorFlow differentiate a model that has a `tf.custom_gradient` or a `tf.recompute_grad`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.tensorflow.graph.ops import TfOp
from onnxflops_ir.errors import ModelError

_SCOPE = "onnxflops_backward"


def own_gradient_in(graph_def: Any) -> str | None:
    """The name of the first node that has a gradient function of the model's own."""
    nodes = (*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def))
    marked = (node for node in nodes if "_gradient_op_type" in node.attr)
    return next((node.name for node in marked if node.attr["_gradient_op_type"].s.startswith(b"CustomGradient")), None)


def refuse_in_a_file(graph_def: Any) -> None:
    if node := own_gradient_in(graph_def):
        raise ModelError(
            f"Node '{node}' has a gradient of its own, which TensorFlow follows only in a loaded model. For "
            "--training, load the model in a script and give FILE.py:NAME."
        )


def add_gradients(function: Any, handles: Iterable[Any]) -> list[str]:
    """Add the backward pass to a concrete function's graph, and return the tensors in which it ends."""
    results = [tensor for tensor in function.outputs if tensor.dtype.is_floating or tensor.dtype.is_complex]
    try:
        with function.graph.as_default():
            # The results stand in for their gradients, so that the backward pass depends on the data.
            gradients = tf.gradients(results, list(handles), grad_ys=results, name=_SCOPE)
    except Exception as error:  # the model's gradient function may raise anything
        raise ModelError(
            f"TensorFlow cannot differentiate the model: {first_line(error).rstrip('.')}. Leave --training out."
        ) from None
    return [getattr(gradient, "values", gradient).name for gradient in gradients if gradient is not None]


def in_their_layers(ops: Mapping[str, TfOp]) -> Iterator[TfOp]:
    """TensorFlow puts the gradient of the op NAME in the scope `NAME_grad`. A sum of gradients has none."""
    forward = None
    for op in ops.values():
        if op.name.startswith(f"{_SCOPE}/"):
            name = op.name.removeprefix(f"{_SCOPE}/")
            named = (ops.get(name[: found.start()]) for found in re.finditer(r"_grad(_\d+)?/", name))
            forward = next(filter(None, named), forward) or op
            op = replace(
                op, scope=forward.scope, layer=forward.layer, layer_class=forward.layer_class, phase="backward"
            )
        yield op
