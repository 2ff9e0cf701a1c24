"""The mode that sees the calls that the author wrote, before PyTorch decomposes them into ops."""

from __future__ import annotations

import dis
import sys
from functools import cache, partial
from types import CodeType, FunctionType, MethodWrapperType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from onnxflops_converters.pytorch.internals import (
    HigherOrderOperator,
    OpOverload,
    OpOverloadPacket,
    below_autograd,
    is_any_autocast_enabled,
    is_forward_grad_enabled,
    is_traceable_wrapper_subclass,
    no_dispatch_modes,
    no_function_modes,
    overload_name,
    packet_name,
    redispatch_function,
)
from onnxflops_converters.pytorch.recording.abstract import NoValueError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.recording.higher_order import python_form
from onnxflops_converters.pytorch.recording.interface import Records
from onnxflops_converters.pytorch.recording.layouts import plain_parts
from onnxflops_converters.pytorch.recording.memory import has_storage
from onnxflops_converters.pytorch.recording.python_values import MAY_READ_UNSEEN, read_unseen
from onnxflops_converters.pytorch.recording.recurrent import is_padded_layer, run_whole
from onnxflops_converters.pytorch.recording.schemas import WHOLE, schema_of
from onnxflops_converters.pytorch.recording.substitutes import substituted

_Tensor = torch.Tensor
_SETS_DATA = _Tensor.data.__set__
_HANDS_VALUES_TO_PYTHON = {_Tensor.tolist, _Tensor.numpy, _Tensor.__array__, _Tensor.__dlpack__, _Tensor.apply_}
_OF_THE_DEVICE = {
    *(getattr(_Tensor, name).__get__ for name in ("device", "is_cpu", "is_cuda", "is_meta", "is_mps", "is_xpu")),
    *(_Tensor.get_device, _Tensor.type),
}
_POINTERS = {_Tensor.data_ptr, _Tensor.__cuda_array_interface__.__get__}
# These look at addresses only to compare or align them. A kernel's launcher, such as Triton's, is a package of its own.
_LAUNCH_NO_KERNELS = ("onnxflops_converters", "torch", "transformers")


class WrittenCalls(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Records) -> None:
        super().__init__()
        self._recorder = recorder
        self._entered: Any = None
        self.keeps_results = recorder.tape.outside_is_input  # for the caller, who goes on with them

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tape = self._recorder.tape
        if func in _OF_THE_DEVICE and len(args) == 1 and not kwargs and args[0].is_meta:
            caller = sys._getframe(1)
            while caller.f_back and caller.f_code.co_name == "__torch_function__":  # of a mode above this one
                caller = caller.f_back
            if tape.real_device and caller.f_code.co_name == "_reduce_ex_internal":  # a pickle would read its memory
                tape.reads.wanted_values = True
                raise NoValueError
            if device := tape.real_device or ("cpu" if _asks_for_autocast(caller.f_code, caller.f_lasti) else None):
                with no_dispatch_modes():
                    return func(torch.empty(0, dtype=args[0].dtype, device=device))
        takes_pointer = func in _POINTERS or (func is _Tensor.__dlpack__ and not args[0].is_cpu)
        if takes_pointer and _calling_package() not in _LAUNCH_NO_KERNELS and args[0].numel():
            self._note_pointer(args[0])
        if type(func) is MethodWrapperType:  # an attribute, such as the shape
            if func == _SETS_DATA:
                self._recorder.tape.before_assignment(args[0])
            return func(*args, **kwargs)
        if (calls := tape.calls) is None or tape.callers.sets_mode:
            return self._call(func, types, args, kwargs)
        return calls.function(func, args, kwargs, partial(self._call, func, types, args, kwargs))

    def _call(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        if isinstance(func, HigherOrderOperator) and (run := python_form(func)):
            with self:  # before autograd, which would trace its functions
                return run(*args, **kwargs)
        if func in _HANDS_VALUES_TO_PYTHON or (func is _Tensor.__format__ and _is_index_without_value(args[0])):
            return self._hand_over(func, args, kwargs)
        if func is _Tensor.__deepcopy__ and not _is_special(args[0]):
            return self._deep_copy(func, *args)
        if func is _Tensor.new_tensor and args[0].is_meta:  # which would drop the numbers without dispatching an op
            with self:
                return torch.tensor(*args[1:], **{"dtype": args[0].dtype, "device": "meta"} | kwargs)
        recorder.has_own_gradient |= func is _Tensor.register_hook
        if func in MAY_READ_UNSEEN:
            for tensor in read_unseen(func, args, kwargs):
                self._note_read(tensor)
        # A method that wraps its C++ namesake arrives twice as itself.
        if type(func) is FunctionType and func is not self._entered and all(kind is _Tensor for kind in types):
            outer, self._entered = self._entered, func
            try:
                with self:  # to see the calls that it makes
                    return redispatch_function(func, types, args, kwargs)
            finally:
                self._entered = outer
        if (call := _written_call(func)) is None or recorder.written_call is not None:
            return func(*args, **kwargs)
        op, variant, is_whole = call
        recorder.tape.reads.wanted_values |= is_any_autocast_enabled()  # which passes over the meta device
        if op.startswith("aten.conv") and any(isinstance(value, str) for value in (*args, *kwargs.values())):
            variant = "padding"
        recorder.written_call = op, variant
        try:
            if substitute := substituted(op, func, args):
                return substitute(*args, **kwargs)
            # Forward gradients are off too in a reentrant checkpoint, whose second run will take the op apart.
            is_whole = is_whole and is_forward_grad_enabled()
            if is_whole and (op == "aten.isfinite" or not torch.is_grad_enabled()) and not any(map(_is_special, args)):
                with below_autograd():  # which would take the op apart
                    return func(*args, **kwargs)
            is_layer = is_whole and recorder.tape.keeps_layers_whole and is_padded_layer(op, args)
            if is_layer and not any(map(_is_special, args)):
                return run_whole(func, args, kwargs)
            return func(*args, **kwargs)
        finally:
            recorder.written_call = recorder.call_source = None

    def _note_pointer(self, tensor: Any) -> None:
        with no_dispatch_modes(), no_function_modes():
            tape, part = self._recorder.tape, plain_parts(tensor)[0]
            if tape.real_device and tape.memory.read(part).abstract:
                raise NoValueError
            self._recorder.begin("aten.data_ptr")
            tape.note_pointer(part)

    def _hand_over(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tensor, recorder = args[0], self._recorder
        if is_traceable_wrapper_subclass(tensor):
            return func(*args, **kwargs)
        symbol = self._note_read(tensor)
        with no_function_modes():
            if symbol.abstract:
                tensor = recorder.value_of(symbol)
            elif func is not _Tensor.tolist:
                recorder.tape.shared.watch(tensor)
        result = func(tensor, *args[1:], **kwargs)
        recorder.tape.note_numbers([symbol], result)
        return result

    def _deep_copy(self, func: Any, tensor: Any, memo: dict[int, Any]) -> Any:
        """PyTorch copies the storage as bytes."""
        with no_dispatch_modes():
            copy = func(tensor, memo)
        with no_function_modes():
            self._recorder.begin("aten.clone")
            self._recorder.tape.memory.write(copy, self._recorder.tape.operand(tensor))
        return copy

    def _note_read(self, tensor: Any) -> Symbol:
        with no_function_modes():
            self._recorder.begin("aten.tolist")
            symbol = self._recorder.tape.memory.read(plain_parts(tensor)[0])
            self._recorder.tape.note_read([symbol], numbers=True)
        return symbol


@cache
def _asks_for_autocast(code: CodeType, offset: int) -> bool:
    """Whether the code takes `.device.type` here and calls `torch.autocast`, which refuses the meta device."""
    if "autocast" not in code.co_names:
        return False
    return bool(next(step for step in dis.get_instructions(code) if step.offset > offset).argval == "type")


def _is_index_without_value(tensor: Any) -> bool:
    """In a text, as in the name of an expert, it must read as its number."""
    return bool(tensor.is_meta and not tensor.ndim and tensor.dtype is torch.int64)


def _calling_package() -> str:
    """Of the code that called a tensor's method, as seen from `__torch_function__`."""
    caller = sys._getframe(2)
    while caller.f_back and caller.f_globals.get("__name__") in ("torch._tensor", "torch.overrides"):
        caller = caller.f_back
    return str(caller.f_globals.get("__name__")).partition(".")[0]


def _is_special(value: Any) -> bool:
    return isinstance(value, _Tensor) and (not has_storage(value) or is_traceable_wrapper_subclass(value))


@cache
def _written_call(func: Any) -> tuple[str, str, bool] | None:
    """The op and the variant that a function stands for, and whether we take it whole."""
    if isinstance(func, OpOverload):
        op, variant = schema_of(func).qualified_name, overload_name(func)
    elif isinstance(func, OpOverloadPacket):
        op, variant = packet_name(func).replace("::", "."), "default"
    elif (
        (name := getattr(func, "__name__", "_")).startswith("__")
        or not hasattr(torch.ops.aten, name)
        or name in ("backward", "grad")
    ):
        return None
    else:
        op, variant = f"aten.{name}", "default"
    return op, variant, op.removeprefix("aten.") in WHOLE
