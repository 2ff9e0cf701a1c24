"""Triangular systems, as the chunks of a delta rule solve them."""

from __future__ import annotations

import numpy as np
import torch

from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, translates
from onnxflops_converters.pytorch.translation.products import swapped


@translates("linalg_solve_triangular")
def solve_triangular(
    g: Emitter, matrix: Symbol, other: Symbol, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> str:
    shape = g.out.shape if left else (*g.out.shape[:-2], *g.out.shape[:-3:-1])
    system, right = (g.name(x) if left else swapped(g, x, x.ndim) for x in (matrix, other))
    upper = upper == left
    off_diagonal = g("Trilu", system, g.constant(1 if upper else -1, torch.int64), upper=int(upper))
    if not unitriangular:
        rows = g.expand(g.array(np.arange(shape[-2])[:, None]), (*matrix.shape[:-1], 1), (shape[-2], 1))
        diagonal = g("GatherElements", system, rows, axis=-1)
        off_diagonal, right = g("Div", off_diagonal, diagonal), g("Div", right, diagonal)
    result = g.function("UnitTriangularSolve", off_diagonal, g("Expand", right, shape))
    return result if left else swapped(g, result, len(shape))
