"""Exporters spell an op's default scale as a multiplication by 1, which the author never wrote."""

from __future__ import annotations

from onnxflops._ir.values import known_value
from onnxflops._ops.record import SCALES, has_trait, op_of
from onnxflops._passes.canonical.editor import Editor


def drop_unit_scales(editor: Editor) -> None:
    for node in editor.working_nodes():
        factors = [node.inputs[index] for _, index in op_of(node).affine] if has_trait(node, SCALES) else []
        if any(factor.constant and factor.shape == () and known_value(factor) == 1 for factor in factors):
            editor.make_free(node, "a factor of 1")
