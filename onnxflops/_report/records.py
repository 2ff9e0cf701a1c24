"""Frozen dataclasses to and from JSON values. pydantic would do it, but its import would slow every run."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from operator import attrgetter
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from onnxflops_ir.errors import ModelError

SCHEMA_VERSION = 1
Record = TypeVar("Record")
_PLAIN = frozenset({str, int, float, bool, type(None)})


class RecordError(Exception):
    """A JSON value does not have the record's form."""


def to_dict(record: Any) -> dict[str, Any]:
    names, read = _reader(record.__class__)
    return {
        name: value if type(value) in _PLAIN else _to_json(value)
        for name, value in zip(names, read(record), strict=True)
    }


@cache
def _reader(kind: Any) -> tuple[tuple[str, ...], Callable[[Any], tuple[Any, ...]]]:
    """A record has at least two fields."""
    return tuple(kind.__dataclass_fields__), attrgetter(*kind.__dataclass_fields__)


def _to_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    return [x if type(x) in _PLAIN else _to_json(x) for x in value] if isinstance(value, tuple) else to_dict(value)


def read_stored(kind: type[Record], data: Mapping[str, Any]) -> Record:
    """Read a JSON report or comparison. Raises ModelError if it is of another version, or malformed."""
    version = data.get("schema_version")
    if version != SCHEMA_VERSION:
        raise ModelError(
            f"The report has schema_version {version!r}; this onnxflops reads {SCHEMA_VERSION}. Upgrade it."
        )
    try:
        return from_dict(kind, data)
    except RecordError as error:
        raise ModelError(f"This is not a whole onnxflops report: {error}. Count the model again.") from None


def from_dict(kind: type[Record], data: Any, where: str = "") -> Record:
    """Fields that the record does not know are passed over; those with a default may be missing."""
    if not isinstance(data, Mapping):
        raise RecordError(f"'{where.rstrip('.')}' is not an object")
    values = {}
    for name, hint, required in _fields(kind):  # type: ignore[arg-type]
        if name in data:
            values[name] = _from_json(hint, data[name], where + name)
        elif required:
            raise RecordError(f"'{where}{name}' is missing")
    return kind(**values)


@cache
def _fields(kind: Any) -> list[tuple[str, Any, bool]]:
    hints = get_type_hints(kind)
    return [(f.name, hints[f.name], f.default is dataclasses.MISSING) for f in dataclasses.fields(kind)]


def _from_json(hint: Any, value: Any, where: str) -> Any:
    if type(value) is hint or (hint is float and type(value) is int):
        return value
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        try:
            return _from_json(arguments[0], value, where)
        except RecordError as error:
            with contextlib.suppress(RecordError):
                return _from_json(arguments[1], value, where)
            raise error from None
    if origin is Literal and value in arguments:
        return value
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_from_json(arguments[0], item, where) for item in value)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return from_dict(hint, value, f"{where}.")
    raise RecordError(f"'{where}' cannot be {value!r:.40}")
