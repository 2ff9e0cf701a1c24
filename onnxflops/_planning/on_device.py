"""A report's `device`: whether the model fits, the least time that the peaks allow, and the speed to expect."""

from __future__ import annotations

from dataclasses import replace

from onnxflops._count.language.generation import work_of
from onnxflops._count.method import Method
from onnxflops._planning.capacity import with_capacity
from onnxflops._planning.estimate import with_estimate
from onnxflops._planning.roofline import Roofline, decode_work, peaks_for
from onnxflops._planning.target import Target
from onnxflops._report.results import Report
from onnxflops._report.serving import OnDevice, Tokens
from onnxflops_ir.errors import ModelError

_USUAL_MFU = 0.4


def on_device(report: Report, target: Target, method: Method) -> Report:
    tokens, gpus = report.tokens, target.gpus
    if gpus > 1 and not report.training:
        _check_split(tokens, gpus)
    if (device := target.device) is None:
        return report
    peaks = peaks_for(report, device, method, target.recipe.compute_type)
    result = OnDevice(
        device.name, peaks.main, peaks.main_type, device.bandwidth, device.memory, None,
        gpus=gpus, sold_memory_gb=device.sold_gb, bound_type=peaks.narrow_type,
    )  # fmt: skip
    if report.totals.memory.weight_bytes is not None or report.step:
        roofline = Roofline(peaks.fastest, device.bandwidth, 1 if report.training else gpus)
        result = replace(result, least_seconds=roofline.seconds(tokens.prefill if tokens else work_of(report, 0)))
        result = with_capacity(result, report)
        if tokens and tokens.contexts:
            work, steps = decode_work(tokens)
            time = roofline.seconds(work)
            result = replace(result, most_tokens_per_second=tokens.batch * steps / time if time else None)
            result = with_estimate(result, report, device, peaks.mean)
    report = replace(report, device=_with_utilization(result, report, target.tokens_per_second))
    return report if target.train_tokens is None else _with_hours(report, target.train_tokens, target.mfu)


def _with_hours(report: Report, train_tokens: int, mfu: float | None) -> Report:
    device, tokens = report.device, report.tokens
    if tokens is None:
        raise ModelError("--train-tokens is for a model that reads tokens. Add --prompt, or leave it out.")
    assert report.step and device and device.peak_flops_per_second
    mfu = mfu or device.mfu or _USUAL_MFU
    seconds = (
        train_tokens * (tokens.flops_per_token - _recomputed(report, tokens)) / (mfu * device.peak_flops_per_second)
    )
    return replace(report, step=replace(report.step, gpu_hours=seconds / 3600, train_tokens=train_tokens, mfu=mfu))


def _recomputed(report: Report, tokens: Tokens) -> int:
    """FLOPs for each token. MFU leaves them out, since they are no work of the model's."""
    return sum(node.flops for node in report.nodes if node.recomputed) // (tokens.batch * tokens.prompt)


def _check_split(tokens: Tokens | None, gpus: int) -> None:
    if tokens is None:
        raise ModelError("--gpus splits a language model, or a training step. Add --prompt or --training.")
    if tokens.heads % gpus:
        sizes = ", ".join(str(size) for size in range(1, tokens.heads + 1) if tokens.heads % size == 0)
        raise ModelError(f"The model's {tokens.heads} attention heads cannot be split over {gpus} GPUs. Give {sizes}.")


def _with_utilization(result: OnDevice, report: Report, rate: float | None) -> OnDevice:
    if rate is None:
        return result
    if (tokens := report.tokens) is None or result.peak_flops_per_second is None:
        raise ModelError("--tokens-per-second needs a model that reads tokens, and a device's peak. Leave it out.")
    is_writing = tokens.generated > 1
    dense = tokens.decode.flops / (tokens.batch * (tokens.generated - 1)) if is_writing else tokens.flops_per_token
    unmasked = None if is_writing else tokens.unmasked_flops_per_token
    share = rate / (result.peak_flops_per_second * result.gpus)
    own = 1 - _recomputed(report, tokens) / max(tokens.flops_per_token, 1)
    return replace(
        result, tokens_per_second=rate, mfu=dense * own * share, unmasked_mfu=unmasked and unmasked * own * share
    )
