"""Inverses and linear systems. Factorizations have no ONNX form, and are priced by their names."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, decomposition, translates


@translates("linalg_solve_triangular")
def solve_triangular(
    g: Emitter, matrix: Symbol, other: Symbol, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> str:
    shape = g.out.shape if left else (*g.out.shape[:-2], *g.out.shape[:-3:-1])
    system, right = (g.name(x) if left else g.matrix_transpose(x, x.ndim) for x in (matrix, other))
    upper = upper == left
    off_diagonal = g("Trilu", system, g.constant(1 if upper else -1, torch.int64), upper=int(upper))
    if not unitriangular:
        rows = g.expand(g.array(np.arange(shape[-2])[:, None]), (*matrix.shape[:-1], 1), (shape[-2], 1))
        diagonal = g("GatherElements", system, rows, axis=-1)
        off_diagonal, right = g.helper("Div", off_diagonal, diagonal), g("Div", right, diagonal)
    result = g.function("UnitTriangularSolve", off_diagonal, g("Expand", right, shape))
    return result if left else g.matrix_transpose(result, len(shape))


@decomposition("trace")
def trace(matrix: Any) -> Any:
    return matrix.diagonal().sum()


@translates("linalg_inv_ex")
def inverse(g: Emitter, matrix: Symbol, *, check_errors: bool = False) -> list[str]:
    return [g.function("Inverse", matrix), g.filled(matrix.shape[:-2], 0, torch.int32)]


@translates("_linalg_solve_ex")
def solve(g: Emitter, matrix: Symbol, other: Symbol, *, left: bool = True, check_errors: bool = False) -> list[Any]:
    if g.wants(1) or g.wants(2):
        raise UnsupportedError
    is_vector = other.ndim == 1 or other.shape == matrix.shape[:-1]
    right = g.reshape(other, (*other.shape, 1)) if is_vector else g.name(other)
    *batch, rows, columns = (*g.out.shape, 1) if is_vector else g.out.shape
    right, rank = g("Expand", right, [*batch, rows, columns]), len(batch) + 2
    if left:
        result = g.function("Solve", matrix, right)
    else:
        result = g.matrix_transpose(
            g.function("Solve", g.matrix_transpose(matrix, matrix.ndim), g.matrix_transpose(right, rank)), rank
        )
    return [g.reshape(result, g.out.shape), None, None, g.filled(matrix.shape[:-2], 0, torch.int32)]
