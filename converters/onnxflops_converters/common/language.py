"""What the user asks of a language model, and how a front end lets the backend look at its steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from onnxflops_ir.errors import ModelError

Step = TypeVar("Step")
Other = TypeVar("Other")
MOST_TOKENS = 2**25


class CachePart(NamedTuple):
    dtype: str
    is_state: bool = False  # of a recurrent layer, and not an attention's keys or values
    heads: int = 0  # of keys or values


Cache = Mapping[CachePart, int]  # in elements


@dataclass(frozen=True)
class TokenRequest:
    prompt: int | None = None
    generate: int | None = None

    def __bool__(self) -> bool:
        return self.prompt is not None or self.generate is not None

    def notes(self) -> list[str]:
        return [] if self.prompt else ["The prompt was taken as one token; --prompt gives its length."]


@dataclass(frozen=True)
class Decoder(Generic[Step]):
    """A model that writes one token at a time. A context is the number of tokens that its decoder has read."""

    start: int  # the context after the prompt
    cache: Callable[[int], Cache]  # at a context
    step: Callable[[int], Step]  # the reading of one more token, from a context
    positions: int | None  # the longest context that the model is made for
    reach: Callable[[], int | None] = lambda: None  # past this context, a look at a step would take too long
    cache_type: str = ""  # of the keys and values, if the checkpoint names one
    odd_steps: tuple[int, ...] = ()  # the contexts whose step may be unlike both of its neighbours


@dataclass(frozen=True)
class Language(Generic[Step]):
    """It comes with the graph of the pass over the prompt."""

    batch: int
    prompt: int
    generated: int
    decoder: Decoder[Step] | None
    has_encoder: bool = False

    def map(self, change: Callable[[Step], Other]) -> Language[Other]:
        if (own := self.decoder) is None:
            return Language(self.batch, self.prompt, self.generated, None, self.has_encoder)
        decoder: Decoder[Other] = Decoder(**{**vars(own), "step": lambda at: change(own.step(at))})
        return Language(self.batch, self.prompt, self.generated, decoder, self.has_encoder)


def positions_note(tokens: int, positions: int | None, *, is_table: bool) -> list[str]:
    """A table of positions ends. Positions that are computed go on, although the model was not trained on them."""
    if positions is None or tokens <= positions:
        return []
    if is_table:
        raise ModelError(
            f"The model would read {tokens:,} tokens, and has only {positions:,} positions. Give a shorter --prompt "
            "or --generate."
        )
    return [f"The model reads {tokens:,} tokens, more than the {positions:,} positions that it is made for."]
