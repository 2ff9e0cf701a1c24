"""Layer norm, and with it group and instance norm, which differ only in their axes."""

from __future__ import annotations

from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.simulation import fuse_norm


def fuse_layer_norm(editor: Editor) -> None:
    fuse_norm(editor, "LayerNormalization", lambda x, _: (x - x.mean()) / x.std())
