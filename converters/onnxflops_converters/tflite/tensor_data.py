"""Turn a constant's stored bytes into a dense array."""

from __future__ import annotations

from itertools import pairwise
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from onnxflops_converters.common.limits import MOST_WEIGHT_ELEMENTS
from onnxflops_converters.tflite.model import Array, LiteTensor
from onnxflops_ir.dtypes import bytes_of

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_WITHOUT_FIXED_WIDTH = ("string", "resource", "variant")
# What holds the types that our opset lacks. A complex number is a last axis of two floats.
_GRAPH_DTYPES: dict[str, Any] = {
    "int2": ml_dtypes.int4,
    "complex64": np.float32,
    "complex128": np.float64,
    "string": object,
    "resource": np.int64,
    "variant": np.int64,
}


class DamagedError(Exception):
    """The file contradicts itself. The message is the cause alone."""


def graph_dtype(dtype: str) -> np.dtype[Any]:
    """The type that a TFLite type has in the ONNX graph."""
    found: np.dtype[Any] = np.dtype(_GRAPH_DTYPES.get(dtype, dtype))
    return found


def check_length(tensor: LiteTensor) -> None:
    if tensor.stored is None or tensor.sparsity or tensor.dtype in _WITHOUT_FIXED_WIDTH:
        return
    if len(tensor.stored) < (needed := bytes_of(tensor.size, tensor.dtype)):
        raise DamagedError(f"tensor '{tensor.name}' needs {needed:,} bytes, but has {len(tensor.stored):,}")


def decode(tensor: LiteTensor) -> Array:
    """The tensor's values; zeros if it stores none."""
    shape = (*tensor.shape, 2) if tensor.is_complex else tensor.shape
    if tensor.size > MOST_WEIGHT_ELEMENTS and (tensor.stored is None or tensor.sparsity):
        raise DamagedError(f"tensor '{tensor.name}' claims {tensor.size:,} elements that it does not store")
    if tensor.stored is None or tensor.dtype in ("resource", "variant"):
        return np.zeros(shape, graph_dtype(tensor.dtype))
    flat = _elements(tensor.stored, tensor)
    if tensor.sparsity:
        return _densify(flat, tensor)
    _require(len(flat) >= prod(shape), tensor)
    return flat[: prod(shape)].reshape(shape)


def _require(fits: object, tensor: LiteTensor) -> None:
    if not fits:
        raise DamagedError(f"the data of tensor '{tensor.name}' does not fit its shape")


def _elements(stored: Array, tensor: LiteTensor) -> Array:
    dtype = tensor.dtype
    if dtype == "string":
        count = int.from_bytes(stored[:4].tobytes(), "little")
        _require(4 * (count + 2) <= len(stored), tensor)
        offsets = stored[4 : 4 * (count + 2)].view(np.int32)
        return np.array([bytes(stored[a:b]).decode(errors="replace") for a, b in pairwise(offsets)], object)
    if bits := _PACKED_BITS.get(dtype):
        # Move each field to the top of a byte, lowest first, and shift it back down with or without its sign.
        fields = stored[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        unpacked: Array = fields.view(np.uint8 if dtype.startswith("u") else np.int8) >> (8 - bits)
        return unpacked.ravel().astype(graph_dtype(dtype))
    width = graph_dtype(dtype).itemsize
    return stored[: len(stored) // width * width].view(graph_dtype(dtype))


def _densify(values: Array, tensor: LiteTensor) -> Array:
    """Each level of the traversal is dense or compressed by rows. Levels past the rank run inside a block."""
    shape, levels = tensor.shape, tensor.sparsity.dimMetadata or ()
    order, blocks = _integers(tensor.sparsity.traversalOrder).tolist(), _integers(tensor.sparsity.blockMap).tolist()
    _require(sorted(order) == list(range(len(levels))) and len(levels) == len(shape) + len(blocks), tensor)
    _require(shape and all(0 <= axis < len(shape) for axis in blocks), tensor)
    coordinates: list[Array] = []
    count = 1
    for level in levels:
        if level.format == schema.DimensionType.DENSE:
            _require(0 <= count * level.denseSize <= tensor.size, tensor)
            children, indices = np.full(count, level.denseSize), np.tile(np.arange(level.denseSize), count)
        else:
            _require(level.arraySegments and level.arrayIndices, tensor)
            children, indices = np.diff(_integers(level.arraySegments.values)), _integers(level.arrayIndices.values)
            _require(len(children) == count and children.sum() == len(indices) and (children >= 0).all(), tensor)
        coordinates = [*(np.repeat(outer, children) for outer in coordinates), indices]
        count = len(indices)
    position = [coordinates[order.index(axis)] for axis in range(len(shape))]
    for block, axis in enumerate(blocks):
        inner = order.index(len(shape) + block)
        position[axis] = position[axis] * levels[inner].denseSize + coordinates[inner]
    inside = all(((at >= 0) & (at < size)).all() for at, size in zip(position, shape, strict=True))
    _require(inside and count <= len(values), tensor)
    dense = np.zeros(shape, values.dtype)
    dense[tuple(position)] = values[:count]
    return dense


def _integers(vector: Any) -> Array:
    return np.asarray(() if vector is None else vector, np.int64)
