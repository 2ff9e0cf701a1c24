"""The ONNX graph under construction, and the values that flow through it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from numpy.typing import NDArray
from onnx import helper

from onnxflops_converters.tensorflow.graph.ops import Op

OPSET = 18
Shape = tuple[int | None, ...] | None

# Constants up to these sizes may decide shapes, so their values are followed.
_MOST_KNOWN_INTEGERS = 1 << 16
_MOST_KNOWN_FLOATS = 64


class UnsupportedError(Exception):
    """This op has no ONNX form, and becomes an opaque node."""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. In ONNX, a complex one has a last axis of two parts."""

    name: str
    tensor: Any  # its double in a scratch graph, through which TensorFlow infers shapes
    constant: NDArray[Any] | None = None
    from_switch: bool = False  # it follows from an inference switch, and from no data
    bounds: tuple[float, float] | None = None  # low <= every element < high, or all equal low if the two are equal

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype

    @property
    def shape(self) -> Shape:
        shape = self.tensor.shape
        return None if shape.rank is None else tuple(shape.as_list())

    @property
    def dims(self) -> tuple[int | None, ...]:
        """The shape, for an op that cannot do without the rank."""
        if (shape := self.shape) is None:
            raise UnsupportedError
        return shape


@dataclass(eq=False)
class Variable:
    initial: Value
    current: Value


@dataclass(frozen=True, eq=False)
class TensorList:
    """A TensorArray or tensor list, held as one stacked tensor once the shape of its elements is known."""

    size: Value
    dtype: Any
    items: Value | None = None
    grows: bool = False
    element_shape: Shape = None
    is_ragged: bool = False  # its elements may differ in shape
    is_joined: bool = False  # `items` is their concatenation, since nothing else is read


Item = Value | Variable | TensorList


def is_small(dtype: Any, shape: Shape) -> bool:
    elements = tf.TensorShape(shape).num_elements()
    if elements is None or not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
        return False
    return bool(elements <= (_MOST_KNOWN_FLOATS if dtype.is_floating else _MOST_KNOWN_INTEGERS))


def onnx_type(dtype: Any) -> int:
    if dtype in (tf.resource, tf.variant):  # handles, which only opaque nodes make and read
        return onnx.TensorProto.INT64
    if dtype.is_quantized:
        return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.name.removeprefix("q")))
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.real_dtype.as_numpy_dtype))


def value_info(value: Value, name: str | None = None) -> onnx.ValueInfoProto:
    shape = value.shape
    if shape is not None and value.dtype.is_complex:
        shape = (*shape, 2)
    return helper.make_tensor_value_info(name or value.name, onnx_type(value.dtype), shape)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, NDArray[Any]] = {}
        self.origins: dict[str, Op] = {}  # by node name
        self.opaque_outputs: dict[str, Value] = {}
        self.joined_lists: set[str] = set()  # by the op that makes them
        self.op = Op("", "Identity", [])  # the one being translated
        self.depth = 0
        self._uses: dict[str, int] = {}
        self._scratch = tf.Graph()

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}__{self._uses[wanted]}"
        self._uses[name] = 1
        return name

    def infer(self, op_type: str, inputs: Sequence[Any], attr: dict[str, Any]) -> Any:
        """The op in the scratch graph. Raises ValueError if its inputs do not fit it."""
        return self._scratch._create_op_internal(op_type, list(inputs), attrs=attr, compute_device=False)

    def double(self, dtype: Any, shape: Shape) -> Any:
        attr = {
            "dtype": tf.compat.v1.AttrValue(type=dtype.as_datatype_enum),
            "shape": tf.compat.v1.AttrValue(shape=tf.TensorShape(shape).as_proto()),
        }
        return self.infer("Placeholder", [], attr).outputs[0]

    def value(self, name: str, dtype: Any, shape: Shape) -> Value:
        return Value(name, self.double(dtype, shape))

    def stored(self, array: NDArray[Any], name: str, dtype: Any = None) -> Value:
        """An initializer on whose numbers nothing may depend."""
        dtype = dtype or tf.as_dtype(array.dtype)
        name = self.unique(name)
        self.initializers[name] = np.stack([array.real, array.imag], -1) if dtype.is_complex else array
        return self.value(name, dtype, array.shape)

    def constant(self, content: Any, name: str = "", dtype: Any = None) -> Value:
        array = np.asarray(content)
        dtype = dtype or tf.as_dtype(array.dtype)
        if not is_small(dtype, array.shape):
            return self.stored(array, name or f"{self.op.name}/constant", dtype)
        attr = {
            "dtype": tf.compat.v1.AttrValue(type=dtype.as_datatype_enum),
            "value": tf.compat.v1.AttrValue(tensor=tf.make_tensor_proto(array)),
        }
        return Value(self.literal(array, name=name), self.infer("Const", [], attr).outputs[0], array)

    def literal(self, content: Any, dtype: Any = None, name: str = "") -> str:
        """An operand for an ONNX node."""
        name = self.unique(name or f"{self.op.name}/constant")
        self.initializers[name] = np.asarray(content, dtype.as_numpy_dtype if dtype else None)
        return name

    def integers(self, *numbers: int) -> str:
        return self.literal(numbers, tf.int64)

    def add(self, node: onnx.NodeProto) -> None:
        node.name = node.output[0]
        self.origins[node.name] = self.op
        self.nodes.append(node)

    def emit(self, op_type: str, *inputs: Value | str, **attributes: Any) -> str:
        """Add an ONNX node of one output, and return that."""
        names = [item if isinstance(item, str) else item.name for item in inputs]
        output = self.unique(self.op.name)
        self.add(helper.make_node(op_type, names, [output], **attributes))
        return output

    def as_int64(self, value: Value) -> str:
        if value.constant is not None:
            return self.literal(value.constant, tf.int64)
        return self.emit("Cast", value, to=onnx.TensorProto.INT64)

    @contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        outer, self.nodes = self.nodes, []
        self.depth += 1
        try:
            yield self.nodes
        finally:
            self.nodes = outer
            self.depth -= 1
