"""Eager-mode quantization keeps its weights in objects that are no tensors, and its scales inside the tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import torch

from onnxflops_converters.pytorch.internals import no_dispatch_modes, no_function_modes, script_members
from onnxflops_converters.pytorch.recording.events import DEQUANTIZE, Event, Grid, Symbol

if TYPE_CHECKING:
    from onnxflops_converters.pytorch.recording.tape import Tape

QUANTIZED = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.quint4x2: torch.uint8, torch.qint32: torch.int32}
_CLASSES = ("Conv2dPackedParamsBase", "Conv3dPackedParamsBase", "LinearPackedParamsBase", "EmbeddingPackedParamsBase")
_CELL = "CellParamsBase"
# By the address of their object, which they keep alive. A module and each recording of it must find the same tensors.
_unpacked: WeakValueDictionary[int, Any] = WeakValueDictionary()


def is_packed(value: Any) -> bool:
    return isinstance(value, torch.ScriptObject) and value._type().name() in (*_CLASSES, _CELL)


def grid_of(tensor: Any) -> Grid:
    if tensor.qscheme() is torch.per_tensor_affine:
        return Grid(tensor.q_scale(), tensor.q_zero_point(), None, QUANTIZED[tensor.dtype])
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return Grid(
        tuple(scales.tolist()), tuple(zero_points.tolist()), tensor.q_per_channel_axis(), QUANTIZED[tensor.dtype]
    )


def note_grids(event: Event, results: Sequence[Any]) -> None:
    """A quantized tensor is recorded as the floats that it stands for."""
    for operand in event.operands:  # a view
        operand.dtype = torch.float32 if operand.dtype in QUANTIZED else operand.dtype
    for symbol, tensor in zip(event.results, results, strict=True):
        if symbol is not None and symbol.dtype in QUANTIZED:
            symbol.dtype, symbol.grid = torch.float32, grid_of(tensor)


def _parameter(tensor: Any) -> Any:
    return None if tensor is None else torch.nn.Parameter(tensor.detach(), requires_grad=False)


def _weight(tensor: Any) -> Any:
    """As it is stored, with the grid of its values."""
    if not tensor.is_quantized:  # PyTorch has widened it
        weight, grid = _parameter(tensor.half()), None
    else:
        values, grid = tensor.int_repr(), grid_of(tensor)
        if tensor.dtype is torch.quint4x2:
            values = torch.stack([values & 15, values >> 4], -1).reshape(tensor.shape)
        weight = _parameter(values)
    weight.grid, weight.is_4_bit = grid, tensor.dtype is torch.quint4x2
    return weight


def _unpack(packed: Any) -> list[Any]:
    """The weight, the bias and a convolution's options; for a recurrent cell, two weights and two biases."""
    kind = packed._type().name()
    if kind == _CELL:
        (first, first_bias), (second, second_bias) = map(_unpack, packed.__getstate__()[0][-1])
        return [first, second, first_bias, second_bias]
    if kind.startswith("Embedding"):
        return [_weight(packed.unpack())]
    weight, bias = packed.unpack()
    options = ("stride", "padding", "dilation", "transpose", "output_padding", "groups") * kind.startswith("Conv")
    return [_weight(weight), _parameter(bias), *(getattr(packed, name)() for name in options)]


def unpacked(packed: Any) -> list[Any]:
    if (weight := _unpacked.get(hash(packed))) is None:
        with no_dispatch_modes(), no_function_modes():
            weight, *others = _unpack(packed)
        weight.packed, weight.others = packed, others
        _unpacked[hash(packed)] = weight
    return [weight, *weight.others]


def packed_operands(tape: Tape, packed: Any) -> list[Any]:
    """What the object holds, with symbols of floats for its tensors."""

    def symbolic(tensor: Any) -> Symbol:
        stored = tape.operand(tensor)
        if not hasattr(tensor, "grid"):
            return stored
        return tape.derive(DEQUANTIZE, [stored, tensor.grid], Symbol(stored.shape, torch.float32))

    return [symbolic(x) if torch.is_tensor(x) else x for x in unpacked(packed)]


@cache
def _may_hold_packed(kind: type) -> bool:
    return issubclass(kind, torch.jit.ScriptModule) or any(".quantized" in base.__module__ for base in kind.__mro__)


def packed_parameters(module: Any) -> Iterator[tuple[str, Any]]:
    """Those of this module alone, which `parameters()` leaves out."""
    if not _may_hold_packed(type(module)):  # type: ignore[arg-type]
        return
    held = vars(module).items()
    if isinstance(module, torch.jit.ScriptModule):
        held = script_members(module._c)["named_attributes"]
    for name, value in held:
        if is_packed(value):
            tensors = [x for x in unpacked(value) if torch.is_tensor(x)]
            yield from ((f"{name}_{index}", tensor) for index, tensor in enumerate(tensors))
