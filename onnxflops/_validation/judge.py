"""Run two models on the same inputs and say whether they agree, and whether that agreement shows anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxflops._report.results import Validation
from onnxflops._validation import metrics
from onnxflops_ir.graph import Array


@dataclass(frozen=True)
class Probe:
    """A tensor that both models can give."""

    name: str  # in the original
    onnx_name: str
    is_output: bool  # or the logits of one
    layer: str = ""  # of an inner tensor, whose own name means little to the model's author
    saturated: bool = False  # an output whose logits are a probe of their own
    # How it is compared where both models compute it from the same values:
    stepped: bool = False  # if quantized, it may be off by one step
    plain_product: bool = False  # no kernel approximates it, so if quantized it may be off by no more
    precedes_macs: bool = False  # so its agreement shows nothing of the network

    def __str__(self) -> str:
        return f"layer '{self.layer}'" if self.layer else f"'{self.name}'"


def judge(
    probes: Sequence[Probe],
    expected: Sequence[Mapping[str, Array]],
    actual: Sequence[Mapping[str, Array]],
    bound: float,
    runtime: str,
) -> Validation:
    """`expected` and `actual` hold one run for each input, by the probes' names. `probes` is in graph order."""
    exact = bound == metrics.FLOAT_BOUND
    worst = 0.0
    for probe in probes:
        pairs = [
            (np.asarray(one[probe.name]), np.asarray(other[probe.name]))
            for one, other in zip(expected, actual, strict=True)
        ]
        for wanted, got in pairs:
            if wanted.shape != got.shape:
                return Validation(
                    "failed", f"{probe} has the shape {list(got.shape)}, but {list(wanted.shape)} in {runtime}"
                )
        # All inputs together: on one of them, a tensor can be so near zero that only rounding is left of it.
        wanted, got = (np.concatenate([pair[side].reshape(-1) for pair in pairs]) for side in (0, 1))
        if not exact and metrics.is_discrete(wanted) and len(probes) > 1:
            continue  # rounding alone can change which label wins
        allowed = metrics.SATURATED_BOUND if probe.saturated and not exact else bound
        error, unit = metrics.distance(wanted, got, centred=exact), ""
        if probe.stepped and metrics.is_quantized(wanted):
            excess = metrics.beyond_a_step(wanted, got)
            if probe.plain_product or excess <= metrics.FLOAT_BOUND:
                error, allowed, unit = excess, metrics.FLOAT_BOUND, " beyond one quantization step"
        if error > allowed:
            return Validation(
                "failed", f"{probe} differs from {runtime}: relative error {error:.2g}{unit}, allowed {allowed:g}"
            )
        worst = max(worst, error) if allowed <= bound else worst
    outputs_first = sorted(probes, key=lambda probe: probe.is_output)[::-1]
    telling = next((x for x in outputs_first if not x.precedes_macs and _tells_apart(x, expected, bound)), None)
    manner = ", layer by layer" if any(probe.stepped for probe in probes) else ""
    agreement = f"{runtime} and onnxruntime agree on {len(expected)} input{'s' * (len(expected) > 1)}{manner}"
    figures = f"relative error {worst:.1g} at most over {len(probes)} tensors, allowed {bound:g}"
    if telling is None:
        return Validation("inconclusive", f"{agreement}, but the results hardly depend on the input; try --input-data")
    weak = "the outputs hardly depend on the input, so this rests on tensors up to"
    if telling.is_output:
        return Validation("passed", f"{agreement} ({figures})")
    return Validation("passed", f"{agreement} ({figures}); {weak} {telling}")


def _tells_apart(probe: Probe, expected: Sequence[Mapping[str, Array]], bound: float) -> bool:
    """Whether the comparison would have failed had the two models been given different inputs."""
    first, second = (np.asarray(run[probe.name]) for run in (expected[0], expected[-1]))
    if len(expected) == 1:  # then: had its values been in another order
        second = np.roll(first, first.size // 3 + 1)
    if first.dtype.kind == "f" and not (np.isfinite(first).any() and np.isfinite(second).any()):
        return False
    if bound != metrics.FLOAT_BOUND and (probe.saturated or metrics.is_discrete(first)):
        return False  # it was not held to the bound
    if probe.stepped and metrics.is_quantized(first) and first.shape == second.shape:
        return metrics.beyond_a_step(first, second) > (metrics.FLOAT_BOUND if probe.plain_product else bound)
    return metrics.distance(first, second, centred=bound == metrics.FLOAT_BOUND) > bound
