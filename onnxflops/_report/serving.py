"""A report's `tokens` and `device`: a language model's prefill and decode, and how they fit a device."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Work:
    macs: int = 0
    flops: int = 0
    least_bytes: int = 0  # that must move: in each pass the unmasked cache, and once the weights that one token uses
    dense_bytes: int = 0  # of the weights that a pass reads whatever the routing
    expert_bytes: int = 0  # of all routed experts, in each pass
    active_expert_bytes: int = 0  # of those that one token uses
    unmasked_macs: int | None = None


@dataclass(frozen=True, slots=True)
class CacheGroup:
    heads: int  # of its keys and values; 0 for what splits evenly, such as a recurrent state
    bytes: int


def bytes_on_one(cache: Iterable[CacheGroup], gpus: int) -> float:
    """The bytes that one device holds. A head is never split, so keys with few are repeated."""
    return sum(x.bytes * -(-x.heads // gpus) / x.heads if x.heads else x.bytes / gpus for x in cache)


@dataclass(frozen=True, slots=True)
class Context:
    """The step that brings each sequence of the batch to this many tokens."""

    tokens: int
    cache_bytes: int
    activation_bytes: int
    step: Work
    cache_groups: tuple[CacheGroup, ...] = ()


@dataclass(frozen=True, slots=True)
class Tokens:
    """A language model's figures. All but those per token are for the whole batch."""

    prompt: int
    generated: int
    batch: int
    flops_per_token: int  # of those that the model reads: the prompt, and all that it writes but the last
    prefill: Work
    decode: Work
    cache_bytes: int = 0  # after the last step
    cache_bytes_per_token: int = 0  # while no window is full
    unmasked_flops_per_token: int | None = None
    context: int = 0  # the tokens that the decoder has read after the last step
    positions: int | None = None  # the longest context that the model is made for
    contexts: tuple[Context, ...] = ()  # between two of them, the cache and a step's work are linear
    heads: int = 0  # the greatest common divisor of the attentions' numbers of heads; 0 without attention
    state_bytes: int = 0  # of recurrent layers, which are a part of `cache_bytes`
    has_sparse_attention: bool = False  # an indexer picks the keys that a query sees
    has_encoder: bool = False  # contexts are then those of the decoder alone
    cache_type: str | None = None  # as it was given
    cache_groups: tuple[CacheGroup, ...] = ()  # `cache_bytes` by the number of heads
    prefill_length: int = 0  # the prompt with its padding, or an encoder's sequence if that is longer


@dataclass(frozen=True, slots=True)
class Speed:
    """Tokens written a second, by all requests of a batch."""

    batch: int
    expected: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class OnDevice:
    """Bytes and peaks are those of one device. A figure is None if the device or the model does not give it."""

    name: str
    peak_flops_per_second: float | None  # in `peak_type`
    peak_type: str  # that of most of the model's MACs
    bytes_per_second: float | None
    memory_bytes: int | None
    needed_bytes: int | None  # weights, cache and activations, as an engine holds them; in training, the step's peak
    fits: bool | None = None
    least_seconds: float | None = None  # of one pass; for a generation, until each request has its first token
    most_tokens_per_second: float | None = None  # written, by the whole batch
    longest_context: int | None = None
    context_limit: Literal["memory", "positions"] | None = None
    tokens_per_second: float | None = None  # as it was given
    mfu: float | None = None
    unmasked_mfu: float | None = None
    gpus: int = 1
    sold_memory_gb: int | None = None
    least_gpus: int | None = None  # on which it would fit, if it does not
    most_sequences: int | None = None
    expected_tokens_per_second: float | None = None
    expected_range: tuple[float, ...] | None = None  # low and high
    unmeasured: tuple[str, ...] = ()  # what the estimate has no measurements of, which widens its range
    speeds: tuple[Speed, ...] = ()  # at other batches that fit
    bound_type: str = ""  # whose peak the bounds take, if quantized weights allow a faster one
