"""Triangular systems, as the chunks of a delta rule solve them."""

from __future__ import annotations

import numpy as np
import torch
from onnx import parser

from onnxflops_converters.common.conversion import OWN_DOMAIN
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, translates
from onnxflops_converters.pytorch.translation.products import swapped

_NAME = "UnitTriangularSolve"
# The backend prices it by its record. The body is for runtimes: each trip settles one more row.
_BODY = f"""<domain: "{OWN_DOMAIN}", opset_import: ["" : 21]>
{_NAME} (off_diagonal, right) => (result) {{
    width = Shape<start = -1>(off_diagonal)
    trips = Squeeze(width)
    result = Loop(trips, "", right) <body = trip (int64 i, bool go, before) => (more, after) {{
        more = Identity(go)
        known = MatMul(off_diagonal, before)
        after = Sub(right, known)
    }}>
}}"""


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
    g.functions[_NAME] = parser.parse_function(_BODY)
    (result,) = g.several(1, _NAME, off_diagonal, g("Expand", right, shape), domain=OWN_DOMAIN)
    return result if left else swapped(g, result, len(shape))
