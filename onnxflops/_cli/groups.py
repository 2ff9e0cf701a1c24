"""Let a typer command take a NamedTuple of options, so that options which commands share are declared once."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each NamedTuple parameter's fields in its place, and the command gets the NamedTuple."""
    own = _parameters(command)
    groups = {item.name: item.annotation for item in own if hasattr(item.annotation, "_fields")}
    flat = [field for item in own for field in (_parameters(groups[item.name]) if item.name in groups else [item])]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(*map(given.pop, group._fields))
        command(**given)

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in flat}
    return run


@functools.cache
def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    return [item.replace(kind=item.KEYWORD_ONLY) for item in inspect.signature(function).parameters.values()]
