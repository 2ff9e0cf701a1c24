"""An ordinary nn.Module as a program, by way of torch.export."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.pytorch.arguments import Call
from onnxflops_converters.pytorch.exported import Exported, from_exported_program, module_path
from onnxflops_converters.pytorch.isolation import borrowed
from onnxflops_converters.pytorch.program import Program, Tensors
from onnxflops_converters.pytorch.tensors import from_numpy, named_results, storage_key, torch_dtype

_ONLY_FOR_INFERENCE = re.compile(r"in-?place|grad\b|differentiation|inference tensor", re.IGNORECASE)
_SLICE = re.compile(r"(^|\.)slice\((?P<bounds>[^)]*)\)(\._modules)?(\.(?P<key>\w+\b)(?!\())?")


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns tensors alone, so that torch.export need not know the model's own classes."""

    def __init__(self, model: Any, call: Call, output_names: list[str]) -> None:
        super().__init__()
        self.model = model
        self._call = call
        self._report_names = output_names.extend

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        inputs = {item.name: tensor for item, tensor in zip(self._call.tensors, tensors, strict=True)}
        results = _run(self.model, self._call, inputs)
        self._report_names(results)
        return tuple(results.values())


def eager_program(module: Any, call: Call) -> Program:
    output_names: list[str] = []
    device = _device(module)
    blanks = tuple(torch.empty(item.shape, dtype=torch_dtype(item.dtype), device=device) for item in call.tensors)

    def export(with_gradients: bool) -> Exported:
        output_names.clear()
        with borrowed(module), torch.set_grad_enabled(with_gradients):
            return from_exported_program(torch.export.export(_Flat(module, call, output_names), blanks, strict=False))

    try:
        exported = export(with_gradients=True)  # the export keeps only those `no_grad` blocks that change the mode
    except RuntimeError as error:
        if not _ONLY_FOR_INFERENCE.search(str(error)):
            raise
        exported = export(with_gradients=False)
    exported = _with_own_names(exported, module, call)
    first_paths = {part: path for path, part in module.named_modules()}
    paths: dict[str, str] = {path: first_paths[part] for path, part in module.named_modules(remove_duplicate=False)}

    def module_of(node: Any) -> str:
        path = _without_slices(_without_wrapper(module_path(node)), module)
        return paths.get(path, path)

    def run_module(inputs: Tensors, written: Collection[Any]) -> Tensors:
        with borrowed(module, written):
            return _run(module, call, {name: tensor.to(device) for name, tensor in inputs.items()})

    parameters = dict(module.named_parameters())
    stored = {**parameters, **exported.tensors()[0]}
    program_call = exported.caller(module_of, output_names)
    classes = {path: type(part).__name__ for part, path in first_paths.items()}
    return Program(call.inputs, stored, parameters, program_call, run_module, call.numbers, call.notes, classes)


def run_on_zeros(module: Any, call: Call) -> None:
    device = _device(module)
    _run(module, call, {x.name: from_numpy(sample_input(x, blank=True)).to(device) for x in call.tensors})


def _run(module: Any, call: Call, inputs: Tensors) -> Tensors:
    args, kwargs = call.bind(inputs)
    return named_results(module(*args, **kwargs))


def _device(module: Any) -> Any:
    return next((tensor.device for tensor in (*module.parameters(), *module.buffers())), torch.device("cpu"))


def _without_wrapper(path: str) -> str:
    return re.sub(r"^model(\.|$)", "", path)


def _without_slices(path: str, module: Any) -> str:
    """torch.export calls the first item of `self.blocks[2:]` `blocks.slice(2, None, None).0`."""
    while match := _SLICE.search(path):
        parent, bounds, key = path[: match.start()], match["bounds"].split(", "), match["key"]
        container = module.get_submodule(parent)
        if isinstance(container, torch.nn.ModuleList) and key:  # a slice of a Sequential keeps its keys
            taken = slice(*(None if bound == "None" else int(bound) for bound in bounds))
            key = list(container._modules)[taken][int(key)]
        path = ".".join(filter(None, [parent, key])) + path[match.end() :]
    return path


def _with_own_names(exported: Exported, module: Any, call: Call) -> Exported:
    """Name the operands as the module and the user do, and not as the wrapper does."""
    inputs = iter(call.tensors)
    own = {storage_key(tensor): (name, tensor) for name, tensor in reversed(list(module.named_parameters()))}
    operands = []
    for item in exported.operands:
        if item.kind == "input":
            operands.append(replace(item, name=next(inputs).name))
        else:
            name, tensor = own.get(storage_key(item.value), (_without_wrapper(item.name), item.value))
            operands.append(replace(item, name=name, value=tensor))
    return replace(exported, operands=operands)
