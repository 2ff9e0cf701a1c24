"""A `tf.function` or a concrete function in memory."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import stop_if_ours
from onnxflops_converters.common.inputs import DeclaredInput, pin_inputs
from onnxflops_converters.tensorflow.graph import tracing, weights
from onnxflops_converters.tensorflow.graph.convert import convert
from onnxflops_converters.tensorflow.graph.session import Feeds, reason
from onnxflops_converters.tensorflow.internals import AutoTrackable, LoadedVariable, unwrapped
from onnxflops_ir.errors import ModelError


def convert_model(function: Any, request: Request, example_inputs: Any = None) -> Conversion:
    request.report_stage("converting")
    signature = _signature(function)
    arguments = _from_examples(function, example_inputs) if example_inputs is not None else signature or _open(function)
    leaves = _named_leaves(function, arguments)
    tensors = {name: leaf for name, leaf in leaves.items() if hasattr(leaf, "shape")}
    declared = [
        leaf if isinstance(leaf, DeclaredInput) else tracing.declare(name, leaf) for name, leaf in tensors.items()
    ]
    pinned = pin_inputs(declared, request.inputs)
    if signature and example_inputs is None:
        tracing.refuse_resizing(declared, pinned.inputs, "the function's signature")

    def call(*flat: Any) -> dict[str, Any]:
        args, kwargs = tf.nest.pack_sequence_as(arguments, [*(leaves | dict(zip(tensors, flat, strict=True))).values()])
        results = tracing.named_leaves(function(*args, **kwargs), "output")
        return {name: result for name, result in results.items() if result is not None}

    try:
        traced = tf.function(call, autograph=False).get_concrete_function(*tracing.specs(pinned.inputs))
    except Exception as error:  # the user's code may raise anything
        stop_if_ours(error)
        raise ModelError(f"The function cannot be traced with these inputs: {reason(error)}") from None
    variables = tracing.variables_by_node(traced)
    owners = list(_owners()) if variables else []
    # Only a loaded variable may have lost its layer.
    trainable = {
        node: weights.is_trained(item.name if type(item) is LoadedVariable else "", id(unwrapped(item)), owners)
        for node, item in variables.items()
        if item.trainable
    }
    source = tracing.prepare(traced, pinned, sorted(traced.structured_outputs), request, trainable)
    parameters = [
        weights.describe(variable.name.removesuffix(":0"), source.variables[node], node, variable.trainable)
        for node, variable in variables.items()
        if not weights.is_random_state(variable.name, source.variables[node]) and not _is_learning_rate(variable)
    ]

    def run_outputs(feeds: Feeds) -> list[Any]:
        results = tracing.run_eagerly(call, traced, source, feeds)
        return [np.asarray(results[name]) for name in source.outputs]

    return convert(source, "saved_model", parameters, run_outputs)


def _owners() -> Iterator[tuple[set[int], set[int]]]:
    """The variables and the trainable ones of each live layer. Neither a trace nor a variable leads to its layers."""
    for item in gc.get_objects():
        # A plain `tf.Module` lists its variables by their flags, so it knows no more than they do.
        if (
            issubclass(kind := type(item), AutoTrackable)
            and getattr(kind, "variables", None) is not tf.Module.variables
        ):
            with suppress(Exception):  # it has no such lists, or is not built
                yield {id(unwrapped(x)) for x in item.variables}, {id(unwrapped(x)) for x in item.trainable_variables}


def _is_learning_rate(variable: Any) -> bool:
    """It is the one variable of a Keras optimizer that a training step reads and does not write."""
    return not variable.trainable and bool(variable.name.removesuffix(":0").endswith("learning_rate"))


Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _signature(function: Any) -> Arguments | None:
    if getattr(function, "input_signature", None) is not None:
        return tuple(function.input_signature), {}
    # A function loaded from a SavedModel has no Python body, only its traces.
    concrete = next(iter(getattr(function, "concrete_functions", ())), function)
    if isinstance(concrete, tf.types.experimental.ConcreteFunction):
        if concrete.structured_input_signature is not None and any(concrete.structured_input_signature):
            args, kwargs = concrete.structured_input_signature
            return tuple(args), dict(kwargs)
        given = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
        return tuple(tf.TensorSpec(tensor.shape, tensor.dtype, tensor.op.name) for tensor in given), {}
    return None


def _from_examples(function: Any, examples: Any) -> Arguments:
    if isinstance(examples, dict) and examples.keys() <= inspect.signature(function).parameters.keys():
        return (), examples
    return (tuple(examples) if isinstance(examples, tuple | list) else (examples,)), {}


def _open(function: Any) -> Arguments:
    """Arguments of any shape, for the user to fill in."""
    return tuple(DeclaredInput(name, None, None) for name in tracing.required_parameters(function)), {}


def _named_leaves(function: Any, arguments: Arguments) -> dict[str, Any]:
    args, kwargs = arguments
    names = tracing.required_parameters(function)
    labelled = [(names[index] if index < len(names) else f"input_{index}", item) for index, item in enumerate(args)]
    leaves: dict[str, Any] = {}
    for argument, structure in (*labelled, *sorted(kwargs.items())):
        for name, leaf in tracing.named_leaves(structure, argument).items():
            name = leaf.name if isinstance(leaf, tf.TensorSpec) and leaf.name else name
            leaves[f"{name}_{len(leaves)}" if name in leaves else name] = leaf
    return leaves
