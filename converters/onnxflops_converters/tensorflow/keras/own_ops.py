"""A Keras model whose layers call PyTorch directly, and so cannot be traced with TensorFlow's ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from onnxflops_converters.common.conversion import Conversion, ConvertObject, HandOver, Request
from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.common.inputs import InputRequest, Pinned, PinnedInput
from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.tensorflow.keras.backends import OtherBackend
from onnxflops_converters.tensorflow.keras.parameters import parameters_of
from onnxflops_converters.tensorflow.keras.unbuilt import Built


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
    if backend.name != "torch":
        return ConversionError(f"{cause}. Write it with keras.ops, which runs on every backend.")

    def finish(convert: ConvertObject) -> Conversion:
        with built():
            conversion = _with_pytorch(
                model, call, pinned.inputs, replace(request, inputs=InputRequest()), built, convert
            )
        note = f"{cause}, so the whole model was counted in the ops of {backend.title}."
        return replace(conversion, format="keras", notes=(*pinned.notes, note, *conversion.notes))

    return HandOver(finish)


def _with_pytorch(
    model: Any,
    call: Callable[..., Any],
    inputs: Sequence[PinnedInput],
    request: Request,
    built: Built,
    convert: ConvertObject,
) -> Conversion:
    import torch

    def forward(**tensors: Any) -> Any:
        with built():
            return call(*(tensors[item.name] for item in inputs))

    module = torch.nn.Module()
    module.forward = forward
    # PyTorch goes by a module's first name, so inner layers come before those that hold them as attributes.
    paths: dict[int, str] = {}
    for path, layer in _layers(model, ()):
        paths.setdefault(id(layer), name := "/".join(path or [model.name]).replace(".", "_"))
        module._modules[name] = layer
    parameters = parameters_of(model, paths, lambda variable: None)
    for index, (variable, _) in enumerate(parameters):
        module.register_parameter(f"weight:{index}", variable.value)
    conversion = convert(module, request, {item.name: torch.as_tensor(sample_input(item)) for item in inputs})
    tensors = {weight.name: weight.tensors for weight in conversion.weights}
    weights = (
        replace(weight, tensors=tensors[f"weight:{index}"], path=(weight.layer,))
        for index, (_, weight) in enumerate(parameters)
    )
    return replace(conversion, weights=tuple(weights))


def _layers(layer: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for child in layer._flatten_layers(include_self=False, recursive=False):
        yield from _layers(child, (*path, child.name))
    yield path, layer
