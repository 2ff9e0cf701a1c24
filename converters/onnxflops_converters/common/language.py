"""What the user asks of a language model."""

from __future__ import annotations

from typing import NamedTuple

from onnxflops_ir.errors import ModelError

MOST_TOKENS = 2**25


class TokenRequest(NamedTuple):
    prompt: int | None = None
    generate: int | None = None

    def __bool__(self) -> bool:
        return self.prompt is not None or self.generate is not None

    def notes(self) -> list[str]:
        return [] if self.prompt else ["The prompt was taken as one token; --prompt gives its length."]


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
