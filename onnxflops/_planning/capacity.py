"""What fits a device's memory, as a serving engine holds it: attention is fused, and prompts are read in pieces."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

from onnxflops._planning.training.fitting import needed_bytes
from onnxflops._report.results import Report
from onnxflops._report.serving import OnDevice, Tokens

_PIECE = 2048  # tokens that an engine reads at once
_ENDLESS = 2**40
_MOST_GPUS = 1024


def with_capacity(result: OnDevice, report: Report) -> OnDevice:
    tokens, memory, gpus = report.tokens, result.memory_bytes, result.gpus
    if tokens is None or report.step:
        needed = (report.totals.memory.weight_bytes or 0) + _activations(report)
        needed = needed_bytes(report.step.peak_bytes) if report.step else needed
        return replace(result, needed_bytes=needed, fits=None if memory is None else needed <= memory)
    each = tokens.cache_bytes / tokens.batch
    needed = _needed(report, tokens, gpus, tokens.batch, each)
    if memory is None:
        return replace(result, needed_bytes=needed)
    result = replace(result, needed_bytes=needed, fits=needed <= memory)
    if needed > memory:
        sizes = (size for size in range(gpus + 1, _MOST_GPUS + 1) if tokens.heads % size == 0)
        fitting = (size for size in sizes if _needed(report, tokens, size, tokens.batch, each) <= memory)
        result = replace(result, least_gpus=next(fitting, None))
    sequences = _largest(lambda batch: _needed(report, tokens, gpus, batch, each) <= memory, _ENDLESS)
    result = replace(result, most_sequences=sequences)
    if not tokens.contexts:
        return result
    most = tokens.positions or _ENDLESS
    longest = _largest(lambda n: _needed(report, tokens, gpus, tokens.batch, _cache_at(tokens, n)) <= memory, most)
    return replace(
        result,
        longest_context=longest if longest < _ENDLESS else None,
        context_limit="memory" if longest < most else "positions" if tokens.positions else None,
    )


def cache_on_one(tokens: Tokens, gpus: int, cache: float) -> float:
    """Of one sequence's cache, what one device holds. A head is never split, so keys with few are repeated."""
    heads, state = tokens.cache_heads or gpus, min(tokens.state_bytes / tokens.batch, cache)
    return (cache - state) * -(-heads // gpus) / heads + state / gpus


def _needed(report: Report, tokens: Tokens, gpus: int, batch: int, cache_of_one: float) -> int:
    """A model without a cache reads all its prompts at once, and an encoder at least a whole one."""
    read = batch * tokens.prompt
    at_once = min(read, max(_PIECE, batch, tokens.prompt if tokens.has_encoder else 0)) if tokens.contexts else read
    activations = _activations(report) * at_once // (tokens.batch * tokens.prompt)
    weights = -(-(report.totals.memory.weight_bytes or 0) // gpus)
    return weights + round(batch * cache_on_one(tokens, gpus, cache_of_one)) + activations


def _activations(report: Report) -> int:
    return (report.peak and report.peak.fused_bytes) or 0


def _largest(fits: Callable[[int], bool], most: int) -> int:
    return bisect_left(range(1, most + 1), True, key=lambda size: not fits(size))


def _cache_at(tokens: Tokens, length: int) -> float:
    """Of one sequence: on the line through the two contexts around the length, or the nearest two."""
    contexts = tokens.contexts
    index = min(max(bisect_left(contexts, length, key=attrgetter("tokens")), 1), len(contexts) - 1)
    low, high = contexts[index - 1], contexts[index]
    rise = (high.cache_bytes - low.cache_bytes) * (length - low.tokens) // max(high.tokens - low.tokens, 1)
    return (low.cache_bytes + rise) / tokens.batch
