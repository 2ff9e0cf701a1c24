"""What it takes to price a graph as another tool would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxflops._ir.cost import Cost
from onnxflops._ir.graph import Graph, Node


@dataclass(frozen=True)
class Pricing:
    """A convention's prices for one graph as written."""

    # Of one run of a node that works on the data. Raises UncountableError.
    price: Callable[[Node], Cost]
    # Called after all nodes are priced: where the total is knowingly not the tool's, one sentence each.
    notes: Callable[[], Sequence[str]] = tuple


@dataclass(frozen=True)
class Convention:
    name: str
    rule: str  # in one line of at most 68 characters
    prepare: Callable[[Graph], Pricing]
    flops_per_mac: int = 2
