"""A norm costs the same with or without its scale and shift, so those that follow it as nodes are part of it."""

from __future__ import annotations

from math import prod

from onnxflops._passes.canonical.editor import Editor
from onnxflops._trace.dataflow import made_from
from onnxflops_ir.graph import Node, Tensor
from onnxflops_ir.record import HAS_AFFINE, VIEWS, has_trait


def absorb_norm_affine(editor: Editor) -> None:
    for norm in [node for node in editor.working_nodes() if node.record.traits & HAS_AFFINE]:
        left = ["Mul", "Add"]
        for tensor, node in editor.chain_after(norm.outputs[0]):
            if has_trait(node, VIEWS) and tensor is node.inputs[0]:
                continue
            if node.op not in left or not _by_weight(node, tensor):
                break
            editor.make_free(node, f"part of the norm '{norm.name}'")
            left = left[left.index(node.op) + 1 :]


def _by_weight(node: Node, tensor: Tensor) -> bool:
    """By one constant for each feature; a position embedding has one for every element of a sample."""
    other = node.inputs[1] if node.inputs[0] is tensor else node.inputs[0]
    is_vector = sum(size > 1 for size in other.shape) <= 1 or len(made_from(other).dims or ()) == 1
    per_feature = is_vector or other.size < prod(tensor.shape[1:])
    return other.constant and per_feature and node.outputs[0].size == tensor.size
