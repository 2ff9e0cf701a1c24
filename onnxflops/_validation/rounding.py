"""Find the results that are mostly rounding error, as the sum of a normalized tensor and its gradient are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from onnxflops._validation import metrics
from onnxflops_ir.graph import Array

Values = Mapping[str, Array]
_RUNS = 4
_MOST_RUNS = 16  # a sum that cancels to one number often rounds to the same one again
_LAST_DIGITS = 4 * float(np.finfo(np.float32).eps)
_MARGIN = 10  # two runtimes' rounding errors are alike only in their order of magnitude


def decided_by_rounding(run: Callable[[Values], Values], feeds: Values, wanted: Values, got: Values) -> list[str]:
    """Those that differ, but by little more than onnxruntime's own do when the feeds change in their last digits."""
    differing = _differing(wanted, got)
    gaps = {name: _gap(wanted[name], got[name]) for name in differing}
    for moved in map(run, _nudged(feeds, _MOST_RUNS)):
        gaps = {name: gap for name, gap in gaps.items() if not gap <= _MARGIN * _gap(got[name], moved[name]) < np.inf}
        if not gaps:
            break
    return [name for name in differing if name not in gaps]


def is_ill_conditioned(run_original: Callable[[Values], Values], feeds: Values, wanted: Values, got: Values) -> bool:
    """Whether all that differs does so in the original too, once the feeds change in their last digits."""
    steady = set(_differing(wanted, got))
    for moved in _nudged(feeds, _RUNS) if steady else ():
        if not (steady := steady.difference(_differing(wanted, run_original(moved)))):
            return True
    return False


def _differing(wanted: Values, got: Values) -> list[str]:
    errors = {name: metrics.distance(np.asarray(wanted[name]), np.asarray(got[name]), centred=True) for name in wanted}
    return [name for name, error in errors.items() if error > metrics.FLOAT_BOUND]


def _nudged(feeds: Values, runs: int) -> Iterator[Values]:
    random, reals = np.random.default_rng(0), {name: array for name, array in feeds.items() if array.dtype.kind == "f"}
    for _ in range(runs):
        factors = ((name, 1 + _LAST_DIGITS * random.uniform(-1, 1, x.shape)) for name, x in reals.items())
        yield {**feeds, **{name: np.asarray(reals[name] * by, reals[name].dtype) for name, by in factors}}


def _gap(one: Array, other: Array) -> float:
    is_comparable = one.shape == other.shape and one.dtype.kind == "f"
    return float(np.linalg.norm(one.astype(np.float64) - other)) if is_comparable else np.inf
