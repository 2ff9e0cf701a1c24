"""A Keras model whose layers call JAX or PyTorch themselves goes to that framework's front end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxflops_converters.common.conversion import Conversion, ConvertObject, HandOver, Request
from onnxflops_converters.common.inputs import InputRequest, Pinned
from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.tensorflow.keras import frameworks
from onnxflops_converters.tensorflow.keras.backends import OtherBackend
from onnxflops_converters.tensorflow.keras.isolation import Built, left_unchanged
from onnxflops_converters.tensorflow.keras.parameters import parameters_of
from onnxflops_ir.errors import ModelError

# What the other front end is given: a model, its examples, and the pattern of its names for the variables.
_Wrapped = tuple[Any, dict[str, Any], str]


def hand_over(
    backend: OtherBackend,
    model: Any,
    layer: str,
    call: Callable[..., Any],
    pinned: Pinned,
    request: Request,
    built: Built,
) -> Exception:
    cause = f"{f'Layer {layer!r}' if layer else 'The model'} runs on {backend.title}, but not on TensorFlow"
    if (wrap := {"jax": _as_function, "torch": _as_module}.get(backend.name)) is None:
        return ModelError(f"{cause}. Write it with keras.ops, which runs on every backend.")

    def run(tensors: Mapping[str, Any]) -> Any:
        with built(), left_unchanged(model):
            return call(*(tensors[item.name] for item in pinned.inputs))

    def finish(convert: ConvertObject) -> Conversion:
        with built():
            paths = {id(layer): path for path, layer in reversed(list(_layers(model)))}
            parameters = parameters_of(model, paths, lambda variable: None)
            samples = {item.name: sample_input(item) for item in pinned.inputs}
            wrapped, examples, pattern = wrap(model, run, [variable for variable, _ in parameters], samples)
            conversion = convert(wrapped, replace(request, inputs=InputRequest()), examples)
        tensors = {weight.name: weight.tensors for weight in conversion.weights}
        weights = [
            replace(weight, tensors=tensors.get(pattern.format(index), ()))
            for index, (_, weight) in enumerate(parameters)
        ]
        notes = (*pinned.notes, f"{cause}, so the whole model was counted in {backend.title}'s ops.", *conversion.notes)
        return replace(conversion, format="keras", weights=tuple(weights), notes=notes)

    return HandOver(finish)


def _as_module(model: Any, run: Callable[..., Any], variables: Sequence[Any], samples: Mapping[str, Any]) -> _Wrapped:
    import torch

    module = torch.nn.Module()
    module.forward = lambda **tensors: run(tensors)
    module._modules.update({path.replace(".", "_"): layer for path, layer in _layers(model)})
    for index, variable in enumerate(variables):
        module.register_parameter(f"weight:{index}", variable.value)
    return module, {name: torch.as_tensor(array) for name, array in samples.items()}, "weight:{}"


def _as_function(model: Any, run: Callable[..., Any], variables: Sequence[Any], samples: Mapping[str, Any]) -> _Wrapped:
    keras = frameworks.of_model(model)
    plain_scope = frameworks.internal(keras, "backend.common.name_scope").name_scope

    def function(params: Sequence[Any], **tensors: Any) -> Any:
        # With its scope already open, the model does not add its name to those of its layers.
        with keras.StatelessScope(list(zip(variables, params, strict=True))), plain_scope(model.name, caller=model):
            return run(tensors)

    return function, {"params": [variable.value for variable in variables], **samples}, "params/{}"


def _layers(layer: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Inner layers first: PyTorch goes by a module's first name, and would otherwise take its attribute's."""
    for child in layer._flatten_layers(include_self=False, recursive=False):
        yield from _layers(child, (*path, child.name))
    yield "/".join(path) or layer.name, layer
