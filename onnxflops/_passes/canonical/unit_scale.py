"""Exporters write an op's default scale and offset as a factor of 1 and a term of 0, which the author never wrote."""

from __future__ import annotations

from onnxflops._passes.canonical.editor import Editor
from onnxflops_ir.graph import Node, Tensor
from onnxflops_ir.record import INTEGER_WEIGHTS, SCALES, has_trait
from onnxflops_ir.values import known_value


def drop_unit_scales(editor: Editor) -> None:
    for node in editor.working_nodes():
        for _, index in node.record.affine:
            if (other := node.inputs[index]).constant and other.dims == () and changes_nothing(node, other):
                editor.make_free(node, "a factor of 1" if has_trait(node, SCALES) else "a shift by 0")


def changes_nothing(node: Node, constant: Tensor) -> bool:
    if node.op == "Sub" and constant is node.inputs[0]:  # 0 - x negates
        return False
    if has_trait(node, INTEGER_WEIGHTS):  # the constant is a code, not the number
        return False
    value = known_value(constant)
    return value is not None and bool((value == (1 if has_trait(node, SCALES) else 0)).all())
