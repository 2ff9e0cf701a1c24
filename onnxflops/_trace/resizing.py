"""A graph at a new input size may still run, and yet hold the old size in a constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, takewhile
from math import prod
from operator import mul

from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import Graph, Node, Shape, Tensor
from onnxflops._ir.values import known_value
from onnxflops._onnx.validity import misfit
from onnxflops._ops.record import data_inputs, op_of
from onnxflops._trace.dataflow import downstream, made_from
from onnxflops._trace.inputs import Input


def check_against_old_size(
    graph: Graph, inputs: Sequence[Input], old_shapes: Mapping[str, Shape], trace: Callable[[Sequence[Input]], Graph]
) -> None:
    """Go from the file's own size to the new one in two steps, first all but the batch and then the batch."""
    own_size = [_at(item, old_shapes[item.name]) for item in inputs]
    own_batch = [_at(item, old_shapes[item.name][:1] + item.shape[1:]) for item in inputs]
    try:
        between = graph if _shapes(own_batch) == _shapes(inputs) else trace(own_batch)
        old = between if _shapes(own_size) == _shapes(own_batch) else trace(own_size)
    except ModelError:
        return  # nothing to compare with
    after_products = downstream(between, _is_product)
    for before, node in _pairs(old, between):
        if why := _holds_old_extent(before, node, node.inputs[0] in after_products):
            raise misfit(node, why)
    factors = {
        Fraction(new.shape[0], was.shape[0]) for new, was in zip(inputs, own_batch, strict=True) if any(was.shape[:1])
    }
    if len(factors := factors - {1}) == 1:
        _check_batch(between, graph, factors.pop())


def _shapes(inputs: Sequence[Input]) -> list[Shape]:
    return [item.shape for item in inputs]


def _at(item: Input, shape: Shape) -> Input:
    return item if shape == item.shape else replace(item, shape=shape, value=None, data=None)


def _pairs(old: Graph, new: Graph) -> Iterator[tuple[Node, Node]]:
    """The nodes that work on data and whose first input changed its shape."""
    earlier = {(node.name, node.op): node for node in reversed(old.nodes)}
    for node in new.nodes:
        before = earlier.get((node.name, node.op))
        if before is None or not (node.inputs and node.outputs) or node.outputs[0].constant:
            continue
        shapes = [tensor.dims for item in (before, node) for tensor in (item.inputs[0], item.outputs[0])]
        if None not in shapes and shapes[0] != shapes[2] and len(before.inputs[0].shape) == len(node.inputs[0].shape):
            yield before, node


def _is_product(node: Node) -> bool:
    return op_of(node).contracts


def _stored_target(node: Node) -> list[int] | None:
    """The shape that a Reshape or a Resize takes from the file, as opposed to one that it computes."""
    index = {"Reshape": 1, "Resize": 3}.get(node.op)
    if index is None or not node.has_input(index) or made_from(node.inputs[index]).stored is None:
        return None
    value = known_value(node.inputs[index])
    return None if value is None else list(value.reshape(-1).tolist())


def _holds_old_extent(before: Node, node: Node, after_a_product: bool) -> str:
    old, new = before.inputs[0].shape, node.inputs[0].shape
    if node.op in ("AveragePool", "MaxPool") and tuple(node.attribute("kernel_shape")) == old[2:] != new[2:]:
        return "the window is fixed to the whole of the old input" if prod(before.outputs[0].shape[2:]) == 1 else ""
    if node.op == "Resize":  # one that comes before any layer is preprocessing, and meant to be fixed
        result = node.outputs[0].shape
        fixed = after_a_product and result == before.outputs[0].shape
        return f"the graph resizes to the fixed {list(result)}" if fixed else ""
    if (target := _stored_target(node)) is None or -1 not in target:
        return ""
    # The stored sizes on each side of the -1 must come from axes that did not change.
    axes = [axis for axis in range(len(new)) if target[axis : axis + 1] != [0]]
    ahead, behind = (
        prod(new[axis] for axis in takewhile(lambda axis: old[axis] == new[axis], order))
        for order in (axes, axes[::-1])
    )
    open_axis = target.index(-1)
    first, last = (prod(filter(None, part)) for part in (target[:open_axis], target[open_axis + 1 :]))
    return f"the graph reshapes to the fixed {target}" if ahead % first or (open_axis == 0 and behind % last) else ""


def _check_batch(old: Graph, new: Graph, factor: Fraction) -> None:
    """With the batch, every tensor that changes at all grows in proportion, unless a stored shape stops it."""
    for before, node in _pairs(old, new):
        grew_with_batch = node.inputs[0].size == factor * before.inputs[0].size
        if grew_with_batch and node.outputs[0].size != factor * before.outputs[0].size:
            culprit = _nearest_fixed_batch(node) if _is_product(node) or node.op == "Resize" else None
            if culprit is not None:
                raise misfit(culprit, f"the batch is fixed in the stored shape {_stored_target(culprit)}")


def _nearest_fixed_batch(node: Node) -> Node | None:
    pending: list[Tensor] = [node.outputs[0]]
    seen = set()
    for tensor in pending:
        if (source := tensor.producer) is None or tensor.constant or source in seen:
            continue
        seen.add(source)
        if (target := _stored_target(source)) and target[0] > 0:
            return source
        pending += data_inputs(source)
    return None


def check_flattening(graph: Graph) -> None:
    """Where the old size is not at hand: a stored `[-1, ...]` must not turn a larger input into a larger batch."""
    batches = {tensor.shape[0] for tensor in graph.inputs if tensor.shape}
    for node in graph.nodes:
        if node.op != "Reshape" or node.inputs[0].constant or (source := node.inputs[0].dims) is None:
            continue
        target = _stored_target(node)
        if not target or target[0] != -1 or node.outputs[0].shape[0] in batches:
            continue
        flattens = len(target) == 2 < len(source) and target[1] > source[-1]
        unflattens = len(source) == 2 < len(target) and target[-1] == source[-1]
        if unflattens or (flattens and target[1] not in accumulate(reversed(source), mul)):
            raise misfit(node, f"the graph reshapes to the fixed {target}")


def grown_batch_notes(graph: Graph) -> list[str]:
    """A file may leave its image size open and still flatten to one size. No old size is there to refuse it by."""
    batches = {tensor.shape[0] for tensor in graph.inputs if tensor.shape}
    grown = {tensor.dims[0] for tensor in graph.results() if tensor.dims} - batches
    notes = []
    for node in graph.nodes if grown else ():
        if node.op != "Reshape" or node.inputs[0].constant:
            continue
        source, result = node.inputs[0].dims, node.outputs[0].dims
        if not source or not result or source[0] not in batches or result[0] not in grown:
            continue
        if (target := _stored_target(node)) and target[0] == -1 and prod(result[1:]) > source[-1]:
            notes.append(
                f"Node '{node.name}' reshapes {list(source)} to the fixed {target}, which turns a batch of {source[0]} "
                f"into {result[0]}. The count is of that run; the model may have been made for another input size."
            )
    return notes[:1]
