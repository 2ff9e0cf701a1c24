"""A report's layers as a tree with subtotals, in which like blocks are one branch."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from onnxflops._report.results import LayerCount, Report

Path = tuple[str, ...]
ITSELF = "(itself)"
_NUMBERED = re.compile(r"(.*?)(\d{1,9})", re.DOTALL)
_PREFIX = re.compile(r".*?\d+[a-z]?_|.*_(?=\d+$)")  # of flat names, such as conv2_block1_out and dense_7
_LEAST_LIKE_LEAVES = 4
_MOST_DEPTH = 32
_NEGLIGIBLE = 0.001


@dataclass(eq=False)
class Branch:
    name: str
    layers: list[LayerCount]  # all that lie in it
    children: list[Branch] = field(default_factory=list)
    is_rest: bool = False  # it gathers branches that are not shown

    @cached_property
    def form(self) -> Hashable:
        """The same for blocks with the same layers and parameters. Their work may differ, as with windows."""
        inner = tuple((child.name, child.form) for child in self.children if any(x.params for x in child.layers))
        return inner or tuple((layer.params, layer.macs) for layer in self.layers)


def folded_paths(report: Report) -> list[Path]:
    """For each layer, its path with every block that is like others named as their group: `0–31 × 32`."""
    paths = {id(layer): _path_of(layer) for layer in report.layers}
    pending = [(_branch("", list(report.layers), paths, 0), 0)]
    while pending:
        parent, depth = pending.pop()
        groups: dict[Hashable, list[tuple[int, Branch]]] = {}
        for child in parent.children:
            if numbered := _NUMBERED.fullmatch(child.name):
                groups.setdefault((numbered[1], child.form), []).append((int(numbered[2]), child))
            else:
                groups[child] = [(0, child)]
        for members in groups.values():
            first = members[0][1]
            if len(members) < (2 if first.children else _LEAST_LIKE_LEAVES):
                pending += [(child, depth + 1) for _, child in members]
                continue
            name = f"{first.name.rstrip('0123456789')}{_ranges([number for number, _ in members])} × {len(members)}"
            layers = [layer for _, child in members for layer in child.layers]
            paths |= {id(x): (*paths[id(x)][:depth], name, *paths[id(x)][depth + 1 :]) for x in layers}
            pending.append((_branch(name, layers, paths, depth + 1), depth + 1))
    return list(paths.values())


def _path_of(layer: LayerCount) -> Path:
    return layer.path[:_MOST_DEPTH] or (layer.name,)


def _branch(name: str, layers: list[LayerCount], paths: dict[int, Path], depth: int) -> Branch:
    groups: dict[str | None, list[LayerCount]] = {}
    for layer in layers:
        groups.setdefault(path[depth] if len(path := paths[id(layer)]) > depth else None, []).append(layer)
    if list(groups) == [None]:
        return Branch(name, layers)
    children = [Branch(ITSELF, x) if key is None else _branch(key, x, paths, depth + 1) for key, x in groups.items()]
    return Branch(name, layers, children)


def _ranges(numbers: list[int]) -> str:
    runs = [[x for _, x in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    texts = [str(run[0]) if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in runs]
    return ",".join(texts if len(texts) <= 3 else [*texts[:2], "…", texts[-1]])


def outline(report: Report, rows: int, measures: Sequence[Callable[[LayerCount], int]]) -> Iterator[tuple[int, Branch]]:
    """At most so many branches with their depths. One that has more of any measure is opened sooner."""
    paths = dict(zip(map(id, report.layers), folded_paths(report), strict=True))
    layers = [layer for layer in report.layers if any(measure(layer) for measure in measures)]
    totals = [sum(map(measure, layers)) or 1 for measure in measures]

    def weight(branch: Branch) -> float:
        return max(sum(map(measure, branch.layers)) / total for measure, total in zip(measures, totals, strict=True))

    def visible(branch: Branch, most: int) -> list[Branch]:
        children = [_joined(child, report.layer_separator) for child in branch.children]
        if is_crowded and sum(weight(child) >= _NEGLIGIBLE for child in children) >= rows:
            children = _by_prefix(children)
        ranked = sorted(children, key=weight, reverse=True)
        heavy = [child for child in ranked if not is_crowded or weight(child) >= _NEGLIGIBLE]
        if len(ranked) - len(heavy) < 2 and len(ranked) <= most:
            return children
        kept = set(heavy[: most - 1])
        rest = [layer for child in children if child not in kept for layer in child.layers]
        gathered = Branch(f"({len(children) - len(kept):,} others)", rest, is_rest=True)
        return [*(child for child in children if child in kept), gathered]

    root = _branch("", layers, paths, 0)
    is_crowded = len(report.layers) > rows // 2
    opened = {root: visible(root, rows)}
    closed, room = opened[root].copy(), rows - len(opened[root])
    while closed:
        closed.remove(branch := max(closed, key=weight))
        if len(children := visible(branch, 2 * rows)) > max(room, rows // 2) and weight(branch) > 0.5:
            children = visible(branch, max(room, 2))  # a wide branch with most of the cost shows its largest parts
        if 1 < len(children) <= room:
            opened[branch], room = children, room - len(children)
            closed += children

    def walk(branch: Branch, depth: int) -> Iterator[tuple[int, Branch]]:
        for child in opened.get(branch, ()):
            yield depth, child
            yield from walk(child, depth + 1)

    return walk(root, 0)


def _joined(branch: Branch, separator: str) -> Branch:
    """A chain of only children is one row."""
    while len(branch.children) == 1:
        (child,) = branch.children
        branch = replace(child, name=branch.name if child.name == ITSELF else f"{branch.name}{separator}{child.name}")
    return branch


def _by_prefix(branches: list[Branch]) -> list[Branch]:
    groups: dict[str | Branch, list[Branch]] = {}
    for branch in branches:
        groups.setdefault(prefix[0] if (prefix := _PREFIX.match(branch.name)) else branch, []).append(branch)
    if len(groups) == 1:
        return branches
    return [
        Branch(f"{key}*", [layer for member in members for layer in member.layers], members)
        if members[1:]
        else members[0]
        for key, members in groups.items()
    ]
