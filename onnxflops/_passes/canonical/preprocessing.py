"""Exporters merge the scales and shifts between a model's input and its first contraction, each in its own way."""

from __future__ import annotations

from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.unit_scale import changes_nothing
from onnxflops_ir.graph import Node, Tensor
from onnxflops_ir.record import SCALES, SHIFTS, VIEWS, has_trait


def merge_preprocessing(editor: Editor) -> None:
    for tensor in editor.graph.inputs:
        steps = _steps(editor, tensor)
        idle = [node for node, constant in steps.items() if changes_nothing(node, constant)]
        # A normalization without statistics. An untrained batch norm still scales, and so keeps its shift by 0.
        if all(node in idle or constant.shape == () for node, constant in steps.items()):
            for node in idle:
                editor.make_free(node, "changes nothing")
        for kind in (SCALES, SHIFTS):
            alike = [node for node in steps if has_trait(node, kind) and not node.why_free]
            alike.sort(key=lambda node: -steps[node].size)  # a scalar merges into a vector
            for node in alike[1:]:
                editor.make_free(node, f"merges with '{alike[0].name}'")


def _steps(editor: Editor, start: Tensor) -> dict[Node, Tensor]:
    """Each with its constant, if they lead to a contraction and have one number, or one for each channel."""
    steps: dict[Node, Tensor] = {}
    for tensor, node in editor.chain_after(start):
        record = node.record
        if record.operands:
            return steps if len({constant.size for constant in steps.values()} - {1}) <= 1 else {}
        if tensor is node.inputs[0] and (has_trait(node, VIEWS) or node.op == "Pad"):
            continue
        other = next((node.inputs[index] for own, index in record.affine if node.inputs[own] is tensor), None)
        if other is None or not other.constant or other in editor.trained or node.outputs[0].size != tensor.size:
            break
        if sum(size > 1 for size in other.shape) > 1:
            break
        steps[node] = other
    return {}
