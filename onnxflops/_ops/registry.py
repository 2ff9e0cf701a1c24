"""The table from op to rule. The report, `onnxflops ops` and the docs all read it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from onnxflops._ir.cost import Cost, free
from onnxflops._ir.graph import Node

Family = Literal[
    "convolution", "matmul", "attention", "recurrent", "normalization", "activation",
    "elementwise", "reduction", "pooling", "signal", "other", "free",
]  # fmt: skip
CONTRACTING_FAMILIES = ("convolution", "matmul", "attention", "recurrent")
Price = Callable[[Node], Cost]


@dataclass(frozen=True)
class Rule:
    domain: str
    op: str
    family: Family
    price: Price
    description: str
    # Of a contraction: the inputs that are multiplied, data first and then weights.
    operands: tuple[int, ...] = ()


RULES: dict[tuple[str, str], Rule] = {}


def rule(*ops: str, family: Family, domain: str = "", operands: tuple[int, ...] = ()) -> Callable[[Price], Price]:
    """Register a function as the price of `ops`. The first paragraph of its docstring is the published formula."""

    def register(price: Price) -> Price:
        description = " ".join((inspect.getdoc(price) or "").split("\n\n")[0].split())
        for op in ops:
            add(Rule(domain, op, family, price, description, operands))
        return price

    return register


def declare_free(*ops: str, reason: str, domain: str = "") -> None:
    """Known to cost nothing, which is not the same as having no rule."""
    cost = free(reason)
    for op in ops:
        add(Rule(domain, op, "free", lambda node: cost, f"Free: {reason}."))


def add(new: Rule) -> None:
    if (new.domain, new.op) in RULES:
        raise ValueError(f"{qualified_name(new.domain, new.op)} already has a rule")
    RULES[new.domain, new.op] = new


def qualified_name(domain: str, op: str) -> str:
    return f"{domain}::{op}" if domain else op
