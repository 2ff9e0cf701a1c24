"""Build ONNX graphs node by node, inferring each result's shape, since a new input size voids the stored ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxflops_converters.common.errors import UnsupportedError, first_line
from onnxflops_converters.tflite.model import Array, Dims, LiteTensor
from onnxflops_ir import builder
from onnxflops_ir.program import Body, Port, tensor_type
from onnxflops_ir.record import OPS
from onnxflops_ir.schemas import schema_of
from onnxflops_ir.writing import OPSET, expansion_of, write_node

_LONGEST_SHAPE_ARGUMENT = 16
_LARGEST_SHARED_CONSTANT = 64


class MismatchError(Exception):
    """An operator cannot take the shapes that reach it."""


@dataclass(frozen=True, eq=False)
class Value:
    """An ONNX tensor, or a sequence of them."""

    name: str
    dtype: np.dtype[Any]
    dims: Dims | None
    compute: Callable[[], Array] | None = field(default=None, repr=False)  # if it follows from constants and shapes
    source: LiteTensor | None = None  # the file's constant that it is
    is_sequence: bool = False
    is_handle: bool = False  # names a resource variable, and is not in the graph

    @property
    def shape(self) -> Dims:
        if self.dims is None:
            raise UnsupportedError("the rank of an input is unknown")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_sized(self) -> bool:
        return self.dims is not None and None not in self.dims

    def sizes(self, start: int = 0, end: int | None = None) -> list[int]:
        """A run of dimensions that the translation cannot do without."""
        known = [size for size in self.shape[start:end] if size is not None]
        if len(known) < len(self.shape[start:end]):
            raise UnsupportedError("the shape of an input depends on the data")
        return known

    def array(self) -> Array:
        if self.compute is None:
            raise UnsupportedError("an argument depends on the data")
        return self.compute()

    def ints(self) -> list[int]:
        return [int(item) for item in self.array().ravel()]

    def info(self, *, with_shape: bool = True) -> Port:
        kind = tensor_type(onnx_type(self.dtype), tuple(self.dims) if with_shape and self.dims is not None else None)
        return Port(self.name, helper.make_sequence_type_proto(kind) if self.is_sequence else kind)


# A list is an int64 constant, and a number is a constant of the first operand's type.
Operand = Value | Array | Sequence[int] | float | None


def names_of(values: Iterable[Value | None]) -> list[str]:
    return [value.name if value else "" for value in values]


def stored_constant(names: builder.Namespace, name: str, array: Array, source: LiteTensor | None = None) -> Value:
    return Value(names.store(name, array), array.dtype, array.shape, lambda: array, source)


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass
class Emitter(builder.Emitter[Value]):
    """A builder whose nodes take and give `Value`s."""

    small_constants: dict[tuple[Any, ...], Value] = field(default_factory=dict)  # shared with subgraphs, as names are

    def several(self, count: int, op_type: str, *inputs: Operand, domain: str = "", **attributes: Any) -> list[Value]:
        values = self._values(inputs)
        outputs = [self.fresh_name(op_type) for _ in range(count)]
        node = write_node(self.add_step(op_type, names_of(values), outputs, attributes, domain))
        operands = [value for value in values if value is not None]
        types = _infer(node, operands)
        is_static = all(value.compute for value in operands) and not op_type.startswith(("Random", "Multinomial"))
        evaluate = cache(lambda: _evaluate(node, operands)) if is_static else None
        return [_result(name, types[name], evaluate, position) for position, name in enumerate(outputs)]

    def name(self, operand: Value) -> Value:
        return operand

    def fresh_name(self, stem: str) -> str:
        return self.names.unique(f"{self.origin.layer}/{stem}")

    def fresh_like(self, stem: str, like: Value) -> Value:
        """A new tensor of the same type and shape, for an input of a subgraph or an output of its node."""
        return Value(self.fresh_name(stem), like.dtype, like.dims, is_sequence=like.is_sequence)

    def constant(self, values: Any, dtype: Any = np.int64) -> Value:
        array = np.asarray(values, dtype)
        if array.size > _LARGEST_SHARED_CONSTANT:
            return stored_constant(self.names, "constant", array)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self.small_constants:
            self.small_constants[key] = stored_constant(self.names, "constant", array)
        return self.small_constants[key]

    def cast(self, value: Value, dtype: Any) -> Value:
        return value if value.dtype == dtype else self("Cast", value, to=onnx_type(dtype))

    def channels_first(self, value: Value) -> Value:
        return self.transpose(value, [0, value.rank - 1, *range(1, value.rank - 1)])

    def channels_last(self, value: Value) -> Value:
        return self.transpose(value, [0, *range(2, value.rank), 1])

    def scalar(self, value: Value) -> Value:
        return value if value.dims == () else self("Reshape", value, [])

    def shape_of(self, value: Value, start: int = 0, end: int | None = None) -> Value:
        if value.dims is not None and None not in value.dims[start:end]:
            return self.constant(value.dims[start:end])
        return self("Shape", value, start=start, end=end)

    def vector(self, *parts: Value | Sequence[int]) -> Value:
        """The parts, flattened and joined as int64: the form of ONNX's shape arguments."""
        values = [part if isinstance(part, Value) else self.constant(part) for part in parts]
        if all(value.compute for value in values):
            return self.constant([item for value in values for item in value.ints()])
        flat = [value if value.rank == 1 else self("Reshape", value, [-1]) for value in values]
        wide = [self.cast(value, np.int64) for value in flat]
        return wide[0] if len(wide) == 1 else self("Concat", *wide, axis=0)

    def for_subgraph(self) -> Emitter:
        return replace(self, steps=[], declared=[])

    def as_subgraph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Body:
        # A subgraph may not return an outer value, or one value twice.
        results = [self("Identity", value) for value in outputs]
        takes = [value.info(with_shape=value.dims == ()) for value in inputs]
        return self.subgraph(self.fresh_name("body"), takes, [value.info(with_shape=False) for value in results])

    def _values(self, inputs: Sequence[Operand]) -> list[Value | None]:
        like = next((item.dtype for item in inputs if isinstance(item, Value) and item.dtype != bool), np.int64)

        def as_value(item: Operand) -> Value | None:
            if item is None or isinstance(item, Value):
                return item
            if isinstance(item, np.ndarray):
                return self.constant(item, item.dtype)
            return self.constant(item, like if isinstance(item, int | float) else np.int64)

        return [as_value(item) for item in inputs]


def _infer(node: onnx.NodeProto, operands: Sequence[Value]) -> dict[str, onnx.TypeProto]:
    arguments = {
        value.name: numpy_helper.from_array(value.array())
        for value in operands
        if value.compute
        and (value.dtype == np.int64 or node.op_type == "Range")
        and value.is_sized
        and prod(value.sizes()) <= _LONGEST_SHAPE_ARGUMENT
    }
    types = {value.name: value.info().type for value in operands}
    try:
        if node.domain:  # a whole op, which has the types of its expansion
            inputs, expansion = [types[name] for name in node.input], expansion_of(node.op_type, OPSET)
            results = onnx.shape_inference.infer_function_output_types(expansion, inputs, node.attribute)
            return dict(zip(node.output, results, strict=True))
        schema = schema_of(node.op_type, OPSET, "")
        assert schema is not None
        return onnx.shape_inference.infer_node_outputs(schema, node, types, arguments)
    except onnx.checker.ValidationError as error:
        raise UnsupportedError(first_line(error)) from None
    except onnx.shape_inference.InferenceError:
        raise MismatchError("its inputs do not fit together") from None


def _evaluate(node: onnx.NodeProto, operands: Sequence[Value]) -> list[Array]:
    if node.domain and (kernel := OPS[node.domain, node.op_type].kernel):
        return [kernel(node, *(value.array() for value in operands))]
    from onnx.reference import ReferenceEvaluator  # slow to import, and most files compute no shapes

    feeds = {value.name: value.array() for value in operands}
    try:
        results = ReferenceEvaluator(node).run(None, feeds)
    except (ValueError, LookupError, ArithmeticError) as error:  # NumPy's, on the file's constants
        raise UnsupportedError(f"an argument cannot be computed: {first_line(error)}") from None
    return [np.asarray(result) for result in results]


def _result(name: str, kind: onnx.TypeProto, evaluate: Callable[[], list[Array]] | None, position: int) -> Value:
    is_sequence = kind.HasField("sequence_type")
    tensor = (kind.sequence_type.elem_type if is_sequence else kind).tensor_type
    dims = None
    if tensor.HasField("shape") and not is_sequence:
        dims = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    compute = (lambda: np.asarray(evaluate()[position], dtype)) if evaluate and not is_sequence else None
    return Value(name, dtype, dims, compute, is_sequence=is_sequence)
