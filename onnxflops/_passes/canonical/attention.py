"""Spelled-out attention costs what the fused op does: its scale and guards are free, and a mask is one addition."""

from __future__ import annotations

from onnxflops._passes.canonical.editor import Editor
from onnxflops._trace.dataflow import made_from
from onnxflops_ir import dtypes
from onnxflops_ir.graph import INTERNAL, Node, Tensor, operands_of
from onnxflops_ir.record import COPIES, IN_PLACE, VIEWS, has_trait
from onnxflops_ir.values import known_value

_MOST_STEPS = 16  # between a product and the softmax


def fuse_attention(editor: Editor) -> None:
    for softmax in editor.working_nodes("Softmax"):
        before = _back_to_product(editor, softmax.inputs[0], _MOST_STEPS)
        after = _on_to_product(editor, softmax.outputs[0])
        if before is None or after is None:
            continue
        (first, *leading), (*trailing, second) = before, after
        first.family = second.family = softmax.family = "attention"
        path = dict.fromkeys([*leading, softmax, *trailing])
        # A cast or a transpose at either end stays, so that the products keep their operands' types.
        working = [node for node in path if not has_trait(node, VIEWS)]
        nodes = list(path)[list(path).index(working[0]) : list(path).index(working[-1]) + 1]
        inner = {first.outputs[0], *(node.outputs[0] for node in path)}
        scores = next(tensor for tensor in nodes[0].inputs if tensor in inner)
        others = [t for node in leading if not has_trait(node, VIEWS) for t in node.inputs if t not in inner]
        masks = [tensor for tensor in others if not tensor.constant or tensor.size > 1]
        editor.fuse(dict.fromkeys(nodes), "AttentionWeights", [scores, *masks], nodes[-1].outputs[0], INTERNAL)


def _is_product(node: Node) -> bool:
    operands = operands_of(node).values() if node.record.family == "matmul" else ()
    return len(operands) > 1 and not any(tensor.constant for tensor in operands)


def _back_to_product(editor: Editor, tensor: Tensor, steps: int) -> list[Node] | None:
    """The product of queries and keys, and then the nodes from it to `tensor`."""
    node = editor.producer(tensor)
    if node is None or steps == 0 or editor.only_reader(tensor) is None:
        return None
    if _is_product(node):
        return [node]
    for scores in _could_be_scores(node):
        if scores.size == tensor.size and (path := _back_to_product(editor, scores, steps - 1)):
            return [*path, node]
    return None


def _could_be_scores(node: Node) -> list[Tensor]:
    if has_trait(node, VIEWS) or node.op == "Sub":
        return node.inputs[:1]
    if node.op in ("Add", "Where"):
        return node.inputs[-2:]
    if node.op in ("Div", "Max", "Mul") and len(node.inputs) == 2:
        left, right = node.inputs
        pairs = [(left, right)] if node.op == "Div" else [(left, right), (right, left)]
        return [scores for scores, other in pairs if other.constant and (other.size == 1 or _is_mask(node, other))]
    return []


def _is_mask(node: Node, constant: Tensor) -> bool:
    """tf2onnx selects by a constant mask with a multiplication."""
    value = known_value(constant) if node.op == "Mul" else None
    return value is not None and bool(((value == 0) | (value == 1)).all())


def _on_to_product(editor: Editor, weights: Tensor) -> list[Node] | None:
    """The nodes from the softmax's result to the product with the values, and then that product."""
    path: list[Node] = []
    for _ in range(_MOST_STEPS):
        readers = editor.readers(weights)
        if product := next(filter(_is_product, readers), None):
            return [*path, product]
        if sorted(reader.op for reader in readers) == ["IsNaN", "Where"]:  # zeroes rows that are masked whole
            path += sorted(readers, key=lambda reader: reader.op)
        elif len(readers) == 1 and _passes_weights_on(readers[0], weights):
            path += readers
        else:
            return None
        weights = path[-1].outputs[0]
    return None


def _passes_weights_on(node: Node, weights: Tensor) -> bool:
    if node.op in ("Mul", "Where"):  # the mask, applied once more
        masks = [made_from(tensor, VIEWS | COPIES) for tensor in node.inputs if tensor is not weights]
        return node.outputs[0].size == weights.size and all(m.constant or not dtypes.is_float(m.dtype) for m in masks)
    return has_trait(node, VIEWS | IN_PLACE)
