"""Find the results that are mostly rounding error, as the sum of a normalized tensor and its gradient are."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from onnxflops._ir.graph import Array
from onnxflops._validation import metrics

Values = Mapping[str, Array]
_RUNS = 4
_LAST_DIGITS = 4 * float(np.finfo(np.float32).eps)
_MARGIN = 10  # two runtimes' rounding errors are alike only in their order of magnitude


def decided_by_rounding(run: Callable[[Values], Values], feeds: Values, wanted: Values, got: Values) -> list[str]:
    """Those that differ, but by little more than onnxruntime's own do when the feeds change in their last digits."""
    errors = {name: metrics.distance(wanted[name], got[name], centred=True) for name in wanted}
    differing = [name for name, error in errors.items() if error > metrics.FLOAT_BOUND]
    random, moves = np.random.default_rng(0), dict.fromkeys(differing, 0.0)
    reals = {name: array for name, array in feeds.items() if array.dtype.kind == "f"}
    for _ in range(_RUNS):
        factors = ((name, 1 + _LAST_DIGITS * random.uniform(-1, 1, x.shape)) for name, x in reals.items())
        moved = run({**feeds, **{name: np.asarray(reals[name] * by, reals[name].dtype) for name, by in factors}})
        moves = {name: max(most, _gap(got[name], moved[name])) for name, most in moves.items()}
    return [name for name in differing if _gap(wanted[name], got[name]) <= _MARGIN * moves[name] < np.inf]


def _gap(one: Array, other: Array) -> float:
    is_comparable = one.shape == other.shape and one.dtype.kind == "f"
    return float(np.linalg.norm(one.astype(np.float64) - other)) if is_comparable else np.inf
