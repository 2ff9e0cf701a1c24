"""Trace a module, and say why where that fails."""

from __future__ import annotations

import contextlib
import copy
import re
import traceback
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from onnxflops_converters.common.errors import ConversionError, first_line
from onnxflops_converters.common.inputs import InputRequest, format_shape
from onnxflops_converters.pytorch.arguments import Call, call_from_examples, call_from_signature, convolution_input
from onnxflops_converters.pytorch.eager import eager_program, run_on_zeros
from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.torchscript import script_program
from onnxflops_converters.pytorch.tracing import Traced, trace

_WANTS_INTEGERS = re.compile(r"indices|index|\blong\b|int64|integer", re.IGNORECASE)
_DATA_DEPENDENT = re.compile(r"data.dependent|\.numpy\(\) is not supported", re.IGNORECASE)
_NOT_THE_MODEL = (Path(torch.__file__).parent, Path(__file__).parent, Path(contextlib.__file__))


class _TraceError(ConversionError):
    """The module does not take these inputs, or cannot be traced."""


def trace_module(module: Any, request: InputRequest, example_inputs: Any) -> Traced:
    if isinstance(module, torch._dynamo.OptimizedModule):
        module = module._orig_mod
    if isinstance(module, torch.jit.ScriptModule) and not module._c._has_method("forward"):
        raise ConversionError(
            "The TorchScript module has no forward method. Give a module that calls the one to count."
        )
    if any(hasattr(part, "_packed_params") for part in module.modules()):
        raise ConversionError(
            "The model is quantized in eager mode, and PyTorch cannot trace its packed weights. Count the float "
            "model instead: it has the same MACs."
        )
    if example_inputs is not None:
        return _trace_any_reading(module, call_from_examples(module, request, example_inputs))
    has_convolution = convolution_input(module) is not None
    nothing_given = not request.shapes and not request.data
    call = call_from_signature(module, request, declare_channels=has_convolution and nothing_given)
    try:
        return _trace_any_reading(module, call)
    except _TraceError:
        # Only now, since forward may well reorder or regroup its input before the first convolution.
        if not has_convolution or not call.inputs or not _may_lack_layout(call.inputs[0].shape, module):
            raise
        moved = call_from_signature(module, request, declare_channels=True)
        if moved.inputs[0].shape == call.inputs[0].shape:
            raise
    return _trace_any_reading(module, moved)


def _may_lack_layout(shape: tuple[int, ...], module: Any) -> bool:
    expected = convolution_input(module) or ()
    return len(shape) == len(expected) and shape[1] != expected[1] == shape[-1]


def _trace_any_reading(module: Any, call: Call) -> Traced:
    try:
        return _trace(module, call)
    except ConversionError:
        raise
    except Exception as error:
        stop_if_our_bug(error)
        for alternative in call.alternatives(wants_integers=bool(_WANTS_INTEGERS.search(str(error)))):
            try:
                return _trace(module, alternative)
            except Exception as other:
                stop_if_our_bug(other)
                error = other if _depends_on_data(other) else error
        raise _TraceError(_explain(error, module, call)) from error


def _trace(module: Any, call: Call) -> Traced:
    if isinstance(module, torch.jit.ScriptModule):
        return trace(script_program(module, call))
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        module = copy.deepcopy(module).eval()  # its first call creates its parameters
        run_on_zeros(module, call)
    return trace(eager_program(module, call))


def _depends_on_data(error: Exception) -> bool:
    return isinstance(error, GuardOnDataDependentSymNode) or bool(_DATA_DEPENDENT.search(str(error)))


def _explain(error: Exception, module: Any, call: Call) -> str:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not any(Path(frame.filename).is_relative_to(folder) for folder in _NOT_THE_MODEL)
    ]
    where = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    if _depends_on_data(error):
        return (
            f"What the model does{where} depends on the values in a tensor, which torch.export cannot trace. Write "
            "the choice with torch.cond or torch.while_loop, or count the submodules on either side of it."
        )
    scripted = [name for name, part in module.named_modules() if isinstance(part, torch.jit.ScriptModule)]
    if scripted and scripted[0]:
        return (
            f"Submodule '{scripted[0]}' is TorchScript, which torch.export cannot trace inside an ordinary module. "
            "Give the model without it scripted, or script the whole of it."
        )
    inputs = ", ".join(f"{item.name} ({format_shape(item.shape)}, {item.dtype})" for item in call.inputs)
    # The TorchScript interpreter puts its own traceback first.
    cause = RuntimeError(str(error).strip().rpartition("\n")[2]) if "TorchScript" in first_line(error) else error
    return (
        f"Tracing the model with {inputs or 'no inputs'} failed{where}: {first_line(cause).rstrip('.')}. Check the "
        "shapes and types (--input-shape NAME=SHAPE:TYPE), or give example inputs with which torch.export.export works."
    )
