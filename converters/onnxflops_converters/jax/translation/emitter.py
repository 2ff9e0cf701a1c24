"""What a translator writes nodes with, and the table of translators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from onnxflops_converters.jax.original import as_in_graph
from onnxflops_converters.jax.program import Equation, Value, is_complex, is_key
from onnxflops_ir import builder
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import JAX
from onnxflops_ir.origin import Origin
from onnxflops_ir.program import Port, tensor_type

# A value, the name of an ONNX tensor, int64 numbers, or None for an input that is left out.
Operand = Value | str | Sequence[int] | NDArray[np.int64] | None
# Each takes an Emitter and the equation's inputs. It returns an operand for each result, or raises UnsupportedError.
TRANSLATORS = builder.Translators()
translates = TRANSLATORS.register
_MOST_EMBEDDED_ELEMENTS = 256  # a larger array stays where it is, and is read only if something needs its values


def numpy_type(dtype: Any) -> np.dtype[Any]:
    """A random key is held as one integer, and a complex number as two floats."""
    return np.dtype(np.int32 if is_key(dtype) else np.finfo(dtype).dtype if is_complex(dtype) else dtype)


def onnx_type(dtype: Any) -> int:
    try:
        return helper.np_dtype_to_tensor_dtype(numpy_type(dtype))
    except (KeyError, ValueError):
        raise ModelError(f"ONNX has no {dtype} tensors. Count the model in another type.") from None


def held_shape(value: Value) -> tuple[int, ...]:
    return (*value.shape, 2) if is_complex(value.dtype) else value.shape


def described(name: str, value: Value) -> Port:
    return Port(name, tensor_type(onnx_type(value.dtype), held_shape(value)))


class Emitter(builder.ShapedEmitter):
    equation: Equation  # the one that is being translated
    onnx_type = staticmethod(onnx_type)

    def __init__(self, origins: Mapping[Equation, Origin], trains: bool) -> None:
        super().__init__()
        self.origins = origins
        self.trains = trains  # the model holds a backward pass
        self.tensors: dict[Value, str] = {}  # in the graph that is being written
        self.leaves: dict[Value, str] = {}  # the inputs and constants, which every subgraph sees
        self.made: set[Value] = set()  # the values that have a node of their own
        self.weightless: list[Port] = []
        self.held: dict[str, Callable[[], NDArray[Any]]] = {}
        self._constants: dict[tuple[str, np.dtype[Any]], str] = {}

    @property
    def out(self) -> Value:
        """The first result of the equation that is being translated."""
        return self.equation.outputs[0]

    def __getitem__(self, parameter: str) -> Any:
        return self.equation.params[parameter]

    def name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if not isinstance(operand, Value):
            return "" if operand is None else self.constant(np.array(operand, np.int64).tolist(), np.int64)
        if operand in self.tensors:
            return self.tensors[operand]
        if operand not in self.leaves:
            self._add_leaf(operand)
        is_state = operand.varies and operand.stored is not None
        return self.marked(self.leaves[operand], "as_data") if is_state else self.leaves[operand]

    def _add_leaf(self, value: Value) -> None:
        stored = value.stored
        if is_key(value.dtype):
            self.leaves[value] = self.names.store("constant:", np.zeros(value.shape, np.int32))
        elif stored is None and value.size == 1:
            self.leaves[value] = self.constant(as_in_graph(value.array).tolist(), value.dtype)
        else:
            read = stored.read if stored else lambda: value.array
            self.hold(value, stored.name if stored else "constant:", read, embed=value.array is not None)

    def hold(self, value: Value, wanted: str, read: Callable[[], Any] | None, *, embed: bool = False) -> None:
        """Add a constant, as an initializer or as an input that is read on demand. `read` is None without values."""

        def array() -> NDArray[Any]:
            assert read is not None
            return as_in_graph(read()).astype(numpy_type(value.dtype), copy=False)

        if embed and value.size <= _MOST_EMBEDDED_ELEMENTS:
            self.leaves[value] = self.names.store(wanted, array())
            return
        self.weightless.append(described(name := self.declare(value, wanted), value))
        if read is not None:
            self.held[name] = array

    def declare(self, value: Value, wanted: str) -> str:
        name = self.leaves[value] = self.names.unique(wanted)
        return name

    def output(self, value: Value, wanted: str) -> str:
        """Add a graph output. Each has its own Identity, since a model may return an input, or one value twice."""
        made = self.origins.get(value.equation) if value.equation else None
        self.origin = replace(made or Origin("jax", "", "output", ("output",)), op="output")
        name = self.names.unique(wanted)
        self.add_step("Identity", [self.name(value)], [name])
        return name

    def fresh(self, op_type: str) -> str:
        return self.names.unique(f"{self.origin.node}/{op_type}")

    def several(self, count: int, op_type: str, *inputs: Operand, domain: str = "", **attributes: Any) -> list[str]:
        outputs = [self.fresh(op_type) for _ in range(count)]
        self.add_step(op_type, list(map(self.name, inputs)), outputs, attributes, domain)
        return outputs

    def opaque(
        self, op_type: str, inputs: Sequence[Operand], results: Sequence[Value], reason: str = "", /, **options: Any
    ) -> list[str]:
        """Add a node that no runtime can run. The backend prices it if it has a rule of this name."""
        outputs = [described(self.fresh(op_type), value) for value in results]
        self.add_opaque(JAX, op_type, list(map(self.name, inputs)), outputs, options, reason)
        return [info.name for info in outputs]

    def constant(self, value: Any, dtype: Any) -> str:
        """The name of a constant that holds a number or a list of numbers."""
        key = (repr(value), numpy_type(dtype))
        if key not in self._constants:
            with np.errstate(all="ignore"):
                self._constants[key] = self.names.store("constant:", np.array(value).astype(key[1]))
        return self._constants[key]

    def typed(self, value: Value, dtype: Any) -> str:
        return self.cast(value, value.dtype, dtype)

    def iota(self, axis: int, length: int, rank: int) -> str:
        """0, 1, … as int64, with a size of 1 along every other axis."""
        return self.reshape(self.arange(0, length), [length if other == axis else 1 for other in range(rank)], [length])

    def where(self, condition: Operand, chosen: Operand, other: Operand, dtype: Any) -> str:
        wide = compute_type(dtype)
        return self.cast(self("Where", condition, *(self.cast(x, dtype, wide) for x in (chosen, other))), wide, dtype)


def compute_type(dtype: Any) -> np.dtype[Any]:
    """The type, or a wider one if onnxruntime has no kernels to compare and select it."""
    held = numpy_type(dtype)
    if "float" in held.name:
        return held
    return np.dtype(np.int64 if held.name in ("int64", "uint32", "uint64") else np.int32)
