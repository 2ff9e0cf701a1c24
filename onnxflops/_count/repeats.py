"""Give the blocks that a front end left out of the graph the rows of the ones that they repeat."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from onnxflops._count.pricing import Priced
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.graph import Node
from onnxflops_ir.network import Repeat, Weight
from onnxflops_ir.origin import Origin

_Path = tuple[str, ...]
_Place = tuple[_Path, bool]  # a block, and whether in the backward pass


def with_repeats(rows: list[Priced], prepared: PreparedModel) -> list[Priced]:
    """The rows, and in its place a copy of each for every repeat of its block."""
    if not prepared.repeats:
        return rows
    depths = {len(repeat.like) for repeat in prepared.repeats} | {len(repeat.after) for repeat in prepared.repeats}
    members: defaultdict[_Place, list[int]] = defaultdict(list)
    for index, node in enumerate(row.node for row in rows):
        for depth in depths:
            if len(node.origin.path) >= depth:
                members[node.origin.path[:depth], node.origin.phase == "backward"].append(index)
    before: defaultdict[int, list[tuple[Repeat, list[int]]]] = defaultdict(list)
    for repeat in prepared.repeats:
        ahead = members[repeat.after, False]
        before[ahead[-1] + 1 if ahead else len(rows)].append((repeat, members[repeat.like, False]))
    for repeat in reversed(prepared.repeats):
        before[next(iter(members[repeat.after, True]), len(rows))].append((repeat, members[repeat.like, True]))
    whole = []
    for index in range(len(rows) + 1):
        for repeat, originals in before.get(index, ()):
            copied = (rows[place] for place in originals)
            whole += [Priced(_moved(row.node, repeat), row.cost, row.why_uncounted, row.family) for row in copied]
        whole += rows[index : index + 1]
    return whole


def original_of(path: _Path, like: Mapping[_Path, _Path]) -> _Path:
    """The layer in the graph that this one repeats, or itself."""
    for depth in range(len(path) + 1):
        if path[:depth] in like:
            return like[path[:depth]] + path[depth:]
    return path


def repeated_weights(prepared: PreparedModel) -> dict[Weight, Weight]:
    """For each weight of a block that was left out, the one that stands for it in the graph."""
    like = {repeat.path: repeat.like for repeat in prepared.repeats}
    places = {weight: (weight.path, weight.name.removeprefix(weight.layer)) for weight in prepared.weights if like}
    at = {place: weight for weight, place in places.items()}
    originals = {weight: at.get((original_of(path, like), name), weight) for weight, (path, name) in places.items()}
    return {weight: original for weight, original in originals.items() if original is not weight}


def _moved(node: Node, repeat: Repeat) -> Node:
    """It shares the original's tensors, and so belongs to no graph."""
    origin = node.origin
    path, source = repeat.path + origin.path[len(repeat.like) :], repeat.source_nodes.get(origin.node, origin.node)
    there = Origin(
        origin.framework, origin.op, source, path, origin.layer_class, origin.phase, origin.variant, origin.recomputed
    )
    return Node(
        node.name.replace(origin.node, source, 1), node.op, node.domain, node.inputs, node.outputs, node.opset,
        node.attributes, there, node.outer.replace(origin.node, source, 1), node.runs,
        node.why_uncounted, node.why_free, node.family, node.stands_for, node.forward, node.wanted,
    )  # fmt: skip
