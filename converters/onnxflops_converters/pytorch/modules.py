"""Record a module, and say why where that fails."""

from __future__ import annotations

import contextlib
import copy
import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.errors import first_line
from onnxflops_converters.common.inputs import format_shape
from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.pytorch.arguments import Arguments, call_from_examples, call_from_signature, convolution_input
from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.functions import Function, finding_parts
from onnxflops_converters.pytorch.isolation import borrowed, own_attributes, set_evaluation_mode
from onnxflops_converters.pytorch.program import Program, Recorded, Tensors, first_names
from onnxflops_converters.pytorch.recording.abstract import NoValueError
from onnxflops_converters.pytorch.recording.packed import packed_parameters
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_converters.pytorch.recording.sharding import reshard
from onnxflops_converters.pytorch.recording.tape import Tape, TooManyOpsError
from onnxflops_converters.pytorch.running import record_program
from onnxflops_converters.pytorch.tensors import from_numpy, named_results
from onnxflops_ir.errors import ModelError
from onnxflops_ir.names import STATE_PREFIX

Invoke = Callable[[Tape, dict[str, Any]], Any]  # runs in place of the module's own call, given the keywords
_WANTS_INTEGERS = re.compile(r"indices|index|\blong\b|int64|integer", re.IGNORECASE)
_NOT_THE_MODEL = (Path(torch.__file__).parent, Path(__file__).parent, Path(contextlib.__file__))


class RunError(ModelError):
    """The module does not take these inputs."""


def record_module(module: Any, request: Request, example_inputs: Any) -> Recorded:
    if type(module).__name__ == "OptimizedModule":
        module = module._orig_mod
    if not isinstance(module, torch.nn.Module):
        module = Function(module)
    if isinstance(module, torch.jit.ScriptModule) and not module._c._has_method("forward"):
        raise ModelError("The TorchScript module has no forward method. Give a module that calls the one to count.")
    if example_inputs is not None:
        return record_call(module, call_from_examples(module, request.inputs, example_inputs), request)
    has_convolution = convolution_input(module) is not None
    nothing_given = not request.inputs.shapes and not request.inputs.data
    call = call_from_signature(module, request.inputs, declare_channels=has_convolution and nothing_given)
    try:
        return record_call(module, call, request)
    except RunError:
        # Only now, since forward may well reorder or regroup its input before the first convolution.
        if not has_convolution or not call.inputs or not _may_lack_layout(call.inputs[0].shape, module):
            raise
        moved = call_from_signature(module, request.inputs, declare_channels=True)
        if moved.inputs[0].shape == call.inputs[0].shape:
            raise
    return record_call(module, moved, request)


def _may_lack_layout(shape: tuple[int, ...], module: Any) -> bool:
    expected = convolution_input(module) or ()
    return len(shape) == len(expected) and shape[1] != expected[1] == shape[-1]


def record_call(module: Any, call: Arguments, request: Request, invoke: Invoke | None = None) -> Recorded:
    try:
        return _record(module, call, request, invoke)
    except ModelError:
        raise
    except Exception as error:
        stop_if_our_bug(error)
        for alternative in call.alternatives(wants_integers=bool(_WANTS_INTEGERS.search(str(error)))):
            try:
                return _record(module, alternative, request, invoke)
            except TooManyOpsError:
                raise
            except Exception as other:
                stop_if_our_bug(other)
                error = other if isinstance(other, NoValueError) else error
        raise RunError(_explain(error, module, call)) from error


def _record(module: Any, call: Arguments, request: Request, invoke: Invoke | None) -> Recorded:
    if isinstance(module, Function) and module.parts is None:
        module.adopt(_parts_used(_program(module, call, request, invoke), request))
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        module = _own_copy(module).eval()  # its first call creates its parameters
        args, kwargs = call.bind({item.name: from_numpy(sample_input(item, blank=True)) for item in call.tensors})
        with torch.no_grad():
            module(*args, **kwargs)
    program = _program(module, call, request, invoke)
    return Recorded(program, *record_program(program, request))


def _parts_used(program: Program, request: Request) -> list[Any]:
    found: list[Any] = []

    def run(recorder: Recorder, inputs: Tensors, widen: bool) -> Tensors:
        with finding_parts(recorder, found):
            return program.call(recorder, inputs, widen)

    record_program(replace(program, call=run), replace(request, validate=False, training=False))
    return found


def _own_copy(module: Any) -> Any:
    """PyTorch copies neither a lazy buffer nor a computed attribute, such as a normalized weight."""
    lazy = filter(torch.nn.parameter.is_lazy, module.buffers())
    copies = {id(x): torch.nn.UninitializedBuffer(device=x.device, dtype=x.dtype) for x in lazy}
    return copy.deepcopy(module, copies | {id(x): x.detach() for _, x in _plain_attributes(module) if x.grad_fn})


def _program(module: Any, call: Arguments, request: Request, invoke: Invoke | None) -> Program:
    def run(recorder: Recorder, inputs: Tensors, widen: bool) -> Tensors:
        if request.logs_calls and not isinstance(module, torch.jit.ScriptModule):
            recorder.tape.log_calls()
        with borrowed(module, recorder.tape.callers, widen=widen), recorder.active():
            set_evaluation_mode(module, recorder, training=request.training)
            args, kwargs = call.bind(inputs)
            results = named_results(invoke(recorder.tape, kwargs) if invoke else module(*args, **kwargs))
            recorder.finish_forward(results)
            recorder.tape.note_states(stored, dict(_plain_attributes(module)))
            return results | {STATE_PREFIX + name: tensor for name, tensor in module.named_buffers()}

    reshard(module)
    parameters = dict(module.named_parameters())
    for path, part in module.named_modules():
        parameters |= {f"{path}.{name}".lstrip("."): x for name, x in packed_parameters(part)}
    held = {**parameters, **dict(module.named_buffers()), **dict(_plain_attributes(module))}
    first = first_names(held.items())
    stored = {name: tensor for name, tensor in held.items() if first[name] == name}
    trained = parameters.keys() & stored
    return Program(call.inputs, run, stored, trained, module, call.examples, call.numbers, call.notes, call.bind)


def _plain_attributes(module: Any) -> Iterator[tuple[str, Any]]:
    for path, part in module.named_modules():
        for name, value in own_attributes(part).items():
            if isinstance(value, torch.Tensor):
                yield f"{path}.{name}".lstrip("."), value


def _explain(error: Exception, module: Any, call: Arguments) -> str:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not any(Path(frame.filename).is_relative_to(folder) for folder in _NOT_THE_MODEL)
    ]
    where = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    if isinstance(error, NoValueError):
        return (
            f"What the model does{where} depends on the values in a tensor, and it has none on the meta device. "
            "Count it with real weights, which may be random."
        )
    inputs = ", ".join(f"{item.name} ({format_shape(item.shape)}, {item.dtype})" for item in call.inputs)
    # The TorchScript interpreter puts its own traceback first.
    cause = RuntimeError(str(error).strip().rpartition("\n")[2]) if "TorchScript" in first_line(error) else error
    failed = f"Running the model with {inputs or 'no tensor'} failed{where}: {first_line(cause).rstrip('.')}."
    if not inputs:
        return f"{failed} Give tensors as example_inputs, or their shapes as input_shapes (--input-shape)."
    return (
        f"{failed} Check the shapes and types (--input-shape NAME=SHAPE:TYPE), "
        "or give example inputs with which it runs."
    )
