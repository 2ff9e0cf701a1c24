"""The calls of modules and functions in a PyTorch run, which some tools price in place of ops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

Shape = tuple[int, ...]


class NoFigureError(Exception):
    """What a tool would print for a call cannot be known. The message says which call."""


@dataclass(frozen=True, eq=False)
class Call:
    """In its values a tensor is its shape, as a tuple, and any other sequence is a list."""

    names: tuple[str, ...]  # a function's ("F.relu"), or those of a module's class and its bases ("nn.Conv2d")
    args: Sequence[Any]
    keywords: Mapping[str, Any]
    result: Any
    settings: Mapping[str, Any] = field(default_factory=dict)  # the module's attributes and parameters
    parameters: Mapping[str, int | None] = field(default_factory=dict)  # the elements of its own, less pruned ones
    is_leaf: bool = True
    is_frozen: bool = False
    places: int = 0  # how many parents hold the module, counted along every path from the root
    # How often the function was looked up in torch: `a.matmul(b)` once, and `a @ b` never. None if it cannot be told.
    looked_up: int | None = 0
    sources: frozenset[str] = frozenset()  # the `Origin.node` of all that ran in it
    inner: tuple[Call, ...] = ()

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def class_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_function(self) -> bool:
        return len(self.names) == 1

    def argument(self, index: int, keyword: str = "") -> Any:
        return self.args[index] if index < len(self.args) else self.keywords.get(keyword)

    def operand(self, index: int = 0, keyword: str = "", rank: int = 0) -> Shape:
        """The shape of a tensor that is given by position or by this keyword, with at least `rank` axes."""
        return self._shape(self.argument(index, keyword), rank)

    def output(self, rank: int = 0) -> Shape:
        """The shape of the result, or of the first of several."""
        result = self.result
        while isinstance(result, list) and result:
            result = result[0]
        return self._shape(result, rank)

    @property
    def outputs(self) -> int:
        return prod(self.output())

    def setting(self, name: str) -> Any:
        if name not in self.settings:
            raise NoFigureError(f"a {self.class_name} without `{name}`")
        return self.settings[name]

    def _shape(self, value: Any, rank: int) -> Shape:
        if not isinstance(value, tuple) or len(value) < rank:
            raise NoFigureError(f"{self.class_name} as it is called here")
        return value


def every_call(calls: Sequence[Call]) -> Iterator[Call]:
    """Each one after those inside it."""
    for call in calls:
        yield from every_call(call.inner)
        yield call
