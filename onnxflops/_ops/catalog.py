"""The rules as a list, for `onnxflops ops`, and as the page docs/ops.md."""

from __future__ import annotations

from collections import defaultdict
from difflib import get_close_matches
from typing import get_args

from onnxflops._ir.errors import ModelError
from onnxflops._ops import RULES
from onnxflops._ops.registry import Family, Rule, qualified_name

_INTRODUCTION = """\
# Ops

Generated from the rules by `onnxflops ops --format markdown`.

I and O are the numbers of elements of the first input and the first output. FLOPs = 2 × MACs + arithmetic +
comparisons + transcendentals. A constant bias per channel inside a contraction is free. An op that is not on this
page is listed as uncounted, and makes the total a lower bound.
"""


def entries(op: str | None = None) -> list[Rule]:
    """Every rule, or those of one op, named with or without its domain and in any case."""
    rules = sorted(RULES.values(), key=lambda rule: (rule.domain, rule.op.lower()))
    if op is None:
        return rules
    wanted = op.lower()
    found = [rule for rule in rules if wanted in (rule.op.lower(), qualified_name(rule.domain, rule.op).lower())]
    if found:
        return found
    names = {rule.op.lower(): rule.op for rule in reversed(rules)}
    close = [names[name] for name in get_close_matches(wanted.rpartition("::")[2], names)]
    hint = f"Did you mean {' or '.join(close)}? " if close else ""
    raise ModelError(f"There is no rule for the op '{op}'. {hint}`onnxflops ops` lists them all.")


def markdown() -> str:
    """One table per domain, with one row for all the ops of a family that share a formula."""
    domains: dict[str, dict[tuple[Family, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for rule in entries():
        domains[rule.domain][rule.family, rule.description].append(rule.op)
    lines = [_INTRODUCTION]
    for domain, rows in domains.items():
        lines += [f"## {domain or 'ai.onnx'}", "", "| Family | Ops | Cost |", "| --- | --- | --- |"]
        for family, description in sorted(rows, key=lambda row: get_args(Family).index(row[0])):
            cost = description.replace("|", "\\|")
            lines.append(f"| {family} | {', '.join(rows[family, description])} | {cost} |")
        lines.append("")
    return "\n".join(lines)
