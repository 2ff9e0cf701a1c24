"""Where a tensor on the way to a softmax is very negative, whatever the data.

Where sparse attention's indexer picks each query's keys from the data, the first keys stand in for the picked ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from onnxflops._onnx.execute import execute
from onnxflops._trace.dataflow import downstream
from onnxflops_ir import dtypes
from onnxflops_ir.graph import Array, Graph, Node, Shape, Tensor, UncountableError, data_inputs
from onnxflops_ir.record import CONVERTS, JOINS, POINTWISE, REARRANGES, RESHAPES, has_trait
from onnxflops_ir.values import required_value

_VERY_NEGATIVE = -9000  # early models add -10,000, which bfloat16 rounds up
MOST_AT_ONCE = 2**20  # elements of a mask; a larger one is looked at row by row
_NOTHING = np.zeros((1, 1), bool)
_BLOCKS_NOTE = (
    "Sparse attention picks blocks of {} keys, so the work without masked scores is a lower bound: it is short by "
    "less than one block for each query."
)
Row = int | None  # one query's, or all


class Indexer(NamedTuple):
    """The part of sparse attention that scores the keys, and picks the best for each query."""

    path: Sequence[Node]  # from the product of queries and keys to the TopK's operand
    scores: Tensor  # as they are masked
    ranked: Tensor  # the TopK's operand, which is `scores` or their blocks' maxima
    block: int  # the keys that one pick stands for


class MaskValues:
    def __init__(self, written: Graph, note: Callable[[str], None]) -> None:
        self._note = note
        # What follows from float data is no mask, and would take a run of the model to know.
        self._from_data = downstream(written, _reads_numbers) | set(filter(_is_float, written.inputs))
        self._values: dict[tuple[Tensor, Row], Array] = {}
        self.indexer_shapes: set[Shape] = set()  # of the scores by which keys are picked
        self._picks: dict[Tensor, Indexer] = {}  # by the mask into which its picks are scattered
        self._stand_ins: set[Tensor] = set()  # those masks, and what follows from them and from known values

    def forget(self) -> None:
        self._values.clear()

    def follow_picks(self, node: Node, indexer: Indexer) -> None:
        """Make the mask that an indexer's picks are scattered into, and what follows from it, count as known."""
        inputs, ranked = data_inputs(node), indexer.ranked
        unknown = [x for x in inputs if not self._is_known(x)]
        if node.op == "ScatterElements" and unknown == inputs[1:2] and inputs[1].shape[-2:-1] == ranked.shape[-2:-1]:
            self._picks[node.outputs[0]] = indexer
            self.indexer_shapes.update(x.outputs[0].shape for x in indexer.path)
            if indexer.block > 1:
                self._note(_BLOCKS_NOTE.format(indexer.block))
        elif unknown or self._stand_ins.isdisjoint(inputs):
            return
        self._stand_ins.update(node.outputs)
        self._from_data.difference_update(node.outputs)

    def hidden(self, tensor: Tensor, row: Row) -> Array:
        """Where the tensor is very negative whatever the data, in a shape that broadcasts to its own."""
        node = tensor.producer
        if self._is_known(tensor):
            return _very_negative(self.value(tensor, row))
        if node is None or node.record.contracts:
            return _NOTHING
        if node.op == "Where":
            condition, *branches = node.inputs
            chosen, other = (self.hidden(branch, row) for branch in branches)
            if not (chosen.any() or other.any()):
                return _NOTHING
            return (
                chosen & other if condition in self._from_data else np.where(self.value(condition, row), chosen, other)
            )
        if node.op in ("Add", "Sum", "Min"):
            return np.asarray(np.logical_or.reduce(np.broadcast_arrays(*(self.hidden(x, row) for x in node.inputs))))
        if node.op == "Sub":
            scores, less = self.hidden(node.inputs[0], row), node.inputs[1]
            return scores | _very_negative(-self.value(less, row)) if self._is_known(less) else scores
        if node.op in ("Mul", "Div", "Max") and len(node.inputs) == 2:  # by a scale, or against the lowest number
            others = [x for x in node.inputs if x.size > 1 or not x.constant]
            return self.hidden(others[0], row) if len(others) == 1 else _NOTHING
        if has_trait(node, REARRANGES) and not has_trait(node, JOINS):
            return self._rearranged(node, row)
        return _NOTHING

    def _is_known(self, tensor: Tensor) -> bool:
        return tensor in self._stand_ins or (tensor not in self._from_data and tensor.value.measurable)

    def _rearranged(self, node: Node, row: Row) -> Array:
        source, result = node.inputs[0], node.outputs[0]
        if has_trait(node, CONVERTS) or node.op == "Expand":
            return self.hidden(source, row)
        if has_trait(node, RESHAPES) and source.shape[-2:] == result.shape[-2:]:
            found = self.hidden(source, row)
            if found.size == prod(last := found.shape[-2:]):
                return found.reshape(last)
            return np.broadcast_to(found, (*source.shape[:-2], *last)).reshape(*result.shape[:-2], *last)
        if not (found := self.hidden(source, None if source.size <= MOST_AT_ONCE else 0)).any():
            return _NOTHING
        if source.size > MOST_AT_ONCE:
            raise UncountableError("the mask is too large to rearrange")
        marks = np.broadcast_to(found, source.shape).astype(dtypes.to_numpy(source.dtype))
        moved = execute(node, [marks, *map(required_value, node.inputs[1:])])[0]
        return _row_of(moved.astype(bool), row)

    def value(self, tensor: Tensor, row: Row) -> Array:
        if (tensor, row) not in self._values:
            if not tensor.constant and tensor not in self._stand_ins:
                self._note("A mask follows from an input, which is taken as given, or else without padding.")
            self._values[tensor, row] = self._computed(tensor, row)
        return self._values[tensor, row]

    def _computed(self, tensor: Tensor, row: Row) -> Array:
        """In a shape that broadcasts to the tensor's own, so that a large mask is never made whole."""
        node = tensor.producer
        if node is not None and tensor in self._stand_ins:
            return self._stand_in(node, tensor, row)
        if node is None or len(tensor.shape) < 2 or tensor.size <= MOST_AT_ONCE:
            return _row_of(required_value(tensor), row)
        source = node.inputs[0]
        if node.op == "Expand" or (has_trait(node, RESHAPES) and _only_adds_axes(source, tensor)):
            return self.value(source, row)
        if node.op == "ConstantOfShape":
            return execute(node, [np.ones(2, np.int64)])[0]
        if node.op == "Trilu":
            diagonal = int(required_value(node.inputs[1]).item()) if node.has_input(1) else 0
            distance = np.arange(tensor.shape[-1]) - positions(tensor.shape[-2], row)
            kept = distance >= diagonal if node.attribute("upper", 1) else distance <= diagonal
            values = self.value(source, row)
            return np.where(kept, values, np.zeros((), values.dtype))
        if has_trait(node, POINTWISE | CONVERTS) or node.op == "Where":
            return execute(node, [self.value(x, row) for x in node.inputs])[0]
        if node.op == "Slice" and source.shape == tensor.shape:
            return self.value(source, row)
        return _row_of(required_value(tensor), row)

    def _stand_in(self, node: Node, tensor: Tensor, row: Row) -> Array:
        """Only its last two axes, on which it does not matter which keys are picked."""
        source, keys = node.inputs[0], tensor.shape[-1]
        if (indexer := self._picks.get(tensor)) is not None:
            scores, budget = indexer.scores, node.inputs[1].shape[-1]
            hidden = np.broadcast_to(found := _matrix(self.hidden(scores, row)), (len(found), scores.shape[-1]))
            if keys > (indexer.ranked.shape[-1] + 1) * indexer.block:
                raise UncountableError("the keys that a pick stands for are unknown")
            visible = (~hidden).sum(-1) * (indexer.block if scores.shape == indexer.ranked.shape else 1)
            # Of the block that a query lies in, it may see no key but its own.
            picked = np.where(visible <= budget, visible, budget - indexer.block + 1)
            blank, mark = (self.value(x, row).flat[0] for x in (source, node.inputs[2]))
            return np.asarray(np.where(np.arange(keys) < picked[:, None], mark, blank))
        if has_trait(node, POINTWISE | CONVERTS) or node.op == "Where":
            return execute(node, [self.value(x, row) for x in node.inputs])[0]
        if node.op == "Concat" and keys == sum(x.shape[-1] for x in node.inputs):
            rows = 1 if row is not None else tensor.shape[-2]
            return np.hstack([np.broadcast_to(_matrix(self.value(x, row)), (rows, x.shape[-1])) for x in node.inputs])
        if node.op in ("Slice", "Expand") or (has_trait(node, RESHAPES) and source.shape[-1] == keys):
            return self.value(source, row)[..., :keys]
        raise UncountableError("the picked keys cannot be followed")


def _matrix(values: Array) -> Array:
    """That of the first sample and head."""
    return np.asarray(np.atleast_2d(values)[(0,) * (values.ndim - 2)])


def _reads_numbers(node: Node) -> bool:
    """Whether it is a layer, or reads a float input."""
    if node.is_constant:
        return False
    return node.record.contracts or any(not t.constant and not t.producer and _is_float(t) for t in data_inputs(node))


def _is_float(tensor: Tensor) -> bool:
    return dtypes.is_float(tensor.dtype)


def _only_adds_axes(source: Tensor, result: Tensor) -> bool:
    return source.shape[-2:] == result.shape[-2:] and result.size == result.shape[-2] * result.shape[-1]


def positions(queries: int, row: Row) -> Array:
    return np.arange(queries)[:, None] if row is None else np.array([[row]])


def _row_of(array: Array, row: Row) -> Array:
    array = np.atleast_2d(array)
    return array if row is None or array.shape[-2] == 1 else array[..., row : row + 1, :]


def _very_negative(values: Array) -> Array:
    """A bias that falls with the distance passes through all sizes. Beside it, only the lowest numbers are a mask."""
    wide = values.astype(np.float32)
    is_bias = bool(((wide < -100) & (wide > _VERY_NEGATIVE)).any())
    return np.asarray(wide <= ((-6e4 if values.dtype == np.float16 else -1e8) if is_bias else _VERY_NEGATIVE))
