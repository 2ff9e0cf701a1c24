"""Keras models in memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import first_line, stop_if_ours
from onnxflops_converters.common.inputs import DeclaredInput, Pinned, format_shape, pin_inputs
from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.tensorflow.graph import tracing
from onnxflops_converters.tensorflow.graph.convert import convert
from onnxflops_converters.tensorflow.graph.session import Feeds, RefusedError
from onnxflops_converters.tensorflow.internals import unwrapped
from onnxflops_converters.tensorflow.keras import frameworks, own_ops, ragged
from onnxflops_converters.tensorflow.keras.backends import OtherBackend
from onnxflops_converters.tensorflow.keras.calls import Calls, any_size
from onnxflops_converters.tensorflow.keras.isolation import Built, TemporaryBuild
from onnxflops_converters.tensorflow.keras.parameters import parameters_of
from onnxflops_ir.errors import ModelError

_COLOURS = re.compile(r"\x1b\[\d+m")
_PREAMBLE = re.compile(r"in user code:|\s+File \".*\n.*|Exception encountered when calling.*")


class _CallError(ModelError):
    def __init__(self, message: str, layer: str = "") -> None:
        super().__init__(message)
        self.layer = layer


def convert_model(
    model: Any,
    request: Request,
    example_inputs: Any = None,
    before_tracing: Callable[[Callable[[], bool]], None] | None = None,
    trusted: bool = True,
) -> Conversion:
    """`before_tracing` gets a function that tries whether the model takes its inputs."""
    request.report_stage("converting")
    keras = frameworks.of_model(model)
    other = None if keras.backend.backend() == "tensorflow" else OtherBackend(keras, model)
    built = TemporaryBuild(model).built
    with built():
        if other:
            return _convert_from(other, model, request, other.as_arrays(example_inputs), built)
        arguments, declared = _arguments(model, request, example_inputs)
        return _convert(model, request, arguments, pin_inputs(declared, request.inputs), built, before_tracing, trusted)


def _convert_from(backend: OtherBackend, model: Any, request: Request, examples: Any, built: Built) -> Conversion:
    arguments, declared = _arguments(model, request, examples)
    pinned = pin_inputs(declared, request.inputs)

    def call(*flat: Any) -> dict[str, Any]:
        with any_size(frameworks.of_model(model)):
            results = model(*tf.nest.pack_sequence_as(arguments, flat), training=False)
        return _named_outputs(model, results, backend.is_tensor)

    def run(feeds: Feeds) -> dict[str, Any]:
        with built():
            return backend.run(call, [feeds[item.name] for item in pinned.inputs])

    try:
        backend.build(call, pinned.inputs)
    except Exception as error:  # a layer may raise anything
        stop_if_ours(error)
        raise ModelError(_cannot_take(pinned, "", error)) from None
    try:
        with backend.as_tensorflow():
            return _convert(model, request, arguments, pinned, built, own=(f"Keras on {backend.title}", run))
    except _CallError as error:
        try:
            backend.run(call, [sample_input(item) for item in pinned.inputs])
        except RefusedError:
            raise error from None
        raise own_ops.hand_over(backend, model, error.layer, call, pinned, request, built) from None


def _convert(
    model: Any,
    request: Request,
    arguments: tuple[Any, ...],
    pinned: Pinned,
    built: Built,
    before_tracing: Callable[[Callable[[], bool]], None] | None = None,
    trusted: bool = True,
    own: tuple[str, Callable[[Feeds], dict[str, Any]]] | None = None,
) -> Conversion:
    """`own` is the name of the model's backend and a run on it, if that is not TensorFlow."""
    calls = Calls(frameworks.of_model(model), model)
    names: list[str] = []
    ragged_ranks = ragged.ranks(tf.nest.flatten(arguments))
    wrapping: dict[int, int] = {}

    def call(*flat: Any) -> list[Any]:
        given = tf.nest.pack_sequence_as(arguments, ragged.wrapped(flat, wrapping))
        with calls.watched():
            results = _named_outputs(model, model(*given, training=False), tf.is_tensor)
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
        pinned = pinned._replace(notes=(*pinned.notes, *notes))
        try:
            trace()  # such rows are a dense tensor, whose ops have an ONNX form
        except Exception:  # a layer insists on a ragged one; any other fault shows again below
            wrapping.update(ragged_ranks)
    if before_tracing:
        before_tracing(can_be_traced)
    try:
        traced = trace()
    except ModelError:
        raise
    except Exception as error:  # a layer may raise anything
        stop_if_ours(error)
        raise _CallError(_cannot_take(pinned, calls.failed_in, error), calls.failed_in) from None
    nodes = {id(variable.handle): node for node, variable in tracing.variables_by_node(traced).items()}

    def run_outputs(feeds: Feeds) -> list[Any]:
        if own:
            return [*map(own[1](feeds).get, source.outputs)]
        with built(), tf.device("CPU:0"):
            results = tracing.run_eagerly(call, traced, source, feeds)
        return [np.asarray(results[names.index(name)]) for name in source.outputs]

    def node_of(variable: Any) -> str | None:
        return nodes.get(id(unwrapped(variable).handle))

    parameters = [weight for _, weight in parameters_of(model, calls.paths, node_of)]
    trainable = {node: weight.trainable for weight in parameters for node in weight.tensors}
    source = replace(tracing.prepare(traced, pinned, names, request, trainable), trusted=trusted)
    conversion = convert(source, "keras", parameters, run_outputs, own[0] if own else "TensorFlow")
    return conversion if parameters else replace(conversion, weights=(), weights_from_framework=True)


def _traced(call: Callable[..., Any]) -> Any:
    call.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph is for the layers' code, not for ours
    return tf.function(call)


def _cannot_take(pinned: Pinned, layer: str, error: Exception) -> str:
    shapes = "; ".join(format_shape(item.shape) for item in pinned.inputs)
    cause = first_line(Exception(_PREAMBLE.sub("", _COLOURS.sub("", str(error))))).split(" for '{{node")[0].rstrip(".")
    where = f"layer '{layer}'" if layer else "the model"
    if any(item.resized for item in pinned.inputs):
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
        raise ModelError(f"The model takes {', '.join(parameters)}. Give each an --input-shape NAME=SHAPE.")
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
        raise ModelError(f"The model has {len(tensors)} inputs, but {len(samples)} examples were given.")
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


def _named_outputs(model: Any, results: Any, is_tensor: Callable[[Any], bool]) -> dict[str, Any]:
    leaves = {name: leaf for name, leaf in tracing.named_leaves(results, "output").items() if is_tensor(leaf)}
    graph = getattr(model, "_functional", None) or model
    names = list(getattr(graph, "output_names", None) or ())
    if isinstance(results, dict) or len(set(names)) != len(leaves):
        return leaves
    return dict(zip(names, leaves.values(), strict=False))
