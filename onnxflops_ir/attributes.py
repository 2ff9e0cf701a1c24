"""A node's attributes as Python values, and the way to and from their protobuf form."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import onnx
from onnx import helper


class Attributes(dict[str, Any]):
    """It is never changed, so nodes share it. A subgraph is no attribute here, but one of a step's `bodies`."""

    __slots__ = ("_protos", "key")
    key: Hashable  # equal for equal attributes
    _protos: Sequence[onnx.AttributeProto] | None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Attributes:
        """An attribute that is None is left out."""
        made = cls({name: _plain(value) for name, value in given.items() if value is not None})
        made.key, made._protos = repr(made), None
        return made

    @classmethod
    def read(cls, protos: Sequence[onnx.AttributeProto], key: Hashable) -> Attributes:
        made = cls({proto.name: _value(proto) for proto in protos})
        made.key, made._protos = key, protos
        return made

    def protos(self) -> Sequence[onnx.AttributeProto]:
        if self._protos is None:
            self._protos = [helper.make_attribute(name, value) for name, value in self.items()]
        return self._protos


def _value(proto: onnx.AttributeProto) -> Any:
    try:
        value = helper.get_attribute_value(proto)
    except ValueError:  # it has no type, or refers to an attribute of a function that is not there
        return None
    return _plain(value) if proto.type in (proto.STRING, proto.STRINGS) else value


def _plain(value: Any) -> Any:
    if type(value) in (int, float, str):
        return value
    if type(value) is list and {*map(type, value)} == {int}:
        return value.copy()
    converters: tuple[tuple[type, Callable[[Any], Any]], ...] = (
        (Integral, int),
        (Real, float),
        (bytes, lambda text: text.decode(errors="replace")),
        (Iterable, lambda items: [item if type(item) is int else _plain(item) for item in items]),
    )
    return next((convert(value) for kind, convert in converters if isinstance(value, kind)), value)


NO_ATTRIBUTES = Attributes.of({})
