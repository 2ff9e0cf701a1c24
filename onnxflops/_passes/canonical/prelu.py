"""PReLU, which TensorFlow models spell with two ReLUs, or with a ReLU and a magnitude."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from onnxflops._ir.graph import Array
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.simulation import Simulation, fuse_function

_SAMPLES = np.array([-3.0, 2.0, -0.5, 0.7, -9.0, 8.0])


def fuse_prelu(editor: Editor) -> None:
    fuse_function(editor, "PRelu", ["Abs", "Min", "Neg"], _SAMPLES, _prelu, tolerance=1e-9)


def _prelu(run: Simulation, roles: Collection[str]) -> list[Array]:
    below = run.scaled_and_shifted(np.minimum(_SAMPLES, 0), roles)
    # The stored weight may be the slope or its negative.
    return [np.maximum(_SAMPLES, 0) + sign * below for sign in (1, -1)] if list(roles) == ["Mul"] else []
