"""Translate one subgraph's operators in order, and the view of an operator that its translator gets."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.common.inputs import format_shape
from onnxflops_converters.tflite import opaque, quantization, tensor_data
from onnxflops_converters.tflite.builder import Builder, Label, MismatchError, UnsupportedError, Value
from onnxflops_converters.tflite.model import Operator, Subgraph, Tensor
from onnxflops_converters.tflite.tensor_data import DamagedError
from onnxflops_converters.tflite.translation import Translation

Results = Value | Sequence[Value]
Translator = Callable[["Op"], Results]
Variables = dict[Hashable, Value]

TRANSLATORS: dict[str, Translator] = {}
# They pass their inputs on, so a constant that they read is not thereby a weight.
_FORWARDING = frozenset({"WHILE", "STABLEHLO_WHILE", "IF", "STABLEHLO_COMPOSITE", "CALL", "ASSIGN_VARIABLE"})
_TAKE_COMPLEX = _FORWARDING | {"RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "CAST", "MUL", "FlexComplex"}
# On complex numbers, they do the same to the real and the imaginary part.
_PARTWISE = frozenset(
    {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER", "CONCATENATION", "PACK"}
    | {"UNPACK", "SPLIT", "SPLIT_V", "PAD", "TILE", "REVERSE_V2", "BROADCAST_TO", "ADD", "SUB", "SHAPE"}
)


def translates(*types: str) -> Callable[[Translator], Translator]:
    """Register a translator. It returns the operator's outputs, as real numbers or in their stored type."""

    def register(translator: Translator) -> Translator:
        for name in types:
            if TRANSLATORS.setdefault(name, translator) is not translator:
                raise ValueError(f"{name} already has a translator")
        return translator

    return register


@dataclass
class Scope:
    """One call of a subgraph."""

    translation: Translation
    subgraph: Subgraph
    graph: Builder
    variables: Variables
    values: dict[Tensor, Value] = field(default_factory=dict)
    dequantized: dict[Tensor, Value] = field(default_factory=dict)
    writers: dict[Tensor, Label] = field(default_factory=dict)

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(self.subgraph.inputs):
            raise DamagedError(f"subgraph {self.subgraph.index} is called with the wrong number of inputs")
        self.values.update(zip(self.subgraph.inputs, inputs, strict=True))
        for operator in self.subgraph.operators:
            self._translate(operator)
        return [self.stored(tensor) for tensor in self.subgraph.outputs]

    def stored(self, tensor: Tensor) -> Value:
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

    def _translate(self, operator: Operator) -> None:
        place = f"{self.subgraph.index}.{operator.index}" if self.subgraph.index else str(operator.index)
        label = Label(self.translation.layers[operator], f"{operator.type}:{place}", operator.type)
        op = Op(self, operator, replace(self.graph, label=label))
        operands = [self.stored(tensor) for tensor in operator.operands]
        if operator.type not in _FORWARDING:
            for value in operands:
                self.translation.record_weight(value, operator)
        first_node = len(self.graph.nodes)
        try:
            results = op.translate()
        # The last three are how a translator meets operands or options that no kernel would accept.
        except (MismatchError, UnsupportedError, ValueError, LookupError, ArithmeticError) as error:
            if isinstance(error, MismatchError) and not self.translation.has_stored_inputs:
                raise _size_error(op, operands, error) from None
            dropped = {name for node in self.graph.nodes[first_node:] for name in node.output}
            del self.graph.nodes[first_node:]
            for tensor in operator.operands:
                if tensor in self.dequantized and self.dequantized[tensor].name in dropped:
                    del self.dequantized[tensor]
            results = op.finish(opaque.keep(op, reason=str(error)))
        self.values.update(zip(operator.outputs, results, strict=True))
        for tensor in operator.outputs:
            self.dequantized.pop(tensor, None)
            self.writers[tensor] = label


def _size_error(op: Op, operands: Sequence[Value], error: MismatchError) -> ConversionError:
    shapes = " and ".join(format_shape(value.dims) for value in operands if value.compute is None)
    stored = " ".join(f"--input-shape {format_shape(tensor.shape)}" for tensor in op.translation.main.inputs)
    way_out = f"Count it at its own size ({stored}), or export" if op.translation.resized else "Try another, or export"
    return ConversionError(
        f"The model cannot take this input size. In layer '{op.emit.label.layer}', {op.type} (operator "
        f"{op.operator.index}) gets {shapes or 'constants'}, but {error}. {way_out} it again at the new size."
    )


@dataclass
class Op:
    scope: Scope
    operator: Operator
    emit: Builder
    part: int | None = None  # while one part of complex operands is being translated

    @property
    def type(self) -> str:
        return self.operator.type

    @property
    def translation(self) -> Translation:
        return self.scope.translation

    def option(self, name: str, default: Any = 0) -> Any:
        value = self.operator.options.get(name)
        return default if value is None else value.tolist() if isinstance(value, np.ndarray) else value

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        tensor = self.operator.inputs[index]
        if tensor is None:
            raise UnsupportedError(f"input {index} is missing")
        return tensor

    def stored(self, index: int) -> Value:
        return self.scope.stored(self.tensor(index))

    def __getitem__(self, index: int) -> Value:
        """An input, dequantized if it is quantized."""
        tensor, value = self.tensor(index), self.stored(index)
        if tensor.is_complex and self.part is not None:
            return self.emit("Gather", value, self.emit.constant(self.part), axis=-1)
        if tensor.quantization is None:
            return value
        if tensor.is_variable or tensor not in self.scope.dequantized:
            emit = replace(self.emit, label=self.scope.writers.get(tensor, self.emit.label))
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
        return self.stored(index).ints()[0] % rank

    def write_state(self, index: int, real: Value) -> None:
        self.scope.variables[self.tensor(index)] = self.to_stored(real, self.tensor(index))

    def call(
        self, subgraph: int, inputs: Sequence[Value], graph: Builder | None = None, variables: Variables | None = None
    ) -> list[Value]:
        """Translate another subgraph, by default into this graph."""
        callee = self.translation.model.subgraphs[subgraph]
        variables = self.scope.variables if variables is None else variables
        return Scope(self.translation, callee, graph or self.emit, variables).run(inputs)

    def translate(self) -> list[Value]:
        translator = TRANSLATORS.get(self.type)
        if translator is None:
            raise UnsupportedError("it has no ONNX form")
        if self.type in _TAKE_COMPLEX or not any(tensor.is_complex for tensor in self.operator.operands):
            return self.finish(translator(self))
        if self.type not in _PARTWISE:
            raise UnsupportedError("it has no ONNX form for complex numbers")
        real, imaginary = (_as_list(translator(replace(self, part=part))) for part in (0, 1))
        parts = zip(self.operator.outputs, real, imaginary, strict=True)
        return self.finish([self.join_complex(a, b) if tensor.is_complex else a for tensor, a, b in parts])

    def join_complex(self, real: Value, imaginary: Value) -> Value:
        return self.emit("Concat", *(self.emit("Unsqueeze", part, [-1]) for part in (real, imaginary)), axis=-1)

    def finish(self, results: Results) -> list[Value]:
        pairs = zip(_as_list(results), self.operator.outputs, strict=True)
        return [self.to_stored(self._with_declared_shape(value, tensor), tensor) for value, tensor in pairs]

    def to_stored(self, value: Value, tensor: Tensor) -> Value:
        dtype = tensor_data.carrier(tensor.dtype)
        if value.dtype == dtype or tensor.dtype in ("resource", "variant"):
            return value
        # Old files leave the scale off the result of an operator that only moves data.
        scale = tensor.quantization or next((item.quantization for item in self.operator.operands[:1]), None)
        if scale and "int" in tensor.dtype and value.dtype.kind == "f":
            return replace(quantization.quantize(self.emit, value, scale, dtype), dims=value.dims)
        return replace(self.emit.cast(value, dtype), dims=value.dims)

    def _with_declared_shape(self, value: Value, tensor: Tensor) -> Value:
        """Fill in from the file what inference could not tell, as after a loop."""
        if value.is_sized or value.is_sequence or tensor.is_complex or not (tensor.shape or tensor.has_rank):
            return value
        dims = (None,) * len(tensor.shape) if value.dims is None else value.dims
        # Files from before `has_rank` may store a size that really depends on the data.
        if tensor.has_rank and not self.translation.resized and len(dims) == len(tensor.declared):
            dims = tuple(stated if size is None else size for size, stated in zip(dims, tensor.declared, strict=True))
        return replace(value, dims=dims)


def _as_list(results: Results) -> list[Value]:
    return [results] if isinstance(results, Value) else list(results)
