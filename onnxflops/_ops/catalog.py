"""The rules as a list, for `onnxflops ops`, and as the page docs/ops.md."""

from __future__ import annotations

from collections import defaultdict
from difflib import get_close_matches
from typing import get_args

from onnxflops_ir.errors import ModelError
from onnxflops_ir.record import OPS, Family, Op

_INTRODUCTION = """\
# Ops

Generated from the rules by `onnxflops ops --format markdown`.

I and O are the numbers of elements of the first input and the first output. FLOPs = 2 × MACs + arithmetic +
comparisons + transcendentals. A constant bias per channel inside a contraction is free. An op that is not on this
page is listed as uncounted, and makes the total a lower bound.

Backward is what `--training` adds for the inputs that need a gradient. An input that was broadcast, such as a bias or
a norm's scale, also gets the sum of its copies' gradients: O − its own size additions.
"""


def entries(op: str | None = None) -> list[Op]:
    """Every rule, or those of one op, named with or without its domain and in any case."""
    priced = (rule for rule in OPS.complete().values() if rule.price)
    rules = sorted(priced, key=lambda rule: (rule.domain, rule.name.lower()))
    if op is None:
        return rules
    wanted = op.lower()
    found = [rule for rule in rules if wanted in (rule.name.lower(), rule.qualified_name.lower())]
    if found:
        return found
    names = {rule.name.lower(): rule.name for rule in reversed(rules)}
    close = [names[name] for name in get_close_matches(wanted.rpartition("::")[2], names)]
    hint = f"Did you mean {' or '.join(close)}? " if close else ""
    raise ModelError(f"There is no rule for the op '{op}'. {hint}`onnxflops ops` lists them all.")


def markdown() -> str:
    """One table per domain, with one row for all the ops of a family that share a formula."""
    domains: dict[str, dict[tuple[Family, str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for rule in entries():
        domains[rule.domain][rule.family, rule.formula, rule.gradient.formula if rule.gradient else "No rule."].append(
            rule.name
        )
    lines = [_INTRODUCTION]
    for domain, rows in domains.items():
        lines += [f"## {domain or 'ai.onnx'}", "", "| Family | Ops | Cost | Backward |", "| --- | --- | --- | --- |"]
        for family, forward, backward in sorted(rows, key=lambda row: get_args(Family).index(row[0])):
            cost = " | ".join(text.replace("|", "\\|") for text in (forward, backward))
            lines.append(f"| {family} | {', '.join(rows[family, forward, backward])} | {cost} |")
        lines.append("")
    return "\n".join(lines)
