"""A jaxpr with its calls inlined, in which each value knows where it comes from and who reads it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import jax
import numpy as np

from onnxflops_converters.jax.internals import bind
from onnxflops_ir.dtypes import bytes_of
from onnxflops_ir.origin import LayerPath

_KEEPS_NUMBERS = ("broadcast_in_dim", "convert_element_type", "reshape", "squeeze", "stop_gradient", "transpose")
_ON_SIZES = {"gt": operator.gt, "sub": operator.sub}  # a variance asks whether it has enough elements


@dataclass(eq=False)
class Stored:
    """An array that the model holds."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    read: Callable[[], Any] | None  # None if only its shape is known
    is_parameter: bool
    layer: LayerPath | None = None  # None leaves it to the layer that reads it
    owners: Sequence[tuple[type, LayerPath]] = ()  # the modules that hold it, from the outermost in

    @property
    def stored_bytes(self) -> int:
        return bytes_of(prod(self.shape), "uint64" if is_key(self.dtype) else self.dtype.name)


@dataclass(eq=False, slots=True)
class Value:
    shape: tuple[int, ...]
    dtype: Any
    varies: bool = False  # with the inputs, or from trip to trip
    equation: Equation | None = None
    array: Any = None  # of a literal, or of what a function closes over
    stored: Stored | None = None  # the array that it is, or is computed from without any input
    readers: list[Equation | None] = field(default_factory=list)  # None for being a result

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def spec(self) -> Any:
        return jax.ShapeDtypeStruct(self.shape, self.dtype)

    def made_by(self, *names: str) -> Equation | None:
        return self.equation if self.equation is not None and self.equation.name in names else None

    @property
    def number(self) -> Any:
        """The literal that fills it, or None."""
        if equation := self.made_by(*_KEEPS_NUMBERS):
            number = equation.inputs[0].number
            with np.errstate(all="ignore"):
                return None if number is None else np.asarray(number).astype(self.dtype).item()
        if (equation := self.made_by(*_ON_SIZES)) and not self.shape and not self.varies:
            numbers = [value.number for value in equation.inputs]
            return None if None in numbers else _ON_SIZES[equation.name](*numbers)
        is_literal = self.array is not None and self.size == 1 and not is_key(self.dtype)
        return np.asarray(self.array).item() if is_literal else None


@dataclass(eq=False, slots=True)
class Scope:
    """One entry into a named scope or a module. A jaxpr that is called twice enters its scopes twice."""

    name: str


@dataclass(frozen=True, slots=True)
class Place:
    """Where an equation stands."""

    scopes: tuple[Scope, ...] = ()
    function: Scope | None = None  # the outermost of JAX's own functions that it is part of
    backward: bool = False
    transposed: bool = False  # backward, and no recomputation of the forward pass
    free: bool = False


@dataclass(eq=False, slots=True)
class Equation:
    name: str  # of its primitive, or of a function that is translated whole, as "nn.elu"
    inputs: list[Value]
    outputs: list[Value]
    params: Mapping[str, Any]
    source: Any  # in the jaxpr
    place: Place
    bodies: list[Body] = field(default_factory=list)
    free: bool = False  # it is part of a neighbour's cost
    decomposition: tuple[Callable[..., Any], list[Value]] | None = None  # to translate instead, with its operands
    source_inputs: list[Value] | None = None  # those of `source`, where it has others

    @property
    def operands(self) -> list[Value]:
        return self.inputs if self.source_inputs is None else self.source_inputs

    @property
    def callers(self) -> list[str]:
        """The names of the Python functions that were running when it was traced, from the innermost out."""
        trace = self.source.source_info.traceback
        return [code.co_name for code in trace.raw_frames()[0]] if trace else []


@dataclass(eq=False)
class Body:
    """Its equations may read values of the bodies around it."""

    inputs: list[Value]
    equations: list[Equation]
    outputs: list[Value]

    def walk(self) -> Iterator[Equation]:
        for equation in self.equations:
            yield equation
            for body in equation.bodies:
                yield from body.walk()


def may_be_weights(dtype: Any) -> bool:
    return is_float(dtype) or is_complex(dtype) or dtype.name in ("int4", "int8", "uint4", "uint8")


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def is_float(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, np.floating))


def is_complex(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, np.complexfloating))


def evaluate(wanted: Iterable[Value], given: Mapping[Value, Any]) -> list[Any]:
    """Have JAX compute values, from those given and from what the model holds."""
    known, targets = dict(given), list(wanted)
    pending = targets.copy()
    while pending:
        value = pending[-1]
        if value in known:
            pending.pop()
        elif (equation := value.equation) is None:
            known[value] = value.stored.read() if value.stored and value.stored.read else value.array
        elif missing := [item for item in equation.operands if item not in known]:
            pending += missing
        else:
            primitive = equation.source.primitive
            results = bind(equation.source, [known[item] for item in equation.operands])
            known.update(zip(equation.outputs, results if primitive.multiple_results else [results], strict=True))
    return [known[value] for value in targets]


def leaves_of(value: Value) -> Iterator[Value]:
    """The values without an equation that it follows from."""
    pending, seen = [value], {value}
    while pending:
        if (equation := (value := pending.pop()).equation) is None:
            yield value
        else:
            pending += (fresh := set(equation.inputs) - seen)
            seen |= fresh
