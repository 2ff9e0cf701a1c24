"""tf2onnx writes the free `Where(c, a, b)` as `c * a + (not c) * b`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from onnxflops._passes.canonical.editor import Editor
from onnxflops_ir.graph import Node, Tensor
from onnxflops_ir.record import CONVERTS, has_trait


class _Masked(NamedTuple):
    value: Tensor
    condition: Tensor
    cast: Node
    multiplication: Node


def fuse_select(editor: Editor) -> None:
    for node in editor.working_nodes("Add") if editor.working_nodes("Not") else ():
        left, right = (list(_masked(editor, tensor)) for tensor in node.inputs)
        for chosen, other in (*product(left, right), *product(right, left)):
            negation = editor.producer(other.condition)
            if negation is not None and negation.op == "Not" and negation.inputs[0] is chosen.condition:
                nodes = [chosen.multiplication, other.multiplication, node]
                for helper in (chosen.cast, other.cast, negation):  # if shared, it goes with the last that needs it
                    if editor.only_reader(helper.outputs[0]) in nodes:
                        nodes.insert(0, helper)
                editor.fuse(nodes, "Where", [chosen.condition, chosen.value, other.value], node.outputs[0])
                break


def _masked(editor: Editor, tensor: Tensor) -> Iterator[_Masked]:
    """The ways to read the tensor as a value times a condition."""
    if (node := editor.producer(tensor)) is not None and node.op == "Mul":
        for mask, value in (node.inputs, node.inputs[::-1]):
            if (cast := editor.producer(mask)) and has_trait(cast, CONVERTS) and cast.inputs[0].dtype == "bool":
                yield _Masked(value, cast.inputs[0], cast, node)
