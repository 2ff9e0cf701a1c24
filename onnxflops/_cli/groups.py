"""Let a typer command take a dataclass of options, so that options which commands share are declared once."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each dataclass parameter's fields in its place, and the command gets the dataclass."""
    own = inspect.signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {
        name: item.annotation for name, item in own.items() if dataclasses.is_dataclass(item.annotation)
    }
    fields = {name: _parameters(group) for name, group in groups.items()}
    flat = [field for name, item in own.items() for field in fields.get(name, [item])]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields[name]})
        command(**given)

    run.__signature__ = inspect.Signature([item.replace(kind=item.KEYWORD_ONLY) for item in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in flat}
    return run


def _parameters(group: Any) -> list[inspect.Parameter]:
    hints = inspect.get_annotations(group, eval_str=True)
    kind = inspect.Parameter.KEYWORD_ONLY
    return [
        inspect.Parameter(f.name, kind, default=f.default, annotation=hints[f.name]) for f in dataclasses.fields(group)
    ]
