"""Division by the Euclidean length."""

from __future__ import annotations

import numpy as np

from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.simulation import fuse_norm


def fuse_l2_norm(editor: Editor) -> None:
    fuse_norm(editor, "LpNormalization", lambda x, length: x / np.sqrt(np.mean(x * x) * length), affine=False)
