"""Seeded inputs that a model can really take: valid indices where an input is used as one."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from math import prod

import numpy as np

from onnxflops._trace.dataflow import readers_of
from onnxflops_ir import dtypes
from onnxflops_ir.graph import Array, Graph, Node, Tensor, UncountableError
from onnxflops_ir.network import Input
from onnxflops_ir.record import KEEPS_INDICES, REARRANGES, SHIFTS, has_trait

_MOST_SETTING_ELEMENTS = 4


def draw(item: Input, variant: int, bound: int | None, others: Sequence[Input]) -> Array:
    """The user's value or data if there is any. Variants differ in distribution, so that pooled outputs differ too."""
    if item.value is not None:
        return item.value
    if item.data is not None and variant == 0:
        return item.data
    if item.dtype == "string":
        return np.full(item.shape, "", object)
    dtype = dtypes.to_numpy(item.dtype)
    random = np.random.default_rng([zlib.crc32(item.name.encode()), variant])
    is_mask = "mask" in item.name.lower() and not dtypes.is_float(item.dtype)
    is_quantized = dtype.kind in "iu" and dtype.itemsize <= 2 and not is_mask
    if item.data is not None:  # the same values in another order are as valid as any that we could draw
        may_move = bound or is_quantized or dtypes.is_float(item.dtype)
        return np.roll(item.data, item.data.size // 3 + 1) if may_move else item.data
    if is_mask:
        return np.ones(item.shape, dtype)
    if bound is not None:
        return np.asarray(random.integers(0, max(1, min(bound, _highest(dtype) + 1)), item.shape)).astype(dtype)
    if dtypes.is_float(item.dtype):
        uniform = np.asarray(random.random(item.shape, np.float32))
        return np.asarray(uniform if variant == 0 or uniform.size == 1 else 4 * uniform**3 - 2).astype(dtype)
    if is_quantized:
        low, high = int(np.iinfo(dtype.name).min), _highest(dtype)
        spread = np.asarray(random.random(item.shape)) ** (1 + 2 * variant)
        return np.asarray(low + spread * (high - low)).astype(dtype)
    lengths = [other.shape[1] for other in others if len(other.shape) > 1]
    if "len" in item.name.lower() and lengths and prod(item.shape[1:]) == 1:
        return np.full(item.shape, min(lengths), dtype)
    return np.asarray(random.integers(0, 2, item.shape)).astype(dtype)


def draw_all(inputs: Sequence[Input], graph: Graph, variant: int) -> dict[str, Array]:
    bounds = index_bounds(graph.inputs, graph.nodes)
    return {item.name: draw(item, variant, bounds.get(item.name), inputs) for item in inputs}


def made_up_values(inputs: Sequence[Input], tensors: Iterable[Tensor]) -> list[str]:
    """A drawn sample may stand for a picture, but not for a setting such as a sample rate."""
    given = {item.name for item in inputs if item.data is not None}
    drawn = [(t.name, t.value.array) for t in tensors if not t.value.static and t.value.array is not None]
    return [
        f"The count may depend on input '{name}', for which the value {_value_text(value)} was made up. "
        f"Give the real one with --input-value {name}=VALUE."
        for name, value in drawn
        if 0 < value.size <= _MOST_SETTING_ELEMENTS and name not in given
    ]


def _value_text(value: Array) -> str:
    return ",".join(f"{item:.3g}" if isinstance(item, float) else repr(item).lower() for item in value.ravel().tolist())


def index_bounds(inputs: Sequence[Tensor], nodes: Sequence[Node]) -> dict[str, int | None]:
    """For each input that is used as an index, the size of the smallest table that it indexes."""
    readers = readers_of(nodes)
    return {tensor.name: _index_bound(tensor, readers) for tensor in inputs}


def _highest(dtype: np.dtype[np.generic]) -> int:
    return int(np.iinfo(dtype.name).max) if dtype.kind in "iu" else 1 if dtype.kind == "b" else 2048


def _index_bound(source: Tensor, readers: Mapping[Tensor, list[Node]]) -> int | None:
    bounds = []
    pending, seen = [source], {source}
    while pending:
        tensor = pending.pop()
        for node in readers[tensor]:
            if (bound := _table_size(node, tensor)) is not None:
                bounds.append(bound)
            elif has_trait(node, REARRANGES | KEEPS_INDICES) or (
                has_trait(node, SHIFTS) and not dtypes.is_float(tensor.dtype)
            ):
                fresh = [output for output in node.outputs if output not in seen]
                seen.update(fresh)
                pending += fresh
    return min(bounds, default=None)


def _table_size(node: Node, indices: Tensor) -> int | None:
    try:
        table_size = node.record.table_size
        return table_size(node, indices) if table_size else None
    except UncountableError:
        return 1
