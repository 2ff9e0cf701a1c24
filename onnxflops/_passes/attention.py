"""Find attention that is written in primitive ops: a product of activations, a softmax, and another such product."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from onnxflops._trace.dataflow import readers_of
from onnxflops_ir import dtypes
from onnxflops_ir.graph import Graph, Node, Shape, Tensor, data_inputs, operands_of
from onnxflops_ir.record import COPIES, IN_PLACE, POINTWISE, VIEWS, has_trait

_MOST_STEPS = 24  # between a product and the softmax


class Attention(NamedTuple):
    to_softmax: list[Node]  # the product of queries and keys, and the nodes from it to the softmax
    softmax: Node
    with_values: list[Node]  # the products that read the weights


def attention_at(softmax: Node, readers: Mapping[Tensor, Sequence[Node]]) -> Attention | None:
    if (before := _back_to_product(softmax.inputs[0], _MOST_STEPS, set())) is None:
        return None
    return Attention(before, softmax, list(dict.fromkeys(_on_to_products(softmax.outputs[0], _MOST_STEPS, readers))))


def score_shapes(graph: Graph) -> set[Shape]:
    """Of all attention in a graph, fused or not."""
    readers, shapes = readers_of(graph.nodes), set()
    for node in graph.nodes:
        if node.record.masking and all(tensor.dims is not None for tensor in node.inputs):
            shapes.add(node.record.masking(node).scores)
        elif node.op == "Softmax" and (found := attention_at(node, readers)) and found.with_values:
            shapes.update(step.outputs[0].shape for step in found.to_softmax)
    return shapes


def ranked_scores(node: Node) -> list[Node]:
    """The nodes by which sparse attention's indexer scores the keys, if this one picks the best of them."""
    path = (_back_to_product(node.inputs[0], _MOST_STEPS, set()) if node.op == "TopK" else None) or []
    heads = max(path[0].inputs, key=attrgetter("size")) if path else None  # a second product may weigh its heads
    if heads and heads.size > path[0].outputs[0].size and heads.shape[-1] == node.inputs[0].shape[-1]:
        return [*(_back_to_product(heads, _MOST_STEPS, set()) or ()), *path]
    return path


def multiplies_activations(node: Node) -> bool:
    operands = operands_of(node).values() if node.record.family == "matmul" else ()
    return len(operands) > 1 and not any(tensor.constant for tensor in operands)


def _back_to_product(tensor: Tensor, steps: int, visited: set[Tensor]) -> list[Node] | None:
    """A sink adds a column to the scores, so they may grow on the way."""
    if (node := tensor.producer) is None or tensor in visited or not steps or not _is_activation(tensor):
        return None
    visited.add(tensor)
    if node.record.contracts or node.op == "Softmax":
        return [node] if multiplies_activations(node) else None
    for source in data_inputs(node):
        is_as_large = source.dims is not None and 2 * source.size >= tensor.size
        if is_as_large and (path := _back_to_product(source, steps - 1, visited)):
            return [*path, node]
    return None


def _on_to_products(weights: Tensor, steps: int, readers: Mapping[Tensor, Sequence[Node]]) -> Iterator[Node]:
    for node in readers[weights] if steps else ():
        if multiplies_activations(node):
            yield node
        elif node.outputs and (has_trait(node, VIEWS | COPIES | POINTWISE | IN_PLACE) or node.op == "Where"):
            result = node.outputs[0]
            if _is_activation(result) and result.size <= weights.size:
                yield from _on_to_products(result, steps - 1, readers)


def _is_activation(tensor: Tensor) -> bool:
    """A quantized graph holds its scores as integers for a moment."""
    is_quantized = tensor.producer is not None and has_trait(tensor.producer, VIEWS) and "int" in tensor.dtype
    return not tensor.constant and tensor.dims is not None and (dtypes.is_float(tensor.dtype) or is_quantized)
