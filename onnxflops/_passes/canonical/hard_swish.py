"""Hard swish, and the hard sigmoid alone."""

from __future__ import annotations

import numpy as np

from onnxflops._ir.graph import Array
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.simulation import fuse_activation

_CLAMPS = ("Clip", "HardSigmoid", "Min")


def fuse_hard_swish(editor: Editor) -> None:
    fuse_activation(editor, "HardSwish", _CLAMPS, lambda x: x * _hard_sigmoid(x))
    fuse_activation(editor, "HardSigmoid", _CLAMPS, _hard_sigmoid)


def _hard_sigmoid(x: Array) -> Array:
    return np.asarray(np.clip(x / 6 + 0.5, 0, 1))
