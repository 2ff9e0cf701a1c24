"""A graph's inputs: what the file declares, and the fixed form in which they are traced."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx

from onnxflops._ir import dtypes
from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import Array, Shape
from onnxflops._onnx.program import Body


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    dtype: str
    value: Array | None = None  # the count may rely on it
    data: Array | None = None  # a real sample, for validation and measuring
    resized: bool = False  # the shape differs from one fixed in the file
    declared: tuple[int | None, ...] = ()  # the sizes that the file fixes, and None for those that it leaves open
    is_constant: bool = False  # its value follows from the sizes alone, as positions do

    @property
    def own_shape(self) -> Shape:
        """With the sizes that the file fixes."""
        sizes = zip(self.declared or self.shape, self.shape, strict=True)
        return tuple(given if fixed is None else fixed for fixed, given in sizes)

    @property
    def open_axes(self) -> list[int]:
        """Without the batch."""
        return [axis for axis, fixed in enumerate(self.declared) if fixed is None and (axis or len(self.shape) == 1)]

    def at(self, shape: Shape) -> Input:
        return self if shape == self.shape else replace(self, shape=shape, value=None, data=None)

    def with_open_sizes(self, change: Callable[[int], int]) -> Input:
        """A size of 1 stays: it may be a batch that does not come first."""
        axes = [axis for axis in self.open_axes if self.shape[axis] > 1]
        return self.at(tuple(change(size) if axis in axes else size for axis, size in enumerate(self.shape)))


def declared_inputs(main: Body) -> list[tuple[str, tuple[int | str | None, ...] | None, str | None]]:
    """Each input's name, shape and type."""
    return [(name, *_declared(name, main.declared[name])) for name in main.inputs]


def _declared(name: str, declared: onnx.TypeProto) -> tuple[tuple[int | str | None, ...] | None, str | None]:
    if declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if declared.WhichOneof("value") not in (None, "tensor_type"):
        raise ModelError(f"Input '{name}' is a sequence or a map. Export the model with tensors as its inputs.")
    tensor = declared.tensor_type
    # Some exporters write -1 or "?" for an unknown size.
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _symbol(dim.dim_param)
        for dim in tensor.shape.dim
    )
    dtype = dtypes.name_of(tensor.elem_type)
    return shape if tensor.HasField("shape") else None, dtype if dtypes.code_of(dtype) else None


def _symbol(text: str) -> str | None:
    return None if text in ("", "?", "None", "-1") else str(text)
