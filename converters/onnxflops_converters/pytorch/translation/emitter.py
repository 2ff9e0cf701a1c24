"""What a translator writes nodes with, and the table of translators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from onnx import helper

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.internals import native_schema
from onnxflops_converters.pytorch.recording.events import Event, Grid, SourceCall, Symbol
from onnxflops_converters.pytorch.tensors import dtype_name
from onnxflops_ir import builder
from onnxflops_ir.graph import PYTORCH
from onnxflops_ir.program import Port, tensor_type

# A symbol, the name of an ONNX tensor, a list of integers, a scalar array of one, or None for a missing input.
Operand = Symbol | str | Sequence[int] | NDArray[np.int64] | None
# Takes an Emitter and the op's arguments. Returns an operand for each result, or raises UnsupportedError.
Translator = Callable[..., Any]
# By the name of an event, with or without an overload: "sum", "max.dim".
TRANSLATORS = builder.Translators()
translates = TRANSLATORS.register
# Each decomposes an op into other PyTorch ops, which are recorded on the meta device and translated in its place.
DECOMPOSITIONS = builder.Translators()
decomposition = DECOMPOSITIONS.register

_Function = TypeVar("_Function", bound=Callable[..., Any])


def decomposition_by_name(names: str) -> Callable[[_Function], _Function]:
    """For a family of ATen ops. The function takes the op's name, and its arguments by their names in the schema."""

    def register(function: _Function) -> _Function:
        def decomposed(name: str, *args: Any, **options: Any) -> Any:
            packet = getattr(torch.ops.aten, name)
            overload = min(packet.overloads(), key=lambda overload: (overload != "default", "mask" not in overload))
            arguments = (argument.name for argument in native_schema(getattr(packet, overload)).arguments)
            return function(name, dict(zip(arguments, args, strict=False)) | options)

        for name in names.split():
            decomposition(name)(partial(decomposed, name))
        return function

    return register


@cache
def numpy_type(dtype: Any) -> np.dtype[Any]:
    """A quantized tensor is held as the floats that it stands for."""
    name = dtype_name(dtype.to_real() if dtype.is_complex else dtype)
    if name.startswith("q"):
        return np.dtype(np.float32)
    if name == "float4_e2m1fn_x2":  # two in a byte
        return np.dtype(np.uint8)
    if name not in np.sctypeDict and not hasattr(ml_dtypes, name):
        raise UnsupportedError(f"ONNX has no {name} tensors")
    return np.dtype(getattr(ml_dtypes, name, name))


@cache
def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(numpy_type(dtype))


def held_shape(symbol: Symbol) -> tuple[int, ...]:
    """A complex tensor is held as floats, with a last axis for its two parts."""
    return (*symbol.shape, 2) if symbol.dtype.is_complex else symbol.shape


def described(name: str, symbol: Symbol) -> Port:
    return Port(name, tensor_type(onnx_type(symbol.dtype), held_shape(symbol)))


class Emitter(builder.ShapedEmitter):
    """`event` is the one that is being translated."""

    event: Event
    onnx_type = staticmethod(onnx_type)

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[Symbol, str] = {}
        self.read: set[Symbol] = set()  # the symbols that something needs
        self.used: set[Symbol] = set()  # those that a translation did read: an empty result needs no operand
        self.source: SourceCall | None = None
        self._constants: dict[tuple[Any, ...], str] = {}
        self._uses: Counter[str] = Counter()

    @property
    def out(self) -> Symbol:
        """The first result."""
        result = self.event.results[0]
        assert result is not None
        return result

    @property
    def arguments(self) -> dict[str, Any]:
        """The event's, by their names in the schema. One that was left at its default is missing."""
        names = (argument.name for argument in native_schema(self.event.func).arguments) if self.event.func else ()
        return dict(zip(names, self.event.args, strict=False)) | self.event.kwargs

    def wants(self, index: int) -> bool:
        return not self.read.isdisjoint(self.event.results[index : index + 1])

    def name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Symbol):
            if operand not in self.tensors:
                raise UnsupportedError("it reads a result that has no ONNX form")
            self.used.add(operand)
            return self.tensors[operand]
        if isinstance(operand, np.ndarray):
            return self.constant(int(operand), torch.int64)
        return "" if operand is None else self.constant(tuple(operand), torch.int64)

    def fresh(self, op_type: str) -> str:
        self._uses[name := f"{self.origin.node}/{op_type}"] += 1
        return name if self._uses[name] == 1 else f"{name}_{self._uses[name] - 1}"

    def several(self, count: int, op_type: str, *inputs: Operand, domain: str = "", **attributes: Any) -> list[str]:
        name = self.fresh(op_type)
        outputs = [name] if count == 1 else [name, *(f"{name}:{index}" for index in range(1, count))]
        self.add_step(op_type, [*map(self.name, inputs)], outputs, attributes, domain)
        return outputs

    def opaque(
        self,
        op_type: str,
        operands: Sequence[Symbol],
        results: Sequence[Any],
        options: Mapping[str, Any],
        reason: str = "",
    ) -> list[str]:
        """Add a node that the backend can price and no runtime can run. `results` are symbols, or their types."""
        name = self.fresh(op_type)
        outputs = [
            described(f"{name}:{index}", x) if isinstance(x, Symbol) else Port(f"{name}:{index}", x)
            for index, x in enumerate(results)
        ]
        inputs = [self.name(symbol) for symbol in operands if symbol in self.tensors]
        self.add_opaque(PYTORCH, op_type, inputs, outputs, options, reason).name = name
        return [item.name for item in outputs]

    def unpacked(self, parts: Sequence[Symbol], shape: Sequence[int], dtype: int) -> str:
        """What the parts hold in a layout that only their kernel knows, as a tensor of this ONNX type."""
        return self.opaque("unpack", parts, [tensor_type(dtype, tuple(shape))], {})[0]

    def declare(self, name: str, symbol: Symbol) -> str:
        """State a shape that ONNX cannot infer."""
        self.declared.append(described(name, symbol))
        return name

    def constant(self, value: Any, dtype: Any) -> str:
        """Of a number, or of a tuple of them."""
        if dtype is torch.bfloat16 and isinstance(value, float) and float(ml_dtypes.bfloat16(value)) != value:
            # Rounded by a node, which a run in float32 leaves out.
            return self("Cast", self.constant(value, torch.float32), to=onnx_type(dtype))
        key = (value, dtype, str(value) if not value else "")  # 0.0 and -0.0 are equal
        if key not in self._constants:
            with np.errstate(all="ignore"):
                self._constants[key] = self.array(np.array(value).astype(numpy_type(dtype)))
        return self._constants[key]

    def array(self, array: np.ndarray[Any, Any]) -> str:
        return self.names.store("constant:", array)

    def typed(self, value: Any, dtype: Any) -> str:
        """A symbol or a number, in this type."""
        if not isinstance(value, Symbol):
            return self.constant(value, dtype)
        return self.cast(value, value.dtype, dtype)

    def filled(self, shape: Sequence[int], value: Any, dtype: Any) -> str:
        if dtype.is_complex:
            return self.expand(self.constant((value.real, value.imag), dtype), (*shape, 2), (2,))
        return super().filled(shape, value, dtype)

    def rounded(self, operand: Operand, grid: Grid | None) -> str:
        if grid is None or grid.dtype is torch.int32:  # which ONNX cannot quantize to
            return self.name(operand)
        steps = self.constant(grid.scale, torch.float32), self.constant(grid.zero_point, grid.dtype)
        return self("DequantizeLinear", self("QuantizeLinear", operand, *steps, axis=grid.axis), *steps, axis=grid.axis)
