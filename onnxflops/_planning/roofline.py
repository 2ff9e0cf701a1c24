"""Whether a counted model fits a device, and the least time that the device's peaks allow."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Literal

from onnxflops._count.memory.precision import bytes_as
from onnxflops._planning.devices import Device
from onnxflops._planning.target import Target
from onnxflops._report.results import Context, OnDevice, Report, Tokens, Work
from onnxflops_ir.errors import ModelError

_ENDLESS = 2**40  # tokens


def on_device(report: Report, target: Target, weight_type: str | None) -> Report:
    if (device := target.device) is None:
        return report
    totals, tokens = report.totals, report.tokens
    memory = totals.memory
    peak_type, main_peak, peak = _peaks(report, device, weight_type)

    if (weight_bytes := memory.weight_bytes) is None:
        result = OnDevice(device.name, main_peak, peak_type, device.bandwidth, device.memory, needed_bytes=None)
        return replace(report, device=_with_utilization(result, tokens, target.tokens_per_second))

    def seconds(work: Work) -> float | None:
        """Other arithmetic, and activations that stay on the chip, may well take no time of their own."""
        times = [work.least_bytes / device.bandwidth] if device.bandwidth else []
        return max(times + ([2 * work.macs / peak] if peak else []), default=None)

    whole = Work(totals.macs, totals.flops, min(memory.weight_bytes_read, weight_bytes))
    needed = weight_bytes + memory.peak_activation_bytes + (tokens.cache_bytes if tokens else 0)
    # What training keeps for its backward pass is not counted, so only a "no" is certain.
    is_known = device.memory is not None and (needed > device.memory or not report.training)
    result = OnDevice(
        device.name,
        main_peak,
        peak_type,
        device.bandwidth,
        device.memory,
        needed,
        fits=needed <= (device.memory or 0) if is_known else None,
        least_seconds=seconds(tokens.prefill if tokens else whole),
    )
    if tokens and tokens.contexts:
        work, steps = _decode(tokens)
        time = seconds(work)
        result = replace(result, most_tokens_per_second=tokens.batch * steps / time if time else None)
        if device.memory is not None:
            longest, limit = _longest_context(report, tokens, device.memory - weight_bytes)
            result = replace(result, longest_context=longest, context_limit=limit)
    return replace(report, device=_with_utilization(result, tokens, target.tokens_per_second))


def _peaks(report: Report, device: Device, weight_type: str | None) -> tuple[str, float | None, float | None]:
    """The type of most MACs and its peak, and the rate for all the MACs, each at its own type's peak."""
    if not device.peaks:
        return "", None, None
    is_narrowed = weight_type is not None and bytes_as(256, weight_type) <= bytes_as(256, "float16")
    macs = {item.dtype: item.macs for item in report.totals.macs_by_dtype if item.macs} or {"float32": 1}
    by_cudnn = sum(node.macs for node in report.nodes if node.family in ("convolution", "recurrent"))
    if "tfloat32" in device.peaks and not is_narrowed and (tf32 := min(by_cudnn, macs.get("float32", 0))):
        macs |= {"float32": macs["float32"] - tf32, "tfloat32": tf32}
    peaks = {dtype: device.peak_for("bfloat16" if is_narrowed and dtype == "float32" else dtype) for dtype in macs}
    mean = sum(macs.values()) / sum(macs[dtype] / rate for dtype, (_, rate) in peaks.items())
    return *peaks[max(macs, key=macs.__getitem__)], mean


def _decode(tokens: Tokens) -> tuple[Work, int]:
    """The steps that ran, or else the one that would come next."""
    if tokens.generated > 1:
        return tokens.decode, tokens.generated - 1
    return next((x for x in tokens.contexts if x.tokens > tokens.context), tokens.contexts[-1]).step, 1


def _longest_context(
    report: Report, tokens: Tokens, capacity: int
) -> tuple[int | None, Literal["memory", "positions"] | None]:
    """A longer prompt is taken to be read in pieces, with no more activations than this run has."""
    memory = report.totals.memory

    def is_too_long(context: int) -> bool:
        activations = max(memory.peak_activation_bytes, _between(tokens.contexts, context, "activation_bytes"))
        return _between(tokens.contexts, context, "cache_bytes") + activations > capacity

    most = tokens.positions or _ENDLESS
    longest = bisect_left(range(1, most + 1), True, key=is_too_long)
    return (longest, "memory") if longest < most else (most, "positions") if tokens.positions else (None, None)


def _between(contexts: Sequence[Context], tokens: int, figure: str) -> int:
    """On the line through the two contexts around it, or the nearest two."""
    index = min(max(bisect_left(contexts, tokens, key=attrgetter("tokens")), 1), len(contexts) - 1)
    low, high = contexts[index - 1], contexts[index]
    start: int = getattr(low, figure)
    rise: int = getattr(high, figure) - start
    return start + rise * (tokens - low.tokens) // max(high.tokens - low.tokens, 1)


def _with_utilization(result: OnDevice, tokens: Tokens | None, rate: float | None) -> OnDevice:
    if rate is None:
        return result
    if tokens is None or result.peak_flops_per_second is None:
        raise ModelError("--tokens-per-second needs a model that reads tokens, and a device's peak. Leave it out.")
    is_writing = tokens.generated > 1
    dense = tokens.decode.flops / (tokens.batch * (tokens.generated - 1)) if is_writing else tokens.flops_per_token
    unmasked = None if is_writing else tokens.unmasked_flops_per_token
    share = rate / result.peak_flops_per_second
    return replace(result, tokens_per_second=rate, mfu=dense * share, unmasked_mfu=unmasked and unmasked * share)
