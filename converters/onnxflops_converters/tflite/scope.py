"""The values of one call of a subgraph, and the view of an operator that its translator gets."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tflite import custom_options, quantization, tensor_data
from onnxflops_converters.tflite.emitter import Emitter, Value
from onnxflops_converters.tflite.model import LiteTensor, Operator, Subgraph
from onnxflops_converters.tflite.tensor_data import DamagedError
from onnxflops_converters.tflite.translation import Translation
from onnxflops_ir import complex_numbers
from onnxflops_ir.origin import Origin

Results = Value | Sequence[Value]
Variables = dict[Hashable, Value]


def require(condition: object, otherwise: str) -> None:
    """Leave opaque an operator whose operands or options no kernel would accept."""
    if not condition:
        raise UnsupportedError(f"it is malformed: {otherwise}")


@dataclass
class Scope:
    """One call of a subgraph."""

    translation: Translation
    subgraph: Subgraph
    graph: Emitter
    variables: Variables
    values: dict[LiteTensor, Value] = field(default_factory=dict)
    dequantized: dict[LiteTensor, Value] = field(default_factory=dict)
    writers: dict[LiteTensor, Origin] = field(default_factory=dict)

    def stored(self, tensor: LiteTensor) -> Value:
        if tensor in self.values:
            return self.values[tensor]
        if tensor.is_variable:
            return self.variables.get(tensor) or self.translation.zero_state(tensor, tensor)
        if tensor.is_constant or tensor.is_external or tensor.size == 0:
            return self.translation.constant(tensor)
        raise DamagedError(
            f"tensor '{tensor.name or tensor.index}' has no data and is read before any operator writes it "
            "(a dangling input or a cycle)"
        )


@dataclass
class OpContext:
    scope: Scope
    operator: Operator
    emit: Emitter
    part: int | None = None  # while one part of complex operands is being translated

    @property
    def type(self) -> str:
        return self.operator.type

    @property
    def translation(self) -> Translation:
        return self.scope.translation

    @cached_property
    def options(self) -> Mapping[str, Any]:
        """A builtin's options, a custom operator's, or a Flex op's attributes."""
        return self.operator.options or custom_options.parse(self.operator)

    def option(self, name: str, default: Any = 0) -> Any:
        value = self.options.get(name)
        return default if value is None else value.tolist() if isinstance(value, np.ndarray) else value

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> LiteTensor:
        tensor = self.operator.inputs[index] if index < len(self.operator.inputs) else None
        if tensor is None:
            raise UnsupportedError(f"input {index} is missing")
        return tensor

    def stored(self, index: int) -> Value:
        return self.scope.stored(self.tensor(index))

    def __getitem__(self, index: int) -> Value:
        """An input, dequantized if it is quantized."""
        tensor, value = self.tensor(index), self.stored(index)
        if tensor.is_complex and self.part is not None:
            part: Value = complex_numbers.split(self.emit, value)[self.part]
            return part
        if tensor.quantization is None:
            return value
        if tensor.is_variable or tensor not in self.scope.dequantized:
            emit = replace(self.emit, origin=self.scope.writers.get(tensor, self.emit.origin))
            self.scope.dequantized[tensor] = quantization.dequantize(emit, value, tensor.quantization)
        return self.scope.dequantized[tensor]

    def inputs(self) -> list[Value]:
        return [self[index] for index in range(len(self.operator.inputs))]

    def weight(self, index: int, like: Value) -> Value:
        return self.emit.cast(self[index], like.dtype)

    def optional_weight(self, index: int, like: Value) -> Value | None:
        return self.weight(index, like) if self.has(index) and self.tensor(index).size else None

    def vector(self, index: int) -> Value:
        return self.emit.vector(self.stored(index))

    def axis(self, index: int, rank: int) -> int:
        return self.axes(self.ints(index, 1), rank)[0]

    def axes(self, given: Sequence[int], rank: int) -> list[int]:
        require(all(-rank <= axis < rank for axis in given), f"it names an axis that a tensor of rank {rank} lacks")
        return [axis % rank for axis in given]

    def ints(self, index: int, count: int) -> list[int]:
        values = self.stored(index).ints()
        require(len(values) == count, f"input {index} holds {len(values)} numbers, not {count}")
        return values

    def write_state(self, index: int, real: Value) -> None:
        self.scope.variables[self.tensor(index)] = self.to_stored(real, self.tensor(index))

    def one_for_each_output(self, results: Results) -> list[Value]:
        values = [results] if isinstance(results, Value) else list(results)
        require(
            len(values) == len(self.operator.outputs), f"it has {len(values)} results, not {len(self.operator.outputs)}"
        )
        return values

    def finish(self, results: Results) -> list[Value]:
        pairs = zip(self.one_for_each_output(results), self.operator.outputs, strict=True)
        return [self.to_stored(self._with_declared_shape(value, tensor), tensor) for value, tensor in pairs]

    def to_stored(self, value: Value, tensor: LiteTensor) -> Value:
        dtype = tensor_data.graph_dtype(tensor.dtype)
        if value.dtype == dtype or tensor.dtype in ("resource", "variant"):
            return value
        # Old files leave the scale off the result of an operator that only moves data.
        scale = tensor.quantization or next((item.quantization for item in self.operator.operands[:1]), None)
        if scale and "int" in tensor.dtype and value.dtype.kind == "f":
            return replace(quantization.quantize(self.emit, value, scale, dtype), dims=value.dims)
        return replace(self.emit.cast(value, dtype), dims=value.dims)

    def _with_declared_shape(self, value: Value, tensor: LiteTensor) -> Value:
        """Fill in from the file what inference could not tell, as after a loop."""
        if value.is_sized or value.is_sequence or tensor.is_complex or not (tensor.shape or tensor.has_rank):
            return value
        dims = (None,) * len(tensor.shape) if value.dims is None else value.dims
        # Files from before `has_rank` may store a size that really depends on the data.
        if tensor.has_rank and not self.translation.resized and len(dims) == len(tensor.declared):
            dims = tuple(stated if size is None else size for size, stated in zip(dims, tensor.declared, strict=True))
        return replace(value, dims=dims)
