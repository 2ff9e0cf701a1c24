"""Prepare a concrete function, which holds its variables as captured handles."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.inputs import DeclaredInput, Pinned, format_shape
from onnxflops_converters.tensorflow.graph import own_gradients
from onnxflops_converters.tensorflow.graph.functions import Library, read_ops
from onnxflops_converters.tensorflow.graph.ops import constant_op
from onnxflops_converters.tensorflow.graph.session import Feeds, refusals
from onnxflops_converters.tensorflow.graph.source import Feed, SourceGraph
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Input


def declare(name: str, like: Any, aliases: tuple[str, ...] = ()) -> DeclaredInput:
    """An input with the shape and type of a tensor, an array or a spec."""
    shape = tf.TensorShape(like.shape)
    dtype = like.dtype if isinstance(like.dtype, str) else like.dtype.name.removesuffix("_ref")
    dtype = "string" if dtype.startswith(("str", "bytes", "object")) else dtype
    return DeclaredInput(name, None if shape.rank is None else tuple(shape.as_list()), dtype, aliases)


def required_parameters(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [item.name for item in parameters if item.default is item.empty and item.kind in positional]


def specs(inputs: Sequence[Input]) -> list[Any]:
    return [tf.TensorSpec(item.shape, item.dtype) for item in inputs]


def refuse_resizing(declared: Sequence[DeclaredInput], inputs: Sequence[Input], where: str) -> None:
    """A traced graph may hold any size that its signature fixed."""
    for before, item in zip(declared, inputs, strict=True):
        if item.resized:
            raise ModelError(
                f"Input '{item.name}' is fixed to {format_shape(before.shape)} in {where}, so it cannot be "
                f"{format_shape(item.shape)}. Use that shape, or export the model again with the new one."
            )


def variables_by_node(function: Any) -> dict[str, Any]:
    by_handle = {id(variable.handle): variable for variable in function.variables}
    captures = zip(function.captured_inputs, _captures(function), strict=True)
    return {inner.op.name: by_handle[id(outer)] for outer, inner in captures if id(outer) in by_handle}


def _captures(function: Any) -> Sequence[Any]:
    return list(function.inputs[len(function.inputs) - len(function.captured_inputs) :])


def prepare(
    function: Any, pinned: Pinned, output_names: Sequence[str], request: Request, trainable: Mapping[str, bool | None]
) -> SourceGraph:
    """`function` takes the pinned inputs and returns the named outputs, both flat."""
    graph_def, variables, gradients = function.graph.as_graph_def(), variables_by_node(function), []
    if request.training and own_gradients.own_gradient_in(graph_def):
        trained = (f"{node}:0" for node, item in variables.items() if trainable.get(node, item.trainable) is not False)
        gradients = own_gradients.add_gradients(function, map(function.graph.get_tensor_by_name, trained))
        graph_def = function.graph.as_graph_def()
    ops = {op.name: op for op in own_gradients.in_their_layers(read_ops(graph_def))}
    for outer, inner in zip(function.captured_inputs, _captures(function), strict=True):
        if outer.dtype not in (tf.resource, tf.variant):
            ops[inner.op.name] = constant_op(inner.op.name, outer.numpy())
    outputs = {name: tensor.name for name, tensor in zip(output_names, function.outputs, strict=True)}
    for name in request.output_nodes:
        if name not in outputs:
            raise ModelError(f"The model has no output '{name}'. Its outputs are: {', '.join(outputs)}.")
    if not outputs:
        raise ModelError("The model returns no tensor, so there is nothing to count.")
    return SourceGraph(
        ops,
        Library(graph_def.library),
        graph_def.versions,
        tuple(Feed(tensor.op.name, item) for tensor, item in zip(function.inputs, pinned.inputs, strict=False)),
        {name: outputs[name] for name in request.output_nodes or outputs},
        {node: np.asarray(variable.numpy()) for node, variable in variables.items()},
        trainable,
        gradients=tuple(gradients),
        traced=True,
        notes=pinned.notes,
        trusted=True,
    )


def named_leaves(structure: Any, default: str) -> dict[str, Any]:
    """The leaves of nested lists and dicts, in tf.nest's order, each under a name made from its keys."""
    leaves = {}
    for path, leaf in zip(tf.__internal__.nest.yield_flat_paths(structure), tf.nest.flatten(structure), strict=True):
        parts = path if path and isinstance(path[0], str) else (default, *path)
        leaves["_".join(map(str, parts))] = leaf
    return leaves


def run_eagerly(call: Callable[..., Any], function: Any, source: SourceGraph, feeds: Feeds) -> Any:
    """Run the Python code that `function` was traced from, and undo what it does to the variables."""
    try:
        with refusals():
            return call(*(tf.constant(feeds[feed.input.name], feed.input.dtype) for feed in source.feeds))
    finally:
        for node, variable in variables_by_node(function).items():
            if not np.array_equal(variable.numpy(), source.variables[node]):
                variable.assign(source.variables[node])
