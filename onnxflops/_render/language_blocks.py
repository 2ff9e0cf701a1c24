"""What a report says of a language model's tokens, and of a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from onnxflops._render import words
from onnxflops._render.blocks import Fact, Row, Table, Tone
from onnxflops._render.training_blocks import remedy_lines
from onnxflops._report.results import Report

if TYPE_CHECKING:
    from onnxflops._report.comparison import Comparison
    from onnxflops._report.serving import OnDevice, Tokens, Work

_MOST_COLUMNS = 5


def token_facts(report: Report) -> list[Fact]:
    if (tokens := report.tokens) is None:
        return []
    bound = words.at_least(report)

    def work(item: Work) -> str:
        return f"{bound}{words.rounded(item.macs, 'MACs')}, {bound}{words.rounded(item.flops, 'FLOPs')}"

    per_token = f"{bound}{words.rounded(tokens.flops_per_token, 'FLOPs')}"
    if tokens.unmasked_flops_per_token is not None:
        per_token += f"; {bound}{words.rounded(tokens.unmasked_flops_per_token, 'FLOPs')} without masked scores"
    facts = [Fact("Tokens", [_asked(tokens)]), Fact("Per token", [per_token])]
    if tokens.generated:
        facts.append(Fact("Prefill", [work(tokens.prefill)]))
        facts.append(Fact("Decode", [f"{work(tokens.decode)}, in {tokens.generated - 1:,} steps"]))
    if tokens.cache_bytes:
        each = tokens.cache_bytes_per_token
        until = " until a window fills" if tokens.cache_bytes < each * tokens.context * tokens.batch else ""
        growth = f"each token adds {each:,} B{until}" if each else "it is fixed"
        facts.append(Fact("Cache", [f"{words.rounded(tokens.cache_bytes, 'B')}; {growth}"]))
    return facts


def _asked(tokens: Tokens) -> str:
    written = f", {tokens.generated:,} written" if tokens.generated else ""
    return f"{tokens.prompt:,} read{written}" + (f", in each of {tokens.batch:,} sequences" if tokens.batch > 1 else "")


def device_facts(report: Report) -> list[Fact]:
    if (device := report.device) is None:
        return []
    facts = [Fact("Device", _described(device))]
    if bounds := list(_bounds(report, device)):
        unit = f", in {device.bound_type}" if device.bound_type else ""
        facts.append(Fact("Bound", [*bounds, f"from the peaks alone{unit}: no real run is faster"]))
    if device.mfu is not None:
        unmasked = "" if device.unmasked_mfu is None else f"; {device.unmasked_mfu:.1%} without masked scores"
        lines = [f"{device.mfu:.1%} of the peak at {device.tokens_per_second:,g} tokens a second{unmasked}"]
        is_impossible = (device.unmasked_mfu or device.mfu) > 1
        if is_impossible:
            lines.append("over 100%: give the number of --gpus, and the type that it runs in as --weight-type")
        facts.append(Fact("MFU", lines, "warning" if is_impossible else ""))
    if device.memory_bytes is not None:
        tone: Tone = "warning" if device.fits is None else "good" if device.fits else "bad"
        facts.append(Fact("Fits", list(_fit_lines(report, device)), tone))
    if device.expected_tokens_per_second and report.tokens:
        facts.append(Fact("Speed", list(_speed_lines(device, report.tokens.batch)), "strong"))
    return facts


def _fit_lines(report: Report, device: OnDevice) -> Iterator[str]:
    if device.needed_bytes is None:
        yield "unknown: the weights' bytes are not known"
        return
    if report.step:
        yield f"{_verdict(device)}: {words.size(device.needed_bytes)} with the allocator's slack and CUDA's context"
        yield from remedy_lines(report.step)
        return
    parts = "weights, cache and activations" if report.tokens else "weights and activations"
    each = f" on each of {device.gpus:,}" if device.gpus > 1 else ""
    yield f"{_verdict(device)}: {words.rounded(device.needed_bytes, 'B')} of {parts}{each}"
    if device.least_gpus:
        yield f"it fits with --gpus {device.least_gpus}"
    if device.most_sequences:
        yield f"most sequences of this length: {device.most_sequences:,}"
    if longest := _longest(report):
        yield f"longest context: {longest}"


def _speed_lines(device: OnDevice, batch: int) -> Iterator[str]:
    def about(share: int) -> str:
        rates = (device.expected_tokens_per_second or 0, *(device.expected_range or ()))
        expected, low, high = (words.roughly(rate / share) for rate in rates)
        return f"about {expected} tokens a second ({low} to {high})"

    yield from [f"{about(1)} in all", f"{about(batch)} for one request"] if batch > 1 else [about(1)]
    if device.unmeasured:
        yield f"the range is wide, since no measurements cover {' or '.join(device.unmeasured)}"
    if device.fits is False:
        yield "that is if it fitted"


def _described(device: OnDevice) -> list[str]:
    memory, rates = [], []
    if device.memory_bytes:
        sold = f" (sold as {device.sold_memory_gb} GB)" if device.sold_memory_gb else ""
        memory.append(words.size(device.memory_bytes) + sold)
    if device.peak_flops_per_second:
        rates.append(f"{words.rounded(device.peak_flops_per_second, 'FLOP/s')} in {device.peak_type}")
    rates += [words.rounded(device.bytes_per_second, "B/s")] if device.bytes_per_second else []
    name = f"{device.gpus:,} × {device.name}" if device.gpus > 1 else device.name
    return [": ".join([name, *memory]), *([", ".join(rates)] if rates else [])]


def _verdict(device: OnDevice) -> str:
    return "unknown" if device.fits is None else "yes" if device.fits else "no"


def _longest(report: Report) -> str:
    device, tokens = report.device, report.tokens
    if not (device and device.memory_bytes and device.needed_bytes and tokens and tokens.contexts):
        return ""
    if device.longest_context is None:
        return "any"
    limit = "all that the model is made for" if device.context_limit == "positions" else "limited by memory"
    unit = "decoder tokens" if tokens.has_encoder else "tokens with this prompt"
    return f"{device.longest_context:,} {unit}, {limit}" if device.longest_context else "none"


def _bounds(report: Report, device: OnDevice) -> Iterator[str]:
    if device.least_seconds is not None:
        batch = report.tokens.batch if report.tokens and report.tokens.generated else 0
        what = {0: "for this pass", 1: "to the first token"}.get(batch, f"until all {batch:,} have a first token")
        yield f"at least {_duration(device.least_seconds)} {what}"
    if device.most_tokens_per_second is not None:
        yield f"at most {words.rounded(device.most_tokens_per_second)} tokens written a second"


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:,.4g} {unit}"


def serving_table(comparison: Comparison) -> Table | None:
    """A column for each model, or for many a row. None if there is nothing of the kind to show."""
    columns = {
        f"#{place}": dict(_serving_figures(model))
        for place, model in enumerate(comparison.models, 1)
        if isinstance(model, Report) and (model.tokens or model.device or model.step)
    }
    labels = list(dict.fromkeys(label for figures in columns.values() for label in figures))
    if len(columns) > _MOST_COLUMNS:
        rows = [Row([name], "\n".join(f"{label}: {x}" for label, x in own.items())) for name, own in columns.items()]
        return Table(["Tokens and device"], rows)
    rows = [Row([label, *(figures.get(label, "") for figures in columns.values())]) for label in labels]
    return Table(["Tokens and device", *columns], rows) if columns else None


def _serving_figures(report: Report) -> Iterator[tuple[str, str]]:
    totals, tokens, device, bound = report.totals, report.tokens, report.device, words.at_least(report)

    def shown(label: str, figure: float | None, text: Callable[[float], str]) -> list[tuple[str, str]]:
        return [(label, text(figure))] if figure else []

    def work(flops: float) -> str:
        return bound + words.rounded(flops)

    size = words.size
    yield from shown("Active parameters", totals.active_params, lambda count: words.parameters(int(count)))
    yield from shown("Weights", totals.memory.weight_bytes, size)
    if tokens:
        yield "Read + written", f"{tokens.prompt:,} + {tokens.generated:,}"
        yield from shown("FLOPs per token", tokens.flops_per_token, work)
        yield from shown("Without masked scores", tokens.unmasked_flops_per_token, work)
        yield from shown("Prefill FLOPs", tokens.generated and tokens.prefill.flops, work)
        yield from shown("Decode FLOPs", tokens.decode.flops, work)
        yield from shown("Cache", tokens.cache_bytes, size)
        yield from shown("Cache per token", tokens.cache_bytes_per_token, size)
    if step := report.step:
        yield "Peak of a step", size(step.peak_bytes)
        yield from shown("Largest batch", step.largest_batch, "{:,}".format)
        yield from shown("GPU-hours", step.gpu_hours, lambda hours: words.roughly(hours, 3))
    if device:
        yield "Device", device.name
        yield from shown("Memory needed", device.needed_bytes, size)
        yield from [("Fits", _verdict(device))] if device.memory_bytes else []
        yield from [("Longest context", longest.partition(" ")[0])] if (longest := _longest(report)) else []
        yield from shown("Most sequences", device.most_sequences, "{:,}".format)
        yield from shown("Tokens a second, expected", device.expected_tokens_per_second, words.roughly)
        what = "First token" if tokens and tokens.generated else "One pass"
        yield from shown(f"{what}, bound", device.least_seconds, lambda time: f"≥ {_duration(time)}")
        yield from shown("Tokens a second, bound", device.most_tokens_per_second, lambda x: f"≤ {words.rounded(x)}")
        yield from shown("MFU", device.mfu, "{:.1%}".format)
