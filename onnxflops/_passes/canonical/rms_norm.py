"""RMS norm. It comes after layer norm, whose second half is one."""

from __future__ import annotations

import numpy as np

from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.simulation import fuse_norm


def fuse_rms_norm(editor: Editor) -> None:
    fuse_norm(editor, "RMSNormalization", lambda x, _: x / np.sqrt(np.mean(x * x)))
