"""The ONNX graph under construction, and the values that flow through it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import onnx
import tensorflow as tf
from numpy.typing import NDArray
from onnx import helper

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tensorflow.graph.ops import TfOp, constant_op, placeholder
from onnxflops_ir.builder import Emitter, Namespace
from onnxflops_ir.complex_numbers import as_floats
from onnxflops_ir.program import Port, Step, tensor_type

Shape = tuple[int | None, ...] | None

# Constants up to these sizes may decide shapes, so their values are followed.
_MOST_KNOWN_INTEGERS = 1 << 16
_MOST_KNOWN_FLOATS = 64


@dataclass(frozen=True, eq=False)
class TfValue:
    """A tensor. In ONNX, a complex one has a last axis of two parts."""

    name: str
    tensor: Any  # its counterpart in a scratch graph, through which TensorFlow infers shapes
    constant: NDArray[Any] | None = None
    from_switch: bool = False  # it follows from an inference switch, and from no data
    bounds: tuple[float, float] | None = None  # low <= every element < high, or all equal low if the two are equal
    is_real_scalar: bool = False  # of a complex type, with no imaginary part; never a variable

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
    initial: TfValue
    current: TfValue
    is_overwritten: bool = False  # by a plain assignment, and not only added to


@dataclass(frozen=True, eq=False)
class TensorList:
    """A TensorArray or tensor list, held as one stacked tensor once the shape of its elements is known."""

    size: TfValue
    dtype: Any
    items: TfValue | None = None
    grows: bool = False
    element_shape: Shape = None
    is_ragged: bool = False  # its elements may differ in shape
    is_joined: bool = False  # `items` is their concatenation, since nothing else is read


Item = TfValue | Variable | TensorList
# A value, the name of an ONNX tensor, int64 numbers, or None for an input that is left out.
Operand = TfValue | str | Sequence[int] | NDArray[np.int64] | None
_Kind = TypeVar("_Kind", TfValue, Variable, TensorList)


def expect(kind: type[_Kind], item: Item) -> _Kind:
    """Leave the op opaque if an operand is of another kind, as a list is when an opaque op made it."""
    if not isinstance(item, kind):
        raise UnsupportedError
    return item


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


def value_info(value: TfValue, name: str | None = None) -> Port:
    shape = value.shape
    if shape is not None and value.dtype.is_complex:
        shape = (*shape, 2)
    return Port(name or value.name, tensor_type(onnx_type(value.dtype), shape))


class _Names(Namespace):
    def repeated(self, name: str, repeat: int) -> str:
        return f"{name}__{repeat + 1}"  # "_1" may be the name of a later op


class TfBuilder(Emitter[str]):
    """Nodes get their origin at the end, since layer names follow from the scopes of all the ops that are left."""

    def __init__(self) -> None:
        super().__init__(_Names())
        self.ops: dict[str, TfOp] = {}  # the one behind each node, by node name
        self.joined_lists: set[str] = set()  # by the op that makes them
        self.references: dict[str, Variable] = {}  # TF1's reference variables, by the name of their first value
        self.op = TfOp("", "Identity", [])  # the one being translated
        self._scratch = tf.Graph()

    def infer(self, op_type: str, inputs: Sequence[Any], attr: Mapping[str, Any]) -> Any:
        """The op in the scratch graph. Raises ValueError if its inputs do not fit it."""
        return self._scratch._create_op_internal(op_type, list(inputs), attrs=dict(attr), compute_device=False)

    def scratch_tensor(self, dtype: Any, shape: Shape) -> Any:
        """A placeholder in the scratch graph."""
        return self.infer("Placeholder", [], placeholder("", dtype, shape).attr).outputs[0]

    def value(self, name: str, dtype: Any, shape: Shape) -> TfValue:
        return TfValue(name, self.scratch_tensor(dtype, shape))

    def stored(self, array: NDArray[Any], name: str, dtype: Any = None) -> TfValue:
        """An initializer on whose numbers nothing may depend."""
        return self.value(self.names.store(name, as_floats(array)), dtype or tf.as_dtype(array.dtype), array.shape)

    def constant(self, content: Any, name: str = "", dtype: Any = None) -> TfValue:
        array = np.asarray(content)
        dtype = dtype or tf.as_dtype(array.dtype)
        if not is_small(dtype, array.shape):
            stored = self.stored(array, name or f"{self.op.name}/constant", dtype)
            return replace(stored, is_real_scalar=dtype.is_complex and array.size == 1 and not array.imag.any())
        return TfValue(
            self.literal(array, name=name), self.infer("Const", [], constant_op("", array).attr).outputs[0], array
        )

    def literal(self, content: Any, dtype: Any = None, name: str = "") -> str:
        """An operand for an ONNX node."""
        array = np.asarray(content, dtype.as_numpy_dtype if dtype else None)
        return self.names.store(name or f"{self.op.name}/constant", array)

    def zero(self, dtype: Any) -> str:
        return self.literal(b"" if dtype == tf.string else 0, dtype)

    def add(self, step: Step) -> Step:
        step.name = step.outputs[0]
        self.ops[step.name] = self.op
        return super().add(step)

    def name(self, operand: Operand) -> str:
        if isinstance(operand, TfValue):
            return operand.name
        return "" if operand is None else operand if isinstance(operand, str) else self.literal(operand, tf.int64)

    def several(self, count: int, op_type: str, *inputs: Operand, domain: str = "", **attributes: Any) -> list[str]:
        outputs = [self.names.unique(self.op.name) for _ in range(count)]
        self.add_step(op_type, [*map(self.name, inputs)], outputs, attributes, domain)
        return outputs

    def helper(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        return self.make_helper(self(op_type, *inputs, **attributes))

    def make_helper(self, name: str) -> str:
        self.ops[name] = replace(self.op, is_helper=True)
        return name

    def as_int64(self, value: TfValue) -> str:
        if value.constant is not None:
            return self.literal(value.constant, tf.int64)
        return self("Cast", value, to=onnx.TensorProto.INT64)
