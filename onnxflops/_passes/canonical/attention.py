"""Decomposed attention costs what the fused op does: its scale and guards are free, and a mask is one addition."""

from __future__ import annotations

from itertools import pairwise

from onnxflops._passes.attention import Attention, attention_at
from onnxflops._passes.canonical.editor import Editor
from onnxflops._trace.dataflow import made_from
from onnxflops_ir import dtypes
from onnxflops_ir.graph import INTERNAL, Node, Tensor
from onnxflops_ir.record import COPIES, IN_PLACE, VIEWS, has_trait
from onnxflops_ir.values import known_value


def fuse_attention(editor: Editor) -> None:
    for softmax in editor.working_nodes("Softmax"):
        found = attention_at(softmax, editor.all_readers)
        if found is None or not found.with_values or not _only_masks_and_scales(editor, found):
            continue
        if (trailing := _only_passing_on(editor, found)) is None:
            continue
        (first, *leading), second = found.to_softmax, found.with_values[0]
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


def _only_masks_and_scales(editor: Editor, attention: Attention) -> bool:
    """Whether a fused kernel would do all the work between the first product and the softmax."""
    path = [*attention.to_softmax, attention.softmax]
    for maker, reader in pairwise(path):
        scores = maker.outputs[0]
        if editor.producer(scores) is None or editor.only_reader(scores) is None:
            return False
        if reader is not path[-1] and (scores not in _could_be_scores(reader) or scores.size != reader.outputs[0].size):
            return False
    return True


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


def _only_passing_on(editor: Editor, attention: Attention) -> list[Node] | None:
    """The nodes between the softmax and the product with the values, if a fused kernel would do all their work."""
    path: list[Node] = []
    weights = attention.softmax.outputs[0]
    while attention.with_values[0] not in (readers := editor.readers(weights)):
        if sorted(reader.op for reader in readers) == ["IsNaN", "Where"]:  # zeroes rows that are masked whole
            path += sorted(readers, key=lambda reader: reader.op)
        elif len(readers) == 1 and _passes_weights_on(readers[0], weights):
            path += readers
        else:
            return None
        weights = path[-1].outputs[0]
    return path


def _passes_weights_on(node: Node, weights: Tensor) -> bool:
    if node.op in ("Mul", "Where"):  # the mask, applied once more
        masks = [made_from(tensor, VIEWS | COPIES) for tensor in node.inputs if tensor is not weights]
        return node.outputs[0].size == weights.size and all(m.constant or not dtypes.is_float(m.dtype) for m in masks)
    return has_trait(node, VIEWS | IN_PLACE)
