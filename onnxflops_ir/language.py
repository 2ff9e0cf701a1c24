"""How a front end lets the backend look at a language model's decoding steps and its KV cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

Step = TypeVar("Step")
Other = TypeVar("Other")


class CachePart(NamedTuple):
    dtype: str
    is_state: bool = False  # of a recurrent layer, and not an attention's keys or values
    heads: int = 0  # of keys or values


Cache = Mapping[CachePart, int]  # in elements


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
    """The token counts of a language model's run, and its decoder. It accompanies the graph of the prefill."""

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
