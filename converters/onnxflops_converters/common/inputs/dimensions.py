"""Symbolic dimensions: which one is the batch, and what follows from those that are bound."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping

Dim = int | str | None

_NOT_A_BATCH = re.compile(r"seq|len|time|step|frame|sample|token|height|width|^[thwl]$", re.IGNORECASE)
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
# Exporters of language models write these for the attention mask, which spans the cache and all the new tokens.
_CACHE_AND_NEW_TOKENS = ("total_sequence_length", "past_sequence_length + 1")


def could_be_batch(dim: Dim) -> bool:
    """Whether an unknown leading dimension may be taken for the batch."""
    return dim is None or (_is_name(dim) and not _NOT_A_BATCH.search(str(dim)))


def is_named_batch(dim: Dim) -> bool:
    return _is_name(dim) and "batch" in str(dim).lower()


def _is_name(dim: Dim) -> bool:
    """Not an expression. Exporters write names such as `p2o.DynamicDimension.0` and `batch-size`."""
    return isinstance(dim, str) and not re.search(r"[+*(]|//|\s[-/]|-\d", dim)


def evaluate(symbol: str, bound: Mapping[str, int]) -> int | None:
    """The size of a name, or of an expression such as `past + new`, if the bound names decide it."""
    if symbol in bound:
        return bound[symbol]
    if symbol in _CACHE_AND_NEW_TOKENS and {"past_sequence_length", "sequence_length"} <= bound.keys():
        return bound["past_sequence_length"] + bound["sequence_length"]
    tree = _parse(symbol)
    try:
        size = None if tree is None else _evaluate_tree(tree, bound)
    except (KeyError, ZeroDivisionError):
        return None
    return size if size is not None and size >= 0 else None


def names_to_bind(symbols: Iterable[str]) -> list[str]:
    """The few names that decide all of `symbols`, in order of appearance."""
    names: dict[str, None] = {}
    for symbol in symbols:
        tree = None if is_named_batch(symbol) else _parse(symbol)
        parts = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)] if tree else [symbol]
        names.update(dict.fromkeys(parts))
    if {"past_sequence_length", "sequence_length"} <= names.keys():
        names.pop("total_sequence_length", None)
    return list(names)


def _parse(symbol: str) -> ast.expr | None:
    if not re.fullmatch(r"[\w\s+\-*/()]{1,200}", symbol):
        return None
    try:
        tree = ast.parse(symbol.strip(), mode="eval").body
    except SyntaxError:
        return None
    allowed = (ast.BinOp, ast.Name, ast.Constant, ast.Load, *_OPERATORS)
    return tree if all(isinstance(node, allowed) for node in ast.walk(tree)) else None


def _evaluate_tree(tree: ast.expr, bound: Mapping[str, int]) -> int:
    if isinstance(tree, ast.BinOp):
        return _OPERATORS[type(tree.op)](_evaluate_tree(tree.left, bound), _evaluate_tree(tree.right, bound))
    if isinstance(tree, ast.Constant) and isinstance(tree.value, int):
        return tree.value
    return bound[getattr(tree, "id", "")]
