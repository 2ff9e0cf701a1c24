"""GELU, exact or in its tanh approximation."""

from __future__ import annotations

import numpy as np

from onnxflops._ir.graph import Array
from onnxflops._ops.elementwise import erf
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.simulation import fuse_activation


def fuse_gelu(editor: Editor) -> None:
    fuse_activation(editor, "Gelu", ["Erf", "Erfc"], _exact)
    fuse_activation(editor, "Gelu", ["Tanh"], _approximate)


def _exact(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + erf(x / np.sqrt(2))))


def _approximate(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))
