"""What a model declares about its inputs, what the user gave, and the result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from onnxflops_converters.common.inputs.dimensions import Dim
from onnxflops_ir.network import Input


class GivenShape(NamedTuple):
    name: str | None
    shape: tuple[int | None, ...]
    dtype: str | None = None


@dataclass(frozen=True)
class InputRequest:
    """What the user said about the inputs."""

    shapes: tuple[GivenShape, ...] = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    batch: int | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    # The options serve several models: move the channels to where this one has them, and pass over names it lacks.
    shared: bool = False

    @property
    def names(self) -> list[str]:
        """Every tensor name that the user mentioned."""
        named = [given.name for given in self.shapes if given.name is not None]
        return list(dict.fromkeys([*named, *self.values, *self.data]))


@dataclass(frozen=True)  # and no tuple, since it stands as a leaf in nested arguments
class DeclaredInput:
    """An input as the model declares it. A dimension is a size, a symbol or None; `shape` is None for any rank."""

    name: str
    shape: tuple[Dim, ...] | None
    dtype: str | None
    aliases: tuple[str, ...] = ()


class Pinned(NamedTuple):
    inputs: tuple[Input, ...]
    dims: Mapping[str, int]
    notes: tuple[str, ...]


def find_input(declared: Sequence[DeclaredInput], name: str) -> DeclaredInput | None:
    """The input that the user means by `name`; TensorFlow's `x` and `x:0` are the same."""
    exact = [item for item in declared if item.name == name]
    loose = [
        item
        for item in declared
        if name.removesuffix(":0") in [known.removesuffix(":0") for known in (item.name, *item.aliases)]
    ]
    return next(iter(exact or loose), None)
