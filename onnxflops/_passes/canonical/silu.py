"""SiLU, which TensorFlow spells with a multiplication by a beta of 1."""

from __future__ import annotations

from onnxflops._ops.activation import sigmoid
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.simulation import fuse_activation


def fuse_silu(editor: Editor) -> None:
    fuse_activation(editor, "Swish", ["Sigmoid"], lambda x: x * sigmoid(x))
