"""The blocks that put measured time beside counted work."""

from __future__ import annotations

from onnxflops._render import words
from onnxflops._render.blocks import Fact, Row, Table
from onnxflops._report.results import Profile, Timing


def profile_table(profile: Profile) -> Table:
    whole = _kernel_seconds(profile)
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
    if rest := profile.unattributed_seconds:
        rows.append(Row(["(in no layer)", "", f"{rest * 1e3:.3f}", "", words.share(rest, whole)], tone="quiet"))
    return Table(["Layer", "FLOPs", "ms", "Spread", "Time", "GFLOP/s", "Bound"], rows)


def profile_facts(profile: Profile) -> list[Fact]:
    whole = _kernel_seconds(profile)
    named = words.share(whole - profile.unattributed_seconds, whole) or "0%"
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
        Fact("Method", [f"{profile.threads} threads, after a warm-up; named layers hold {named} of kernel time"]),
        Fact("Roofline", [roof, f"a layer is bound by memory below {peak / bandwidth:,.1f} FLOPs per byte"]),
    ]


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
