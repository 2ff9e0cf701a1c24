"""Recognise a decomposed function by what it computes, not by how it is written.

From a starting tensor, the pointwise ops and reductions that follow are run on a few sample numbers. Only scalar
constants are read. A larger one is a weight: it gets stand-in values, as a scale or as a shift.

Samples say nothing of a kink that lies beyond them, so a match may also hold no more comparisons than the function
has. What is left is smooth between known kinks, and cannot leave the function without the samples showing it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from onnxflops._ops.pricing import price_of
from onnxflops._passes.canonical.editor import Editor
from onnxflops_ir import dtypes
from onnxflops_ir.graph import ABSENT, Array, Node, Shape, Tensor, data_inputs
from onnxflops_ir.record import CASTS, CONVERTS, RESHAPES, has_trait
from onnxflops_ir.values import known_value

_MOST_NODES = 64  # of one decomposition, with every cast, reshape and quantization step


@dataclass(eq=False, slots=True)
class Term:
    """An expression in the samples. Equal expressions are one object, so identical layers are run and judged once."""

    # A vector for a tensor with a value for each element, a scalar for a statistic of the group.
    value: Array
    roles: frozenset[str] = frozenset()  # of the weights in it: "Mul" and "Add"


@dataclass(eq=False, repr=False)
class Terms:
    """The samples, and all that has been computed from them."""

    samples: Array
    _known: dict[Hashable, Term] = field(default_factory=dict)

    def start(self) -> Term:
        return self.term("start", lambda: self.samples)

    def weight(self, role: str) -> Term:
        ends = (0.7, 1.9) if role == "Mul" else (2.3, -0.4)
        if role not in self._known:
            self._known[role] = Term(np.linspace(*ends, self.samples.size), frozenset([role]))
        return self._known[role]

    def term(self, operation: Hashable, compute: Callable[..., Any], *operands: Term | None) -> Term:
        """`operation` must tell apart all that `compute` can do to the operands' values."""
        key = (operation, operands)
        if key not in self._known:
            with np.errstate(all="ignore"):
                value = np.asarray(compute(*(operand and operand.value for operand in operands)), np.float64)
            self._known[key] = Term(value, frozenset().union(*(operand.roles for operand in operands if operand)))
        return self._known[key]


class Match(NamedTuple):
    nodes: dict[Node, None]  # in the order in which they run
    inputs: list[Tensor]  # the start, and then the scale and the shift if there is either
    result: Tensor


class SampleRun:
    def __init__(self, editor: Editor, start: Tensor, terms: Terms) -> None:
        self.group_length = 1  # of the reductions
        self._editor = editor
        self._start = start
        self._terms = terms
        self._values = {start: terms.start()}
        self._orders: dict[Tensor, Shape] = {}  # of the start's axes, in the tensors that have them in another
        self._statistic_shape: Shape | None = None  # the start's shape with 1 for the reduced axes
        self._weights: dict[Node, list[tuple[str, Tensor]]] = {}

    def results(self) -> Iterator[tuple[Tensor, Term]]:
        """Each tensor of the start's shape that follows from it, nearest first."""
        reached = [self._start]
        for tensor in islice(reached, _MOST_NODES):
            for node in self._editor.readers(tensor):
                result = node.outputs[0]
                if result in self._values or not all(t.constant or t in self._values for t in data_inputs(node)):
                    continue
                if (term := self._run(node)) is not None:
                    self._values[result] = term
                    reached.append(result)
                    if result.shape == self._start.shape and term.value.ndim and result not in self._orders:
                        yield result, term

    def match(self, result: Tensor, comparisons: Collection[int]) -> Match | None:
        """The way to `result`, if it has several nodes, one weight for a role, and `comparisons` per element."""
        needed, nodes = {result}, []
        for tensor in reversed(self._values):
            if tensor in needed and tensor is not self._start and tensor.producer is not None:
                nodes.append(tensor.producer)
                needed.update(tensor.producer.inputs)
        weights = {weight: role for node in nodes for role, weight in self._weights.get(node, ())}
        by_role = {role: weight for weight, role in weights.items()}
        if len(nodes) < 2 or len(weights) > len(by_role):
            return None
        on_elements = [node for node in nodes if node.record.function and self._values[node.outputs[0]].value.ndim]
        if sum(price_of(node).comparisons // (node.outputs[0].size or 1) for node in on_elements) not in comparisons:
            return None
        scale_and_shift = [by_role.get(role, ABSENT) for role in ("Mul", "Add")] if weights else []
        return Match(dict.fromkeys(reversed(nodes)), [self._start, *scale_and_shift], result)

    def _run(self, node: Node) -> Term | None:
        first = self._values.get(node.inputs[0])
        if node.op == "Transpose":
            return self._transpose(node, first)
        if self._orders and not self._keeps_order(node):
            return None
        if has_trait(node, CASTS):
            rounds = has_trait(node, CONVERTS) and not dtypes.is_float(node.outputs[0].dtype)
            return None if rounds else first
        if has_trait(node, RESHAPES):
            same = node.outputs[0].shape == node.inputs[0].shape
            return first if first and (same or first.value.ndim == 0) else None
        if node.op == "Expand" and first and not first.value.ndim and self._is_aligned(node.inputs[0].shape):
            return self._terms.term("Expand", lambda value: np.full(self._terms.samples.shape, value), first)
        record = node.record
        if record.statistic:
            return self._reduce(node, first, record.statistic)
        if record.statistics:
            return self._normalize(node, first)
        if (function := record.function) is None or not dtypes.is_float(node.outputs[0].dtype):
            return None
        operands = {}
        for tensor in node.inputs:
            if tensor is not ABSENT:
                if (operand := self._operand(node, tensor)) is None:
                    return None
                operands[tensor] = operand
        if not self._broadcasts_by_group(node, operands):
            return None
        operation = (node.domain, node.op, node.attributes.key)
        return self._terms.term(operation, lambda *values: function(node, *values), *map(operands.get, node.inputs))

    def _transpose(self, node: Node, term: Term | None) -> Term | None:
        """tf2onnx leaves pairs of them inside a function."""
        shape, axes = node.inputs[0].shape, tuple(range(len(self._start.shape)))
        if term is None or len(shape) != len(axes):
            return None
        permutation = node.attribute("perm") or axes[::-1]
        if not term.value.ndim:  # a statistic must keep its groups in order, as in a reshape
            moved = [axis for axis in permutation if shape[axis] > 1]
            return term if moved == sorted(moved) else None
        before = self._orders.get(node.inputs[0], axes)
        if (order := tuple(before[axis] for axis in permutation)) != axes:
            self._orders[node.outputs[0]] = order
        return term

    def _keeps_order(self, node: Node) -> bool:
        """Transposed elements may only meet constants, or elements in the same order."""
        order, *others = {self._orders.get(tensor) for tensor in data_inputs(node) if not tensor.constant} or {None}
        if order is not None:
            self._orders[node.outputs[0]] = order
        return not others and (order is None or bool(node.record.function) or has_trait(node, CASTS))

    def _operand(self, node: Node, tensor: Tensor) -> Term | None:
        if not tensor.constant:
            return self._values[tensor]
        if tensor.size == 1:
            if (value := known_value(tensor)) is None:
                return None
            number = float(value.item())
            return self._terms.term(number, lambda: number)
        role = "Add" if node.op == "Sub" and tensor is node.inputs[0] else node.op
        self._weights.setdefault(node, []).append((role, tensor))
        return self._terms.weight(role) if role in ("Mul", "Add") else None

    def _broadcasts_by_group(self, node: Node, operands: Mapping[Tensor, Term]) -> bool:
        """A statistic must meet the elements of its own group, and no other group's statistic."""
        shapes = [t.shape for t, term in operands.items() if not t.constant and not term.value.ndim]
        if any(term.value.ndim for term in operands.values()):
            return all(self._is_aligned(shape) for shape in shapes)
        return all(math.prod(shape) == node.outputs[0].size for shape in shapes)

    def _is_aligned(self, shape: Shape) -> bool:
        return (1,) * (len(self._start.shape) - len(shape)) + shape == self._statistic_shape

    def _reduce(self, node: Node, term: Term | None, statistic: Callable[[Array, int], Any]) -> Term | None:
        shape = node.inputs[0].shape
        if term is None or not term.value.ndim or shape != self._start.shape or not node.outputs[0].size:
            return None
        kept = node.outputs[0].shape
        if len(kept) != len(shape):
            axes = known_value(node.inputs[1]) if node.has_input(1) else node.attribute("axes", range(len(shape)))
            reduced = {axis % len(shape) for axis in np.reshape(axes if axes is not None else [], -1)}
            kept = tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
        if self._statistic_shape not in (None, kept) or math.prod(kept) != node.outputs[0].size:
            return None
        self._statistic_shape, self.group_length = kept, node.inputs[0].size // node.outputs[0].size
        return self._terms.term((node.op, self.group_length), lambda value: statistic(value, self.group_length), term)

    def _normalize(self, node: Node, term: Term | None) -> Term | None:
        """Keras 2 writes a layer norm as a batch norm whose channels are the groups, with computed statistics."""
        mean, variance = (self._values.get(tensor) for tensor in node.inputs[3:5])
        shape = node.inputs[0].shape
        if term is None or mean is None or variance is None or mean.value.ndim or variance.value.ndim:
            return None
        if not self._is_aligned((*shape[1:2], *[1] * (len(shape) - 2))):
            return None
        return self._terms.term(node.op, lambda x, m, v: (x - m) / np.sqrt(v), term, mean, variance)


def agree(value: Array, expected: Array, tolerance: float) -> Array:
    """For each sample."""
    return np.asarray(np.abs(value - expected) <= tolerance * (0.3 + np.abs(expected)))
