"""A graph may run at an input size that it was not made for, and yet hold the old size in a constant.

Converters fold sizes into constants, so a constant alone proves nothing. What stays the same at two sizes is stored.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import accumulate, takewhile
from math import prod
from operator import mul

from onnxflops._onnx.validity import misfit, shape_text
from onnxflops._onnx.windows import Window
from onnxflops._trace.dataflow import downstream, made_from
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import Graph, Node, Shape, Tensor, data_inputs, operands_of
from onnxflops_ir.network import Input
from onnxflops_ir.record import CASTS, POINTWISE
from onnxflops_ir.values import known_value

# The same model at other input sizes, or None if it cannot take them.
Retrace = Callable[[Sequence[Input]], Graph | None]
_WIDEST_SLIDING_WINDOW = 3
_COLOUR_MATRIX = 3 * 3


def check_held_sizes(
    graph: Graph, inputs: Sequence[Input], retrace: Retrace, windows: Mapping[str, Window]
) -> list[str]:
    """Raise an error that names the node which holds another size. Returns notes on those that may be meant to."""
    _check_transposed_convolutions(graph)

    @cache
    def doubled() -> dict[Node, Node]:
        """Each node as it is when the open sizes are twice as large."""
        other = None if graph.measured_at else retrace([item.with_open_sizes(lambda n: 2 * n) for item in inputs])
        return dict(_pairs(other, graph)) if other else {}

    notes = (
        list(_check_against_own_size(graph, inputs, retrace, windows)) if any(item.resized for item in inputs) else []
    )
    if any(item.open_axes for item in inputs):
        notes += _check_open_flattening(graph, inputs, doubled)
        kept = (node for node in _inner_resizes(graph) if node in doubled() and _keeps_size(doubled()[node], node))
        notes += map(_resize_note, kept)
    return notes[:1]


def _refusal(node: Node, why: str) -> ModelError:
    return misfit(replace(node, name=_name(node), op=node.origin.op or node.op), why)


def _name(node: Node) -> str:
    return node.origin.node or node.name


def _check_against_own_size(
    graph: Graph, inputs: Sequence[Input], retrace: Retrace, windows: Mapping[str, Window]
) -> Iterator[str]:
    """Go from the file's own size to the new one in two steps, first all but the batch and then the batch."""
    own_size = [item.at(item.own_shape) for item in inputs]
    own_batch = [item.at(item.own_shape[:1] + item.shape[1:]) for item in inputs]
    between = graph if _shapes(own_batch) == _shapes(inputs) else retrace(own_batch)
    old = between if _shapes(own_size) == _shapes(own_batch) else retrace(own_size)
    if old is None or between is None:
        return
    resizes = _inner_resizes(between)
    for node, before in _pairs(old, between):
        if node in resizes and _keeps_size(before, node):
            if all(2 * new >= was for was, new in zip(before.inputs[0].shape, node.outputs[0].shape, strict=True)):
                raise _refusal(node, f"the graph resizes to the fixed {shape_text(node.outputs[0].shape)}")
            yield _resize_note(node)  # it shrinks by so much that it serves as an adaptive pool
        elif (why := _why_window_is_held(before, node) or _why_target_is_held(before, node)) or (
            (window := windows.get(node.outputs[0].name)) and (why := _why_window_is_stale(before, node, window))
        ):
            raise _refusal(node, why)
    paired = _counterparts(old, between)
    for node in between.nodes:  # a dense layer that flattens for itself needs no reshape at the old size
        target = [] if node in paired or not node.origin.framework else _target(node)
        if target[:1] == [-1] and len(target) == len(node.inputs[0].dims or ()) == 2 and not node.inputs[0].constant:
            raise _refusal(node, f"the graph reshapes to the fixed {target}")
    factors = {
        Fraction(new.shape[0], was.shape[0]) for new, was in zip(inputs, own_batch, strict=True) if any(was.shape[:1])
    }
    if len(factors := factors - {1}) == 1:
        _check_batch(between, graph, factors.pop())


def _shapes(inputs: Sequence[Input]) -> list[Shape]:
    return [item.shape for item in inputs]


def _counterparts(old: Graph, new: Graph) -> dict[Node, Node]:
    """For each node of `new` that has one, the node of `old` that computes the same part of the same source node."""

    def by_place(graph: Graph) -> Iterator[tuple[tuple[str, str, int], Node]]:
        seen: Counter[tuple[str, str]] = Counter()
        for node in graph.nodes:
            if node.inputs and not node.is_constant:
                seen[key := (_name(node), node.op)] += 1
                yield (*key, seen[key]), node

    earlier = dict(by_place(old))
    return {node: earlier[place] for place, node in by_place(new) if place in earlier}


def _pairs(old: Graph, new: Graph) -> Iterator[tuple[Node, Node]]:
    """The nodes that work on data and whose first input changed its shape, each with its old self."""
    for node, before in _counterparts(old, new).items():
        shapes = [tensor.dims for item in (before, node) for tensor in (item.inputs[0], item.outputs[0])]
        if None not in shapes and shapes[0] != shapes[2] and len(before.inputs[0].shape) == len(node.inputs[0].shape):
            yield node, before


def _weights(node: Node) -> list[Tensor]:
    return [tensor for tensor in operands_of(node).values() if tensor.constant and tensor.dims is not None]


def _inner_resizes(graph: Graph) -> list[Node]:
    """Those to a given size. One that comes before any layer is preprocessing, and meant to be fixed."""

    def is_layer(node: Node) -> bool:
        mixes_colours = node.record.family == "matmul" and any(t.size <= _COLOUR_MATRIX for t in _weights(node))
        return node.record.contracts and not mixes_colours

    # A converter may write a size as scales.
    resizes = [node for node in graph.nodes if node.op == "Resize" and (node.has_input(3) or node.origin.framework)]
    inner = downstream(graph, is_layer) if resizes else set()
    return [node for node in resizes if node.inputs[0] in inner]


def _keeps_size(before: Node, node: Node) -> bool:
    """Whether the result stays as it was, where rounding would not explain that."""
    sizes = zip(before.inputs[0].shape, node.inputs[0].shape, node.outputs[0].shape, strict=True)
    return node.outputs[0].shape == before.outputs[0].shape and any(
        abs(new - was) * to >= was for was, new, to in sizes
    )


def _resize_note(node: Node) -> str:
    return (
        f"Node '{_name(node)}' resizes to {shape_text(node.outputs[0].shape)} whatever the input's size. The count "
        "is of that run; the model may have been made for another input size."
    )


def _why_window_is_held(before: Node, node: Node) -> str:
    if node.attribute("output_shape") and node.record.family == "convolution" and _keeps_size(before, node):
        return f"the size of its output is fixed at {shape_text(node.outputs[0].shape)}"
    if node.record.family != "pooling" or not (window := node.attribute("kernel_shape")):
        return ""
    old, new = before.inputs[0].shape[2:], node.inputs[0].shape[2:]
    whole = [k == was and to == 1 for k, was, to in zip(window, old, before.outputs[0].shape[2:], strict=True)]
    outgrown = [window[axis] for axis in range(len(old)) if whole[axis] and old[axis] != new[axis]]
    held = outgrown and (all(whole) or max(outgrown) > _WIDEST_SLIDING_WINDOW)
    return "the window is fixed to the whole of the old input" if held else ""


def _why_window_is_stale(before: Node, node: Node, window: Window) -> str:
    """Whether the source would now give a result of another size. Only SAME pads one side more than the other."""
    old, new = before.outputs[0].shape[2:], node.outputs[0].shape[2:]
    if window == "adaptive":
        return (
            f"the window is that of an adaptive pool to {shape_text(old)} at the file's own size" if old != new else ""
        )
    pads, strides = node.attribute("pads") or [0] * 2 * len(old), node.attribute("strides") or [1] * len(old)
    for axis, stride in enumerate(strides):
        was, size = (_unpadded(item).shape[2 + axis] for item in (before, node))
        padding = pads[axis] + pads[len(old) + axis] + before.inputs[0].shape[2 + axis] - was
        was_same = old[axis] == -(-was // stride) and (window == "same" or padding % 2 == 1)
        if was_same and new[axis] != -(-size // stride):
            return "the stored pads are those of SAME padding at the file's own size"
    return ""


def _unpadded(node: Node) -> Tensor:
    maker = node.inputs[0].producer
    return maker.inputs[0] if maker is not None and maker.op == "Pad" else node.inputs[0]


def _target(node: Node) -> list[int]:
    """The shape that a Reshape or a Resize is given, if it is known."""
    index = {"Reshape": 1, "Resize": 3}.get(node.op)
    value = known_value(node.inputs[index]) if index and node.has_input(index) else None
    return [] if value is None else list(value.reshape(-1).tolist())


def _why_target_is_held(before: Node, node: Node) -> str:
    """The stored sizes on each side of a -1 must come from axes that did not change."""
    if -1 not in (target := _target(node)) or target != _target(before):
        return ""
    old, new = before.inputs[0].shape, node.inputs[0].shape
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
    earlier = _counterparts(old, new)
    for node, before in _pairs(old, new):
        stopped = (
            node.inputs[0].size == factor * before.inputs[0].size
            and node.outputs[0].size != factor * before.outputs[0].size
        )
        for source in _ancestors(node) if stopped and (node.record.contracts or node.op == "Resize") else ():
            target = _target(source)
            if target and target[0] > 0 and source in earlier and target == _target(earlier[source]):
                raise _refusal(source, f"the batch is fixed in the stored shape {target}")


def _ancestors(node: Node) -> list[Node]:
    """The node and those that its data comes from, the nearest first."""
    found, seen = [node], {node}
    for item in found:
        for tensor in data_inputs(item):
            if tensor.producer is not None and not tensor.constant and tensor.producer not in seen:
                seen.add(tensor.producer)
                found.append(tensor.producer)
    return found


def _check_transposed_convolutions(graph: Graph) -> None:
    """A stored output size must be one that the forward convolution would turn into the input's."""
    for node in graph.nodes:
        if node.record.family != "convolution" or not (stored := node.attribute("output_shape")):
            continue
        data, kernel = ((tensor.dims or ())[2:] for tensor in node.inputs[:2])
        strides, dilations = (node.attribute(name) or [1] * len(data) for name in ("strides", "dilations"))
        for size, to, k, stride, dilation in zip(data, stored[-len(data) :], kernel, strides, dilations, strict=False):
            reach = (k - 1) * dilation  # the padding is at most that on each side
            if not -reach <= to - ((size - 1) * stride + 1) < reach + stride:
                raise _refusal(node, f"the size of its output is fixed at {stored}")


def _check_open_flattening(
    graph: Graph, inputs: Sequence[Input], doubled: Callable[[], dict[Node, Node]]
) -> Iterator[str]:
    """Where the file leaves a size open, no old one is at hand: `[-1, n]` must not turn more of it into a batch."""
    images = {len(item.shape) for item in inputs if len(item.open_axes) > 1}
    batches = {item.shape[0] for item in inputs if item.shape}
    returned = {tensor.dims[0] for tensor in graph.results() if tensor.dims}
    for node in graph.nodes:
        if node.op != "Reshape" or node.inputs[0].constant:
            continue
        source, result = node.inputs[0].dims, node.outputs[0].dims
        if not source or not result or source[0] not in batches or result[0] in batches or _target(node)[:1] != [-1]:
            continue
        features = prod(result[1:])
        pool = made_from(node.inputs[0]).producer
        pooled = pool is not None and pool.record.family == "pooling" and features == pool.outputs[0].shape[1]
        stays, cuts_an_axis = result[0] in returned, features not in accumulate(reversed(source), mul)
        layer = made_from(node.inputs[0], POINTWISE | CASTS).producer  # its channels come first
        takes_positions = features > source[-1] or (layer and layer.record.family in ("convolution", "pooling"))
        if not (takes_positions or pooled) or not (stays or cuts_an_axis):
            continue
        if _target(doubled().get(node, node)) != _target(node):  # computed, not stored
            continue
        effect = f"which turns a batch of {source[0]} into {result[0]}"
        # Along one open axis it may as well be frames of a sequence, and without a dense layer a list of boxes.
        if len(source) in images and _feeds_dense_layer(graph, node):
            if pool is not None and pooled:
                raise _refusal(pool, f"the window is fixed and leaves more than one position to flatten, {effect}")
            raise _refusal(node, f"the graph reshapes to the fixed {_target(node)}, {effect}")
        if stays:
            yield (
                f"Node '{_name(node)}' reshapes {list(source)} to the fixed {_target(node)}, {effect}. "
                "The count is of that run; the model may have been made for another input size."
            )


def _feeds_dense_layer(graph: Graph, flatten: Node) -> bool:
    shape = flatten.outputs[0].shape
    behind = downstream(graph, lambda node: node is flatten)
    readers = (node for node in graph.nodes if _weights(node) and not behind.isdisjoint(node.inputs))
    return prod(shape[1:]) in shape[1:] and any(t.dims == shape for node in readers for t in operands_of(node).values())
