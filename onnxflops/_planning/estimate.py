"""The speed to expect of a good serving engine. benchmarks/fit_serving.py fits the constants to published runs."""

from __future__ import annotations

from dataclasses import replace
from math import log2
from typing import NamedTuple

from onnxflops._planning.capacity import cache_at
from onnxflops._planning.devices import Device
from onnxflops._planning.roofline import decode_work, needed_macs
from onnxflops._report.results import Report
from onnxflops._report.serving import OnDevice, Speed


class StepTimes(NamedTuple):
    """The parts of one step's time."""

    memory: float
    compute: float
    block: float
    doubling: float  # a block's all-reduces take longer with each doubling of the devices
    routing: float  # a block with experts sorts its tokens


_BANDWIDTH_SHARE, _PEAK_SHARE = 0.79, 0.48
# A step takes the sum of these, each times the amount that `amounts_of` gives. The last three are seconds.
COSTS = StepTimes(1 / _BANDWIDTH_SHARE, 1 / _PEAK_SHARE, 49e-6, 9e-6, 25e-6)
_RANGE = (0.64, 1.54)  # held for nine in ten runs of models that were left out of the fit
_UNMEASURED_RANGE = (0.4, 2.0)
_MEASURED_DEVICES = "NVIDIA data centre"
_LARGEST_PLOTTED_BATCH = 1024


def amounts_of(report: Report, batch: int, gpus: int, peak: float, bandwidth: float) -> StepTimes:
    """Seconds at the full bandwidth and the full peak, and numbers of blocks. The batch need not be the report's."""
    tokens = report.tokens
    assert tokens is not None
    (work, steps), scale = decode_work(tokens), batch / tokens.batch
    chosen = work.active_expert_bytes / work.expert_bytes if work.expert_bytes else 0
    reached = 1 - (1 - chosen) ** batch  # the share of the experts that a random routing reaches
    middle = tokens.context - steps // 2
    on_one = cache_at(tokens, middle, gpus) / max(cache_at(tokens, middle, 1), 1)
    cache = (work.least_bytes - work.dense_bytes - work.active_expert_bytes) * scale * on_one
    moved = ((work.dense_bytes + reached * work.expert_bytes) / gpus + cache) / steps
    # Each request that ends makes room for a new prompt.
    macs = needed_macs(work) / steps + (needed_macs(tokens.prefill) / tokens.generated if tokens.generated else 0)
    blocks = _blocks(report)
    return StepTimes(
        moved / bandwidth, 2 * scale * macs / gpus / peak, blocks, blocks * log2(gpus), blocks if chosen else 0
    )


def with_estimate(result: OnDevice, report: Report, device: Device, peak: float | None) -> OnDevice:
    tokens, bandwidth, bound = report.tokens, device.bandwidth, result.most_tokens_per_second
    if not (tokens and peak and bandwidth and bound):
        return result
    kinds = {
        "this kind of device": device.kind != _MEASURED_DEVICES,
        "recurrent layers": tokens.state_bytes,
        "sparse attention": tokens.has_sparse_attention,
        "a model with an encoder": tokens.has_encoder,
    }
    unmeasured = tuple(kind for kind, applies in kinds.items() if applies)
    low, high = _UNMEASURED_RANGE if unmeasured else _RANGE

    def speed(batch: int) -> Speed:
        amounts = amounts_of(report, batch, result.gpus, peak, bandwidth)
        expected = batch / sum(cost * amount for cost, amount in zip(COSTS, amounts, strict=True))
        return Speed(batch, expected, low * expected, high * expected)

    own, most = speed(tokens.batch), min(result.most_sequences or tokens.batch, _LARGEST_PLOTTED_BATCH)
    batches = sorted({tokens.batch, most, *(2**power for power in range(most.bit_length()))})
    return replace(
        result,
        expected_tokens_per_second=own.expected,
        expected_range=(own.low, min(own.high, bound)),
        unmeasured=unmeasured,
        speeds=tuple(map(speed, batches)),
    )


def _blocks(report: Report) -> int:
    """The numbered layers that a step runs."""
    decoding = [node for node in report.nodes if node.name.startswith("decode/")] or report.nodes
    working = {node.layer for node in decoding if node.macs}
    paths = (layer.path for layer in report.layers if layer.name in working)
    numbered = {next((path[: at + 1] for at, name in enumerate(path) if name[-1:].isdigit()), ()) for path in paths}
    return max(len(numbered - {()}), 1)
