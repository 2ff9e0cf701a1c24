"""Record an exported program at the sizes that the user asks for, if it holds for them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.errors import first_line
from onnxflops_converters.common.inputs import DeclaredInput, InputRequest, dimensions, format_shape, pin_inputs
from onnxflops_converters.pytorch.exported import Exported
from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.internals import OpOverload, native_schema
from onnxflops_converters.pytorch.program import Program, Recorded, Tensors
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_converters.pytorch.running import record_program
from onnxflops_converters.pytorch.size_expressions import evaluate
from onnxflops_converters.pytorch.tensors import leaves, to_numpy
from onnxflops_converters.pytorch.unknown_op import binding
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Input

_EXPORT_AGAIN = "export it again at that size, or give the module as FILE.py:NAME"
_SIZE_OF_INPUT = re.compile(r"L((?:\[[^\]]+\]|\.\w+)+?)\.size\(\)\[(\d+)\]")


def record_exported(exported: Exported, request: Request, example_inputs: Any) -> Recorded:
    declared = [item.value for item in exported.operands if item.kind in ("input", "size")]
    pinned = pin_inputs(declared, _with_examples(request.inputs, exported, example_inputs))
    dims = dict(pinned.dims)
    for item, given in zip(declared, pinned.inputs, strict=True):
        _check_shape(item, given, dims, exported.ranges)
    is_dynamic = any(isinstance(dim, str) for item in declared for dim in item.shape)
    unchecked = [guard for guard in exported.guards if is_dynamic and not _check_guard(guard, pinned.inputs)]
    notes = [
        *pinned.notes,
        *exported.notes,
        *(f"The export assumes {guard}, which was not checked." for guard in unchecked),
    ]
    if _is_training(exported):
        notes.append("The model was exported in training mode, so dropout and batch norm are counted as in training.")
    sizes = _sizes(exported, pinned.inputs)
    stored, parameters = exported.tensors()

    def call(recorder: Recorder, inputs: Tensors, widen: bool) -> Tensors:
        with binding(dims):
            return exported.call(recorder, {**inputs, **sizes}, widen)

    program = Program(pinned.inputs, call, stored, parameters, built_in=sizes, notes=tuple(notes))
    try:
        return Recorded(program, *record_program(program, request))
    except ModelError:
        raise
    except Exception as error:
        stop_if_our_bug(error)
        raise ModelError(
            f"The exported program does not run at these input sizes ({first_line(error)}). "
            f"Give other sizes, {_EXPORT_AGAIN}."
        ) from error


def _with_examples(request: InputRequest, exported: Exported, example_inputs: Any) -> InputRequest:
    """Examples are matched by name where they are keywords, and otherwise in order."""
    names = [item.name for item in exported.operands if item.kind == "input"]
    examples = {_flat_name(path): leaf for path, leaf in leaves(example_inputs) if torch.is_tensor(leaf)}
    if not examples:
        return request
    if len(examples) != len(names):
        raise ModelError(
            f"The exported program takes {len(names)} tensors ({', '.join(names)}), but the example inputs hold "
            f"{len(examples)}. Give one for each."
        )
    named = examples if set(examples) == set(names) else dict(zip(names, examples.values(), strict=True))
    data = {name: to_numpy(tensor) for name, tensor in named.items() if not tensor.is_meta}
    return replace(request, data={**data, **request.data})


def _flat_name(path: str) -> str:
    """The name that torch.export gives to the input at `batch.image` or `['batch']['image']`."""
    return "_".join(re.findall(r"\w+", path)).lower()


def _check_shape(
    item: DeclaredInput, given: Input, dims: dict[str, int], ranges: Mapping[str, tuple[float, float]]
) -> None:
    for axis, (dim, size) in enumerate(zip(item.shape or (), given.shape, strict=True)):
        where = f"Dimension {axis} of input '{item.name}' ({format_shape(item.shape)})"
        if isinstance(dim, str):
            _bind_derived(dim, size, dims)
            low, high = ranges.get(dim, (0, float("inf")))
            # A lower bound of 2 is PyTorch's default, and PyTorch itself lets 1 through.
            if size > high or (size < low and low > 2):
                raise ModelError(
                    f"{where} was exported for sizes from {low:.0f} to {high:.0f}, not {size}. "
                    f"Stay in that range, {_EXPORT_AGAIN}."
                )
            if (expected := evaluate(dim, dims)) not in (None, size):
                raise ModelError(f"{where} is {dim}, which makes it {expected}, not {size}. Make the sizes agree.")
        elif dim != size:
            raise ModelError(
                f"{where} is fixed at {dim} in the exported program, so it cannot be {size}. "
                f"Leave the size as it is, {_EXPORT_AGAIN}."
            )


def _bind_derived(dim: str, size: int, dims: dict[str, int]) -> None:
    """A derived dimension is linear in one symbol, as in `2*s0 + 1`."""
    symbols = dimensions.names_to_bind([dim])
    if symbols != [dim]:
        dims.pop(dim, None)
    if len(symbols) == 1 and symbols[0] not in dims:
        offset, at_one = (evaluate(dim, {symbols[0]: value}) for value in (0, 1))
        if offset is not None and at_one is not None and at_one != offset:
            dims[symbols[0]] = (size - offset) // (at_one - offset)


def _check_guard(guard: str, inputs: Sequence[Input]) -> bool:
    """Whether the guard, such as `L['x'].size()[1] % 2 == 0`, could be checked. It records a branch taken on a size."""
    sizes = {f"{item.name}__{axis}": size for item in inputs for axis, size in enumerate(item.shape)}
    condition = _SIZE_OF_INPUT.sub(lambda match: f"{_flat_name(match[1])}__{match[2]}", guard)
    holds = evaluate(condition, sizes)
    if holds is not None and not holds:
        raise ModelError(f"The exported program holds only where {guard}. Give such sizes, {_EXPORT_AGAIN}.")
    return holds is not None


def _sizes(exported: Exported, inputs: Sequence[Input]) -> dict[str, int]:
    values = {item.name: item.data if item.value is None else item.value for item in inputs}
    sizes = {}
    for name in (item.name for item in exported.operands if item.kind == "size"):
        if (value := values[name]) is None:
            raise ModelError(f"The count depends on the integer input '{name}'. Give --input-value {name}=N.")
        sizes[name] = int(value)
    return sizes


def _is_training(exported: Exported) -> bool:
    for node in exported.holder.graph.nodes:
        if isinstance(node.target, OpOverload) and re.search("dropout|batch_norm", str(node.target)):
            names = [argument.name for argument in native_schema(node.target).arguments]
            arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
            if arguments.get("train") or arguments.get("training"):
                return True
    return False
