"""Keras models in memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from onnxflops_converters.common.conversion import Conversion, Request, Weight
from onnxflops_converters.common.errors import ConversionError, first_line, stop_if_ours
from onnxflops_converters.common.inputs import DeclaredInput, format_shape, pin_inputs
from onnxflops_converters.tensorflow.graph import tracing, weights
from onnxflops_converters.tensorflow.graph.convert import convert
from onnxflops_converters.tensorflow.graph.session import Feeds, refusals
from onnxflops_converters.tensorflow.keras import frameworks, ragged
from onnxflops_converters.tensorflow.keras.calls import Calls
from onnxflops_converters.tensorflow.keras.unbuilt import TemporaryBuild

_COLOURS = re.compile(r"\x1b\[\d+m")
_PREAMBLE = re.compile(r"in user code:|\s+File \".*\n.*|Exception encountered when calling.*")


def convert_model(
    model: Any,
    request: Request,
    example_inputs: Any = None,
    before_tracing: Callable[[Callable[[], bool]], None] | None = None,
    trusted: bool = True,
) -> Conversion:
    """`before_tracing` gets a function that tries whether the model takes its inputs."""
    request.report_stage("converting")
    built: Callable[[], AbstractContextManager[None]] = nullcontext if model.built else TemporaryBuild(model).built
    with built():
        return _convert(model, request, example_inputs, before_tracing, built, trusted)


def _convert(
    model: Any,
    request: Request,
    example_inputs: Any,
    before_tracing: Callable[[Callable[[], bool]], None] | None,
    built: Callable[[], AbstractContextManager[None]],
    trusted: bool,
) -> Conversion:
    keras = frameworks.of_model(model)
    arguments, declared = _arguments(model, request, example_inputs)
    pinned = pin_inputs(declared, request.inputs)
    calls = Calls(keras, model)
    names: list[str] = []
    ragged_ranks = ragged.ranks(tf.nest.flatten(arguments))
    wrapping: dict[int, int] = {}

    def call(*flat: Any) -> list[Any]:
        given = tf.nest.pack_sequence_as(arguments, ragged.wrapped(flat, wrapping))
        with calls.watched():
            results = _named_outputs(model, model(*given, training=False))
        names[:] = results
        return [*map(ragged.values, results.values())]

    def trace() -> Any:
        calls.failed_in = ""
        with tf.device("CPU:0"):  # elsewhere, Keras chooses cuDNN's fused ops
            return _traced(call).get_concrete_function(*tracing.specs(pinned.inputs))

    def can_be_traced() -> bool:
        try:
            trace()
        except Exception as error:  # a layer may raise anything
            stop_if_ours(error)
            return False
        return True

    if ragged_ranks:
        notes = [
            f"'{pinned.inputs[index].name}' is ragged, and was given rows of one length." for index in ragged_ranks
        ]
        pinned = replace(pinned, notes=(*pinned.notes, *notes))
        try:
            trace()  # such rows are a dense tensor, whose ops have an ONNX form
        except Exception:  # a layer insists on a ragged one; any other fault shows again below
            wrapping.update(ragged_ranks)
    if before_tracing:
        before_tracing(can_be_traced)
    try:
        traced = trace()
    except ConversionError:
        raise
    except Exception as error:  # a layer may raise anything
        stop_if_ours(error)
        shapes = "; ".join(format_shape(item.shape) for item in pinned.inputs)
        raise ConversionError(_cannot_take(shapes, any(item.resized for item in pinned.inputs), calls, error)) from None
    source = replace(tracing.prepare(traced, pinned, names, request), trusted=trusted)
    nodes = {id(variable.handle): node for node, variable in tracing.variables_by_node(traced).items()}

    def run_outputs(feeds: Feeds) -> list[Any]:
        with built(), tracing.state_kept(traced, source), tf.device("CPU:0"):
            with refusals():
                results = call(*(tf.constant(feeds[item.name], item.dtype) for item in pinned.inputs))
            return [np.asarray(results[names.index(name)]) for name in source.outputs]

    parameters = list(_parameters(model, model.name, calls, nodes, set()))
    conversion = convert(source, "keras", parameters, run_outputs)
    return conversion if parameters else replace(conversion, weights=(), weights_from_framework=True)


def _traced(call: Callable[..., Any]) -> Any:
    call.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph is for the layers' code, not for ours
    return tf.function(call)


def _cannot_take(shapes: str, resized: bool, calls: Calls, error: Exception) -> str:
    cause = first_line(Exception(_PREAMBLE.sub("", _COLOURS.sub("", str(error))))).split(" for '{{node")[0].rstrip(".")
    where = f"layer '{calls.failed_in}'" if calls.failed_in else "the model"
    if resized:
        return (
            f"The model cannot take the input shape {shapes}: its size is fixed at {where}. {cause}. "
            "Give --input-shape the size that the model was made for."
        )
    return f"Calling the model with the input shape {shapes} fails in {where}: {cause}."


def _arguments(model: Any, request: Request, examples: Any) -> tuple[tuple[Any, ...], list[DeclaredInput]]:
    """The nesting of the model's positional arguments, and the inputs at its leaves."""
    graph = getattr(model, "_functional", None) or model  # Keras 3's Sequential wraps one
    nested = getattr(graph, "_inputs_struct", getattr(graph, "_nested_inputs", None))
    if nested is not None:
        return _graph_arguments(nested, examples)
    parameters = tracing.required_parameters(model.call) or ["inputs"]
    if examples is None:
        examples = _asked_inputs(request, parameters) or _inputs_at_build(model, parameters)
    if len(parameters) == 1:
        examples = examples if isinstance(examples, tuple) and len(examples) == 1 else (examples,)
    elif isinstance(examples, dict):
        examples = [examples[name] for name in parameters if name in examples]
    if not isinstance(examples, tuple | list) or len(examples) != len(parameters):
        raise ConversionError(f"The model takes {', '.join(parameters)}. Give each an --input-shape NAME=SHAPE.")
    declared = [
        leaf if isinstance(leaf, DeclaredInput) else tracing.declare(name, leaf)
        for parameter, structure in zip(parameters, examples, strict=True)
        for name, leaf in tracing.named_leaves(structure, parameter).items()
    ]
    return tuple(examples), declared


def _graph_arguments(nested: Any, examples: Any) -> tuple[tuple[Any, ...], list[DeclaredInput]]:
    tensors = tf.nest.flatten(nested)
    keys = sorted(nested) if isinstance(nested, dict) and len(nested) == len(tensors) else None
    samples = tensors if examples is None else tf.nest.flatten(examples)
    if len(samples) != len(tensors):
        raise ConversionError(f"The model has {len(tensors)} inputs, but {len(samples)} examples were given.")
    names = [tensor._keras_history[0].name for tensor in tensors]
    if isinstance(examples, dict) and keys is None and set(examples) == set(names):
        samples = [examples[name] for name in names]
    declared = [
        replace(tracing.declare(str(keys[index]) if keys else name, tensor, (name,)), shape=tuple(sample.shape))
        for index, (name, tensor, sample) in enumerate(zip(names, tensors, samples, strict=True))
    ]
    return (nested,), declared


def _asked_inputs(request: Request, parameters: Sequence[str]) -> Any:
    """A subclassed model declares no inputs, so they are the ones that the user describes."""
    names = request.inputs.names
    unnamed = sum(shape.name is None for shape in request.inputs.shapes)
    if not names and not unnamed:
        return None
    if len(parameters) > 1:
        return tuple(DeclaredInput(name, None, None) for name in parameters)
    if len(names) + unnamed == 1:
        return DeclaredInput(next(iter(names), parameters[0]), None, None)
    if unnamed:
        return [DeclaredInput(f"{parameters[0]}_{index}", None, None) for index in range(unnamed)]
    return {name: DeclaredInput(name, None, None) for name in names}


def _inputs_at_build(model: Any, parameters: Sequence[str]) -> Any:
    if len(parameters) == 1:
        if (specs := getattr(model, "_saved_model_inputs_spec", None)) is not None:
            return specs[0][0] if isinstance(specs, tuple) and isinstance(specs[-1], dict) else specs
        shape = next(iter((getattr(model, "_build_shapes_dict", None) or {}).values()), None)
        is_flat = isinstance(shape, tuple | list) and all(isinstance(size, int | None) for size in shape)
        return DeclaredInput(parameters[0], (None, *shape[1:]) if shape and is_flat else None, None)
    return tuple(DeclaredInput(name, None, None) for name in parameters)


def _named_outputs(model: Any, results: Any) -> dict[str, Any]:
    leaves = {name: leaf for name, leaf in tracing.named_leaves(results, "output").items() if tf.is_tensor(leaf)}
    graph = getattr(model, "_functional", None) or model
    names = list(getattr(graph, "output_names", None) or ())
    if isinstance(results, dict) or len(set(names)) != len(leaves):
        return leaves
    return dict(zip(names, leaves.values(), strict=False))


def _parameters(layer: Any, path: str, calls: Calls, nodes: dict[int, str], seen: set[int]) -> Iterator[Weight]:
    """What `count_params` adds up. A weight belongs to the innermost layer around it that was called."""
    path = calls.paths.get(id(layer), path)
    children = list(layer._flatten_layers(include_self=False, recursive=False))
    for child in children:
        yield from _parameters(child, path, calls, nodes, seen)
    if not layer.built and hasattr(layer, "_assert_weights_created"):  # Keras 2 refuses to list an unbuilt model's
        return
    metrics = {id(variable) for metric in getattr(layer, "_metrics", ()) for variable in metric.variables}
    trainable = {id(variable) for variable in layer.trainable_weights}
    for variable in layer.weights:
        is_tensor = hasattr(variable, "assign")  # Keras 2 lists vocabularies too
        if is_tensor and id(variable) not in seen and id(variable) not in metrics:
            seen.add(id(variable))
            name = f"{path}/{variable.name.rpartition('/')[2].removesuffix(':0')}"
            stored = getattr(variable, "_value", variable)
            array = np.broadcast_to(np.zeros((), stored.dtype.as_numpy_dtype), stored.shape)
            yield weights.describe(name, array, nodes.get(id(stored.handle)), id(variable) in trainable, path)
