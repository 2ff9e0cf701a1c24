"""What fits a device's memory, as a serving engine holds it: attention is fused, and prompts are read in pieces."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from operator import attrgetter

from onnxflops._planning.training.fitting import needed_bytes
from onnxflops._report.results import Report
from onnxflops._report.serving import OnDevice, Tokens, bytes_on_one

_PIECE = 2048  # tokens that an engine reads at once
_ENDLESS = 2**40
_MOST_GPUS = 1024


def with_capacity(result: OnDevice, report: Report) -> OnDevice:
    tokens, memory, gpus = report.tokens, result.memory_bytes, result.gpus
    if tokens is None or report.step:
        needed = (report.totals.memory.weight_bytes or 0) + _activations(report)
        needed = needed_bytes(report.step.peak_bytes) if report.step else needed
        return replace(result, needed_bytes=needed, fits=None if memory is None else needed <= memory)
    needed = _needed(report, tokens, gpus, tokens.batch)
    if memory is None:
        return replace(result, needed_bytes=needed)
    result = replace(result, needed_bytes=needed, fits=needed <= memory)
    if needed > memory:
        sizes = (size for size in range(gpus + 1, _MOST_GPUS + 1) if tokens.heads % size == 0)
        fitting = (size for size in sizes if _needed(report, tokens, size, tokens.batch) <= memory)
        result = replace(result, least_gpus=next(fitting, None))
    sequences = _largest(lambda batch: _needed(report, tokens, gpus, batch) <= memory, _ENDLESS)
    result = replace(result, most_sequences=sequences)
    if not tokens.contexts:
        return result
    most = tokens.positions or _ENDLESS
    longest = _largest(lambda n: _needed(report, tokens, gpus, tokens.batch, n) <= memory, most)
    return replace(
        result,
        longest_context=longest if longest < _ENDLESS else None,
        context_limit="memory" if longest < most else "positions" if tokens.positions else None,
    )


def _needed(report: Report, tokens: Tokens, gpus: int, batch: int, context: int = 0) -> int:
    """A model without a cache reads all its prompts at once, and an encoder at least a whole one."""
    least = Fraction(tokens.prompt if tokens.has_encoder else min(_PIECE, tokens.prompt), tokens.prompt)
    in_piece = max(Fraction(max(_PIECE, batch), tokens.prefill_length), least)  # in prompts
    at_once = in_piece if tokens.contexts and in_piece < batch else batch
    activations = _activations(report) * at_once // tokens.batch
    weights = -(-(report.totals.memory.weight_bytes or 0) // gpus)
    cache = cache_at(tokens, context, gpus) if context else bytes_on_one(tokens.cache_groups, gpus)
    return weights + round(cache * batch / tokens.batch) + activations


def _activations(report: Report) -> int:
    return (report.peak and report.peak.fused_bytes) or 0


def _largest(fits: Callable[[int], bool], most: int) -> int:
    return bisect_left(range(1, most + 1), True, key=lambda size: not fits(size))


def cache_at(tokens: Tokens, length: int, gpus: int) -> float:
    """The batch's cache on one device: on the line through the two contexts around the length, or the nearest two."""
    contexts = tokens.contexts
    index = min(max(bisect_left(contexts, length, key=attrgetter("tokens")), 1), len(contexts) - 1)
    low, high = contexts[index - 1], contexts[index]
    first, last = bytes_on_one(low.cache_groups, gpus), bytes_on_one(high.cache_groups, gpus)
    return first + (last - first) * (length - low.tokens) / max(high.tokens - low.tokens, 1)
