"""How a module is called: from example inputs, or from forward's signature and the user's shapes."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from onnxflops_converters.common.inputs import DeclaredInput, InputRequest, pin_inputs
from onnxflops_converters.pytorch.program import Tensors
from onnxflops_converters.pytorch.tensors import dtype_name, from_numpy, leaves, rebuilt
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Input

_INTEGER_NAME = re.compile(r"(.*_)?ids|(.*_)?attention_mask")
_MOST_GUESSES = 7
_Parameter = inspect.Parameter


@dataclass(frozen=True)
class Arguments:
    arguments: Mapping[str, Any]  # by name, with any structure; a leaf whose path is an input's name is that input
    positional: int  # this many of them are passed by position
    inputs: tuple[Input, ...]
    notes: tuple[str, ...]
    numbers: Mapping[str, Any] = field(default_factory=dict)  # inputs that are passed as Python numbers
    untyped: Sequence[str] = ()  # inputs whose type nobody gave
    examples: Tensors = field(default_factory=dict)  # the user's tensors, where they have the size asked for

    @property
    def tensors(self) -> list[Input]:
        return [item for item in self.inputs if item.name not in self.numbers]

    def bind(self, inputs: Tensors) -> tuple[list[Any], dict[str, Any]]:
        given = {**inputs, **self.numbers}
        named = list(rebuilt(dict(self.arguments), given.get).items())
        return [value for _, value in named[: self.positional]], dict(named[self.positional :])

    def alternatives(self, wants_integers: bool) -> Iterator[Arguments]:
        """Other readings of what the user left open, to try when this one fails."""
        if self.numbers:
            yield replace(self, numbers={})
        subsets = (
            names for size in range(len(self.untyped)) for names in itertools.combinations(self.untyped, size + 1)
        )
        for names in itertools.islice(subsets, _MOST_GUESSES if wants_integers else 0):
            yield replace(self, inputs=tuple(_typed(x, "int64") if x.name in names else x for x in self.inputs))


def call_from_examples(module: Any, request: InputRequest, examples: Any) -> Arguments:
    if isinstance(examples, Mapping):
        arguments, positional = dict(examples), 0
        parameters = _parameters(module)
        takes_any = any(item.kind == _Parameter.VAR_KEYWORD for item in parameters)
        if parameters and not takes_any and not any(item.name in arguments for item in parameters):
            arguments, positional = {parameters[0].name: examples}, 1  # forward(batch) takes the dict itself
    else:
        values = examples if type(examples) in (tuple, list) else [examples]
        arguments, positional = dict(zip(positional_names(module), values, strict=False)), len(values)
    found = {name: from_numpy(x) if isinstance(x, np.ndarray) else x for name, x in leaves(arguments)}
    tensors = {name: leaf for name, leaf in found.items() if torch.is_tensor(leaf)}
    declared = [DeclaredInput(name, tuple(x.shape), dtype_name(x.dtype)) for name, x in tensors.items()]
    pinned = pin_inputs(declared, request)

    used = {x.name: tensors[x.name] for x in pinned.inputs if x.data is None and x.value is None and not x.resized}
    # The module runs anew, so no old size is left in the graph.
    inputs = tuple(replace(item, resized=False) for item in pinned.inputs)
    return Arguments(arguments, positional, inputs, pinned.notes, examples=used)


def call_from_signature(module: Any, request: InputRequest, *, declare_channels: bool = False) -> Arguments:
    """With `declare_channels`, the first input is taken to feed the module's first convolution."""
    parameters = {item.name: item for item in _parameters(module) if not _is_variadic(item)}
    names = _input_names(module, parameters, request)
    for name in names:
        if name not in request.names and (kind := _number_type(parameters.get(name))):
            raise ModelError(f"The model's forward takes the {kind} '{name}'. Give --input-value {name}=VALUE.")
    declared = [DeclaredInput(name, None, None) for name in names]
    if declare_channels and declared:
        declared[0] = DeclaredInput(names[0], convolution_input(module), None)
    pinned = pin_inputs(declared, request)
    numbers = {
        item.name: np.asarray(request.values[item.name]).item()
        for item in pinned.inputs
        if item.name in request.values and not item.shape and "Tensor" not in str(parameters.get(item.name, ""))
    }
    asked = {shape.dtype for shape in request.shapes}
    float_type = next((dtype_name(x.dtype) for x in module.parameters() if x.is_floating_point()), "float32")
    inputs, untyped = [], []
    for item in pinned.inputs:
        value = np.asarray(request.values.get(item.name, 0.0))
        if value.dtype.kind in "iub" and value.shape == item.shape:
            item = replace(item, dtype=value.dtype.name, value=value)
        elif item.dtype.startswith("float") and item.dtype not in asked:
            is_integer = item.data is None and _INTEGER_NAME.fullmatch(item.name)
            item = _typed(item, "int64" if is_integer else float_type)
            untyped += [] if is_integer or item.data is not None else [item.name]
        inputs.append(replace(item, resized=False))
    in_order = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(names, positional_names(module), strict=False))
    return Arguments(dict.fromkeys(names), len(list(in_order)), tuple(inputs), pinned.notes, numbers, untyped)


def _number_type(parameter: _Parameter | None) -> str:
    annotation = parameter and getattr(parameter.annotation, "__name__", parameter.annotation)
    return str(annotation) if annotation in ("int", "float", "bool") else ""


def convolution_input(module: Any) -> tuple[int | None, ...] | None:
    """The shape that the module's first convolution takes, if it has one."""
    for part in module.modules():
        kind = getattr(part, "original_name", "") or " ".join(base.__name__ for base in type(part).__mro__)
        # A lazy one has no channels yet, and a parametrized weight is computed on each access.
        weight = dict(part.named_parameters(recurse=False)).get("weight")
        if re.search(r"\bConv(Transpose)?[123]d\b", kind):
            if weight is None or torch.nn.parameter.is_lazy(weight):
                return None
            channels = weight.shape[0] if "Transpose" in kind else weight.shape[1] * getattr(part, "groups", 1)
            return (None, channels, *[None] * (weight.ndim - 2))
    return None


def _typed(item: Input, dtype: str) -> Input:
    value, data = (None if array is None else array.astype(dtype) for array in (item.value, item.data))
    return replace(item, dtype=dtype, value=value, data=data)


def _input_names(module: Any, parameters: Mapping[str, _Parameter], request: InputRequest) -> list[str]:
    """The required arguments, those that the user named, and as many others as there are shapes without a name."""
    named = [name for name in request.names if name != "arr_0"]
    unknown = [name for name in named if name not in parameters]
    if parameters and unknown and not request.shared:
        raise ModelError(f"The model has no input '{unknown[0]}'. Its forward takes: {', '.join(parameters)}.")
    chosen = [name for name, item in parameters.items() if name in named or item.default is _Parameter.empty]
    chosen += [] if parameters else unknown
    unnamed = sum(shape.name is None for shape in request.shapes)
    takes_inputs = bool(_parameters(module))
    missing = max(unnamed - len(set(chosen) - set(named)), takes_inputs and not chosen)
    main = [name for name in parameters if name == getattr(module, "main_input_name", None)]
    for name in itertools.chain(main, positional_names(module)):
        if missing and name not in chosen:
            chosen.append(name)
            missing -= 1
        if not missing:
            break
    return [name for name in parameters if name in chosen] + [name for name in chosen if name not in parameters]


def _parameters(module: Any) -> list[_Parameter]:
    if isinstance(module, torch.jit.ScriptModule):
        return [
            _Parameter(
                item.name,
                _Parameter.KEYWORD_ONLY if item.kwarg_only else _Parameter.POSITIONAL_OR_KEYWORD,
                default=item.default_value if item.has_default_value() else _Parameter.empty,
                annotation=str(item.type),
            )
            for item in _script_arguments(module)
        ]
    return list(inspect.signature(module.forward).parameters.values())


def _script_arguments(module: Any) -> Any:
    return module._c._get_method("forward").schema.arguments[1:]


def _is_variadic(parameter: _Parameter) -> bool:
    return parameter.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


def positional_names(module: Any) -> Iterator[str]:
    names = [item.name for item in _parameters(module) if item.kind <= _Parameter.POSITIONAL_OR_KEYWORD]
    return itertools.chain(names, (f"input_{index}" for index in itertools.count(len(names))))
