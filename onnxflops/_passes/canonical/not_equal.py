"""ONNX has no NotEqual, so exporters write the one comparison as two nodes."""

from __future__ import annotations

from onnxflops._passes.canonical.editor import Editor
from onnxflops_ir.graph import INTERNAL


def fuse_not_equal(editor: Editor) -> None:
    for negation in editor.working_nodes("Not"):
        if (equal := editor.producer(negation.inputs[0])) and equal.op == "Equal":
            editor.fuse([equal, negation], "NotEqual", equal.inputs, negation.outputs[0], INTERNAL)
