"""Softmax, with or without the subtraction of the maximum."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from onnxflops._ir.graph import Array
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.simulation import Simulation, fuse_function

_SAMPLES = np.array([0.3, -1.1, 2.9, 0.8, 1.7, -0.2])


def fuse_softmax(editor: Editor) -> None:
    # From the maximum first: the spelling without it is the end of the spelling with it.
    for telltale in ("ReduceMax", "Exp"):
        fuse_function(editor, "Softmax", [telltale], _SAMPLES, _softmax, tolerance=1e-9)


def _softmax(run: Simulation, roles: Collection[str]) -> list[Array]:
    return [] if roles else [np.exp(_SAMPLES) / (np.exp(_SAMPLES).mean() * run.group_length)]
