"""Ops on shapes, sequences and optionals. A sequence is only a list of tensors to the tracer, and leaves no node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from onnxflops._onnx.inference import NOT_A_TENSOR
from onnxflops._onnx.validity import invalid, misfit
from onnxflops._trace.tracer import Handler, Site, Tracer
from onnxflops_ir.graph import ABSENT, INTERNAL, Array, Tensor, UncountableError
from onnxflops_ir.limits import MOST_NODES
from onnxflops_ir.values import derive, literal, required_value

_STOP_GRADIENTS = ("stop_gradient", "StopGradient", "aten.detach.default")


def sequence(name: str, items: Sequence[Tensor]) -> Tensor:
    return Tensor(name, dtype=NOT_A_TENSOR, constant=all(item.constant for item in items), items=list(items))


def _items(tensor: Tensor) -> list[Tensor]:
    if tensor.items is None:
        raise UncountableError(tensor.why_unknown or f"the sequence '{tensor.name}' is unknown")
    return list(tensor.items)


def _position(site: Site, index: int, default: int, length: int) -> int:
    given = index < len(site.inputs) and site.inputs[index] is not ABSENT
    position = int(required_value(site.inputs[index]).item()) if given else default
    if not -length <= position < length + (site.step.op == "SequenceInsert"):
        raise misfit(site.node(), f"position {position} lies outside a sequence of {length}")
    return position


def _shape(tracer: Tracer, site: Site) -> list[Tensor]:
    node = site.node()
    data, name = node.inputs[0], node.outputs[0].name
    if data.dims is None:  # still free, unlike a node that is uncounted
        node.outputs[0].dtype, node.outputs[0].why_unknown = "int64", data.why_unknown
        node.outputs[0].constant = True
    else:
        sizes = data.size if node.op == "Size" else data.shape[node.attribute("start", 0) : node.attribute("end")]
        try:
            node.outputs = [literal(name, np.array(sizes, np.int64))]
        except OverflowError:
            raise misfit(node, "the tensor has more elements than ONNX can count") from None
    tracer.emit(node)
    return node.outputs


def _identity(tracer: Tracer, site: Site) -> list[Tensor]:
    """Leaves a node only where it stops a gradient, or says that a constant is data after all."""
    source, marks = site.inputs[0], site.origin.op
    if source.dims is None or (marks not in _STOP_GRADIENTS and marks != "as_data"):
        return [source]
    node = site.node()
    node.outputs[0].dims, node.outputs[0].dtype = source.dims, source.dtype
    derive(node.outputs, [source], list)
    if marks == "as_data":
        node = replace(node, op="AsData", domain=INTERNAL)
        node.outputs[0].constant = False
    tracer.emit(node)
    return node.outputs


def _insert(tracer: Tracer, site: Site) -> list[Tensor]:
    items = _items(site.inputs[0])
    items.insert(_position(site, 2, len(items), len(items)), site.inputs[1])
    return [sequence(site.step.outputs[0], items)]


def _erase(tracer: Tracer, site: Site) -> list[Tensor]:
    items = _items(site.inputs[0])
    del items[_position(site, 1, -1, len(items))]
    return [sequence(site.step.outputs[0], items)]


def _at(tracer: Tracer, site: Site) -> list[Tensor]:
    items = _items(site.inputs[0])
    return [items[_position(site, 1, 0, len(items))]]


def _split(tracer: Tracer, site: Site) -> list[Tensor]:
    node = site.node()
    data = node.inputs[0]
    axis = node.attribute("axis", 0) % len(data.shape)
    length, split = data.shape[axis], required_value(node.inputs[1]) if node.has_input(1) else np.array(1)
    if split.ndim == 0 and split <= 0:
        raise invalid(node, "its pieces have no length")
    if split.ndim == 0 and length > MOST_NODES * split:
        raise misfit(node, f"it splits into more than {MOST_NODES:,} pieces")
    sizes = split.tolist() if split.ndim else [min(int(split), length - at) for at in range(0, length, int(split))]
    if sum(sizes) != length:
        raise misfit(node, f"the graph splits into pieces that add up to a fixed {sum(sizes)}")
    keep_axis = node.has_input(1) or node.attribute("keepdims", 1)
    shapes = [(*data.shape[:axis], *([size] if keep_axis else []), *data.shape[axis + 1 :]) for size in sizes]
    name = node.outputs[0].name
    node.outputs = [Tensor(f"{name}[{index}]", shape, data.dtype) for index, shape in enumerate(shapes)]

    def compute(arrays: list[Array]) -> list[Array]:
        pieces = np.split(arrays[0], list(accumulate(sizes))[:-1], axis)
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    derive(node.outputs, [data], compute)
    tracer.emit(node)
    return [sequence(name, node.outputs)]


def join(tracer: Tracer, site: Site, name: str, items: Sequence[Tensor], axis: int, *, stack: bool) -> Tensor:
    """Concatenate or stack tensors."""
    result = Tensor(name, dtype=items[0].dtype, why_unknown=next((t.why_unknown for t in items if t.dims is None), ""))
    if all(item.dims is not None for item in items):
        first = items[0].shape
        axis %= len(first) + stack
        length = len(items) if stack else sum(item.shape[axis] for item in items)
        result.dims = (*first[:axis], length, *first[axis + (not stack) :])
    derive([result], items, lambda arrays: [(np.stack if stack else np.concatenate)(arrays, axis)])
    tracer.emit(site.node(items, [result]))
    return result


def _concatenate(tracer: Tracer, site: Site) -> list[Tensor]:
    node, items = site.node(), _items(site.inputs[0])
    if not items:
        raise UncountableError("it joins an empty sequence")
    stack = bool(node.attribute("new_axis"))
    return [join(tracer, site, node.outputs[0].name, items, node.attribute("axis", 0), stack=stack)]


def _map(tracer: Tracer, site: Site) -> list[Tensor]:
    results = [
        tracer.run(
            site.step.bodies["body"],
            [tensor if tensor.items is None else tensor.items[index] for tensor in site.inputs],
            site.scope,
            site.caller,
        )
        for index in range(len(_items(site.inputs[0])))
    ]
    return [sequence(name, [result[index] for result in results]) for index, name in enumerate(site.step.outputs)]


# An optional that holds something is that thing.
_EMPTY_OPTIONAL = Tensor("empty optional", dtype=NOT_A_TENSOR, constant=True)


def _optional(tracer: Tracer, site: Site) -> list[Tensor]:
    return [site.inputs[0] if site.inputs and site.inputs[0] is not ABSENT else _EMPTY_OPTIONAL]


def _has_element(tracer: Tracer, site: Site) -> list[Tensor]:
    (optional,) = _optional(tracer, site)
    if optional.why_unknown:
        raise UncountableError(optional.why_unknown)
    return [literal(site.step.outputs[0], np.array(optional is not _EMPTY_OPTIONAL))]


HANDLERS: dict[str, Handler] = {
    "ConcatFromSequence": _concatenate,
    "Identity": _identity,
    "Optional": _optional,
    "OptionalGetElement": _optional,
    "OptionalHasElement": _has_element,
    "SequenceAt": _at,
    "SequenceConstruct": lambda tracer, site: [sequence(site.step.outputs[0], site.inputs)],
    "SequenceEmpty": lambda tracer, site: [sequence(site.step.outputs[0], [])],
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda tracer, site: [literal(site.step.outputs[0], np.array(len(_items(site.inputs[0]))))],
    "SequenceMap": _map,
    "Shape": _shape,
    "Size": _shape,
    "SplitToSequence": _split,
}
