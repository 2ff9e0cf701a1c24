"""Recognise a spelled-out function by what it computes, not by how it is spelled.

From a starting tensor, the pointwise ops and reductions that follow are run on a few sample numbers. Whatever
spelling gives a function's values is that function, and a subgraph that computes something else cannot match.
Only scalar constants are read. A larger one is a weight: it gets stand-in values, as a scale or as a shift.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from onnxflops._ir import dtypes
from onnxflops._ir.graph import ABSENT, Array, Node, Shape, Tensor
from onnxflops._ir.values import known_value
from onnxflops._ops.record import CASTS, CONVERTS, OPS, RESHAPES, data_inputs, has_trait, op_of
from onnxflops._passes.canonical.editor import Editor

_MOST_NODES = 64  # of one spelling, with every cast, reshape and quantization step
_MOST_STEPS_BACK = 12  # from a function's telltale op to its input


class Simulation:
    def __init__(self, editor: Editor, start: Tensor, samples: Array) -> None:
        self.samples = samples
        self.group_length = 1  # of the reductions
        self._editor = editor
        self._start = start
        # A vector for a tensor with a value for each element, a scalar for a statistic of the group.
        self._values: dict[Tensor, Array] = {start: samples}
        self._statistic_shape: Shape | None = None  # the start's shape with 1 for the reduced axes
        self._stand_ins = {"Mul": np.linspace(0.7, 1.9, samples.size), "Add": np.linspace(2.3, -0.4, samples.size)}
        self._weights: dict[Node, list[tuple[str, Tensor]]] = {}

    def results(self) -> Iterator[tuple[Tensor, Array]]:
        """Each tensor of the start's shape that follows from it, nearest first."""
        reached = [self._start]
        for tensor in islice(reached, _MOST_NODES):
            for node in self._editor.readers(tensor):
                result = node.outputs[0]
                if result in self._values or not all(t.constant or t in self._values for t in data_inputs(node)):
                    continue
                with np.errstate(all="ignore"):
                    value = self._run(node)
                if value is not None:
                    self._values[result] = np.asarray(value, np.float64)
                    reached.append(result)
                    if result.shape == self._start.shape and np.ndim(value):
                        yield result, self._values[result]

    def nodes_behind(self, result: Tensor) -> dict[Node, None]:
        """The nodes between the start and `result`, in the order in which they were run."""
        needed, nodes = {result}, []
        for tensor in reversed(self._values):
            if tensor in needed and tensor is not self._start and tensor.producer is not None:
                nodes.append(tensor.producer)
                needed.update(tensor.producer.inputs)
        return dict.fromkeys(reversed(nodes))

    def weights_in(self, nodes: Collection[Node]) -> dict[Tensor, str]:
        return {weight: role for node in nodes for role, weight in self._weights.get(node, ())}

    def scaled_and_shifted(self, value: Array, roles: Collection[str]) -> Array:
        scale = self._stand_ins["Mul"] if "Mul" in roles else 1
        return np.asarray(value * scale + (self._stand_ins["Add"] if "Add" in roles else 0))

    def _run(self, node: Node) -> Any:
        first = self._values.get(node.inputs[0])
        if has_trait(node, CASTS):
            rounds = has_trait(node, CONVERTS) and not dtypes.is_float(node.outputs[0].dtype)
            return None if rounds else first
        if has_trait(node, RESHAPES):
            same = node.outputs[0].shape == node.inputs[0].shape
            return first if first is not None and (same or first.ndim == 0) else None
        if node.op == "Expand" and first is not None and not first.ndim and self._is_aligned(node.inputs[0].shape):
            return np.full(self.samples.shape, first)
        record = op_of(node)
        if record.statistic:
            return self._reduce(node, first, record.statistic)
        if record.statistics:
            return self._normalize(node, first)
        if record.function is None or not dtypes.is_float(node.outputs[0].dtype):
            return None
        given = [tensor for tensor in node.inputs if tensor is not ABSENT]
        operands = {tensor: self._operand(node, tensor) for tensor in given}
        if any(operand is None for operand in operands.values()) or not self._broadcasts_by_group(node, operands):
            return None
        return record.function(node, *map(operands.get, node.inputs))

    def _operand(self, node: Node, tensor: Tensor) -> Array | None:
        if not tensor.constant:
            return self._values[tensor]
        if tensor.size == 1:
            value = known_value(tensor)
            return None if value is None else value.astype(np.float64).reshape(())
        role = "Add" if node.op == "Sub" and tensor is node.inputs[0] else node.op
        self._weights.setdefault(node, []).append((role, tensor))
        return self._stand_ins.get(role)

    def _broadcasts_by_group(self, node: Node, operands: Mapping[Tensor, Any]) -> bool:
        """A statistic must meet the elements of its own group, and no other group's statistic."""
        shapes = [t.shape for t, value in operands.items() if not t.constant and not value.ndim]
        if any(np.ndim(operand) for operand in operands.values()):
            return all(self._is_aligned(shape) for shape in shapes)
        return all(math.prod(shape) == node.outputs[0].size for shape in shapes)

    def _is_aligned(self, shape: Shape) -> bool:
        return (1,) * (len(self._start.shape) - len(shape)) + shape == self._statistic_shape

    def _reduce(self, node: Node, value: Array | None, statistic: Callable[[Array, int], Any]) -> Any:
        shape = node.inputs[0].shape
        if value is None or not value.ndim or shape != self._start.shape or not node.outputs[0].size:
            return None
        kept = node.outputs[0].shape
        if len(kept) != len(shape):
            axes = known_value(node.inputs[1]) if node.has_input(1) else node.attribute("axes", range(len(shape)))
            reduced = {axis % len(shape) for axis in np.reshape(axes if axes is not None else [], -1)}
            kept = tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
        if self._statistic_shape not in (None, kept) or math.prod(kept) != node.outputs[0].size:
            return None
        self._statistic_shape, self.group_length = kept, node.inputs[0].size // node.outputs[0].size
        return statistic(value, self.group_length)

    def _normalize(self, node: Node, value: Array | None) -> Any:
        """Keras 2 spells a layer norm as a batch norm whose channels are the groups, with computed statistics."""
        mean, variance = (self._values.get(tensor) for tensor in node.inputs[3:5])
        shape = node.inputs[0].shape
        if value is None or mean is None or variance is None or mean.ndim or variance.ndim:
            return None
        if not self._is_aligned((*shape[1:2], *[1] * (len(shape) - 2))):
            return None
        return (value - mean) / np.sqrt(variance)


def fuse_function(
    editor: Editor,
    op: str,
    telltales: Collection[str],
    samples: Array,
    expected: Callable[[Simulation, Collection[str]], Iterable[Array]],
    *,
    tolerance: float,
) -> None:
    """Fuse every subgraph that holds one of the `telltales` ops and maps the samples to an `expected` result.

    `expected` is told the roles of the subgraph's weights: at most one "Mul" and one "Add".
    """
    tried: set[Tensor] = set()
    for telltale in [node for node in editor.working_nodes() if node.op in telltales]:
        for start in _upstream(editor, telltale):
            if editor.producer(telltale.outputs[0]) is not telltale:
                break
            if start in tried:
                continue
            tried.add(start)
            simulation = Simulation(editor, start, samples)
            for result, value in simulation.results():
                nodes = simulation.nodes_behind(result)
                weights = simulation.weights_in(nodes)
                if len(nodes) < 2 or len(weights) > len(set(weights.values())):
                    continue
                results = expected(simulation, list(weights.values()))
                if any((np.abs(value - each) <= tolerance * (0.3 + np.abs(each))).all() for each in results):
                    editor.fuse(nodes, op, [start, *_scale_and_shift(weights)], result)
                    break


def _scale_and_shift(weights: Mapping[Tensor, str]) -> list[Tensor]:
    by_role = {role: tensor for tensor, role in weights.items()}
    return [by_role.get(role, ABSENT) for role in ("Mul", "Add")] if weights else []


def _upstream(editor: Editor, node: Node) -> Iterator[Tensor]:
    for _ in range(_MOST_STEPS_BACK):
        tensor = next(tensor for tensor in node.inputs if not tensor.constant)
        yield tensor
        earlier = editor.producer(tensor)
        if (
            earlier is None
            or not (op_of(earlier).function or has_trait(earlier, CASTS))
            or earlier.outputs[0].shape != tensor.shape
        ):
            return
        node = earlier


def fuse_activation(editor: Editor, op: str, telltales: Collection[str], function: Callable[[Array], Array]) -> None:
    samples = np.concatenate([np.linspace(-5, 5, 41), [-12.0, 7.0, 12.0]])
    # Wide enough for constants that were rounded to float16.
    result = function(samples)
    fuse_function(editor, op, telltales, samples, lambda _, roles: [] if roles else [result], tolerance=1.5e-3)


def fuse_norm(editor: Editor, op: str, function: Callable[[Array, int], Array], *, affine: bool = True) -> None:
    """`function` takes samples and their group's length. With `affine`, its result may be scaled and shifted."""
    samples = 1e4 * np.array([0.3, -1.1, 2.9, 0.8, 1.7, -0.2, 4.1])  # large, so that no epsilon matters

    def expected(run: Simulation, roles: Collection[str]) -> list[Array]:
        return [run.scaled_and_shifted(function(samples, run.group_length), roles)] if affine or not roles else []

    reductions = [record.name for record in OPS.values() if record.statistic]
    fuse_function(editor, op, reductions, samples, expected, tolerance=1e-6)
