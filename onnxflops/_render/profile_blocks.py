"""The blocks that put measured time beside counted work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxflops._render import words
from onnxflops._render.blocks import Fact, Row, Table, Tone

if TYPE_CHECKING:
    from onnxflops._report.profile import Profile, Timing

_BUSY = 0.1  # stalls, as a share of the kernels' time, that deserve a warning


def profile_table(profile: Profile) -> Table:
    whole = whole_seconds(profile)
    rows = [
        Row(
            [
                layer.name,
                words.rounded(layer.flops) if layer.flops else "",
                f"{layer.median_seconds * 1e3:.3f}",
                f"{layer.spread_seconds * 1e3:.3f}",
                words.share(layer.median_seconds, whole),
                f"{layer.flops_per_second / 1e9:.1f}" if layer.flops else "",
                layer.bound,
            ],
            f"fused with {', '.join(layer.fused_layers)}" if layer.fused_layers else "",
        )
        for layer in profile.layers
    ]
    return Table(["Layer", "FLOPs", "ms", "Spread", "Time", "GFLOP/s", "Bound"], [*rows, *time_sums(profile)])


def time_sums(profile: Profile) -> list[Row]:
    """The rows that lead from the layers' times to the latency."""
    whole, latency, kernels = whole_seconds(profile), _latency(profile), _kernel_seconds(profile)

    def row(name: str, seconds: float, tone: Tone) -> Row:
        share = words.share(max(seconds, 0), whole)
        return Row([name, "", f"{seconds * 1e3:.3f}", "", share, "", ""], tone=tone)

    added = [row("(in no layer)", profile.unattributed_seconds, "quiet")] if profile.unattributed_seconds else []
    return [*added, row("(remainder)", latency - kernels, "quiet"), row("latency", latency, "strong")]


def whole_seconds(profile: Profile) -> float:
    """What the shares of time are shares of."""
    return max(_latency(profile), _kernel_seconds(profile))


def profile_facts(profile: Profile) -> list[Fact]:
    peak, bandwidth = profile.peak_flops_per_second, profile.bytes_per_second
    roof = " and ".join(
        f"{words.rounded(rate, unit)} ({'given' if given else 'measured here'})"
        for rate, unit, given in (
            (peak, "FLOP/s", profile.peak_flops_given),
            (bandwidth, "B/s", profile.bandwidth_given),
        )
    )
    return [
        Fact("Latency", [line for timing in profile.timings for line in _timing_lines(timing)], "strong"),
        Fact("Method", [f"{profile.threads} {'thread' if profile.threads == 1 else 'threads'}, after a warm-up"]),
        _remainder(profile),
        Fact("Roofline", [roof, f"a layer is bound by memory below {peak / bandwidth:,.1f} FLOPs per byte"]),
    ]


def _remainder(profile: Profile) -> Fact:
    latency, kernels = _latency(profile), _kernel_seconds(profile)
    if kernels > latency:
        lines = [
            f"the kernels add up to {kernels * 1e3:,.3f} ms, more than the latency: they are timed in other runs, "
            "with the profiler on. The shares are of their sum"
        ]
    else:
        lines = [
            f"{words.share(latency - kernels, latency) or '0%'} of the latency is in no kernel's median: "
            "stalls, the time between kernels, and the difference between runs with and without the profiler"
        ]
    if profile.stall_seconds <= _BUSY * kernels:
        return Fact("Remainder", lines)
    stalls = (
        f"the median profiled run lost {profile.stall_seconds * 1e3:,.3f} ms to stalls, each time in other kernels, "
        "as on a busy machine. Profile again when it is quiet"
    )
    return Fact("Remainder", [*lines, stalls], "warning")


def _latency(profile: Profile) -> float:
    """In the runtime that timed the layers."""
    return profile.timings[0].median_seconds


def _kernel_seconds(profile: Profile) -> float:
    return sum(layer.median_seconds for layer in profile.layers) + profile.unattributed_seconds


def _timing_lines(timing: Timing) -> list[str]:
    median, low, high = (
        f"{seconds * 1e3:,.3f}"
        for seconds in (timing.median_seconds, timing.lower_quartile_seconds, timing.upper_quartile_seconds)
    )
    return [
        f"{timing.runtime}: {median} ms, {timing.flops_per_second / 1e9:,.2f} GFLOP/s",
        f"(the median of {timing.runs:,} runs; quartiles {low} and {high} ms)",
    ]
