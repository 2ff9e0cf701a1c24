"""Sizes and guards that an export stores as Python or SymPy source. They are parsed, and never executed."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Div: operator.truediv,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: all,
    ast.Or: any,
}
_INFIX = {"Add": " + ", "Mul": "*", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}


def from_sympy(source: str) -> str | None:
    """`Mul(Integer(2), Symbol('s0', integer=True))` as `2*s0`; None for anything but arithmetic."""
    try:
        return _infix(ast.parse(source, mode="eval").body, outermost=True)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _infix(tree: ast.expr, outermost: bool = False) -> str:
    match tree:
        case ast.Call(func=ast.Name("Symbol"), args=[ast.Constant(str(name))]) if name.isidentifier():
            return name
        case ast.Call(func=ast.Name("Integer"), args=[number]):
            return str(int(ast.literal_eval(number)))
        case ast.Call(func=ast.Name("Max" | "Min" as name), args=args):
            return f"{name.lower()}({', '.join(map(_infix, args))})"
        case ast.Call(func=ast.Name(name), args=args) if name in _INFIX:
            text = _INFIX[name].join(map(_infix, args))
            return text if outermost else f"({text})"
    raise ValueError(tree)


def evaluate(source: str, names: Mapping[str, int]) -> Any:
    """The value of arithmetic and comparisons over `names`, or None if `source` is anything else."""
    try:
        return _value(ast.parse(source, mode="eval").body, names)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError):
        return None


def _value(tree: ast.expr, names: Mapping[str, int]) -> Any:
    match tree:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Name(name) if name in names:
            return names[name]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand, names))
        case ast.BinOp(left, binary, right) if type(binary) in _OPERATORS:
            return _OPERATORS[type(binary)](_value(left, names), _value(right, names))
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
            return _OPERATORS[type(comparison)](_value(left, names), _value(right, names))
        case ast.BoolOp(connective, parts):
            return _OPERATORS[type(connective)](_value(part, names) for part in parts)
        case ast.Call(func=ast.Name("abs"), args=[operand]):
            return abs(_value(operand, names))
        case ast.Call(func=ast.Name("min" | "max" as name), args=args):
            return (min if name == "min" else max)(_value(arg, names) for arg in args)
    raise ValueError(tree)
