"""What a viewer calls the nodes of the model's file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx

from onnxflops_ir.graph import INTERNAL
from onnxflops_ir.program import Body
from onnxflops_ir.reading import first_output, subgraphs


class FileNode(NamedTuple):
    id: str = ""
    output: str = ""  # where a viewer would not find the node by `id`


@dataclass(frozen=True, eq=False, repr=False)
class FileGraph:
    name: str | None = None  # None for a file's only graph
    nodes: Mapping[str, FileNode] = field(default_factory=dict)  # by `Node.outer`

    def by_step(self, main: Body) -> dict[str, FileNode]:
        """A step that a rewrite added goes with the next of the file's own."""
        nodes, latest = {}, FileNode()
        for step in reversed(main.steps):
            outer = step.outputs[0] or next(filter(None, step.outputs))
            nodes[outer] = latest = self.nodes.get(outer, latest)
        return nodes


def of_operators(subgraph: str | None, operators: Mapping[str, tuple[str, str]]) -> FileGraph:
    return FileGraph(subgraph, {tensor: FileNode(*operator) for tensor, operator in operators.items()})


def of_named_steps(main: Body) -> FileGraph:
    """For a graph in which each step has a name of its own, as in the file that `convert` writes."""
    alone = not any(step.bodies or step.domain == INTERNAL for step in main.steps)
    return FileGraph(None if alone else main.name, {step.outputs[0]: FileNode(step.name) for step in main.steps})


def of_onnx(model: onnx.ModelProto, main: Body) -> FileGraph:
    names = [node.name for node in model.graph.node]
    if (
        not model.functions
        and len(set(names) - {""}) == len(names)
        and names == [step.name for step in main.steps]
        and main.size == len(names)
    ):
        return of_named_steps(main)
    everywhere = list(_with_ids(model.graph.node, Counter(), is_main=True))
    uses = Counter(node.name for node, _, _ in everywhere)
    uses.update(node.name for function in model.functions for node in function.node)
    nodes = {}
    for node, unique, is_main in everywhere:
        if is_main:
            output = first_output(node)
            nodes[output] = FileNode(unique, "" if unique == node.name and uses[unique] == 1 else output)
    alone = not model.functions and len(everywhere) == len(model.graph.node)
    return FileGraph(None if alone else model.graph.name, nodes)


def _with_ids(
    nodes: Iterable[onnx.NodeProto], repeats: Counter[str], is_main: bool = False
) -> Iterator[tuple[onnx.NodeProto, str, bool]]:
    """Missing and repeated names are numbered as by onnx-ir, through which Model Explorer reads the file."""
    taken = set()
    for node in nodes:
        unique = stem = node.name or "node"
        while unique in taken:
            repeats[stem] += 1
            unique = f"{stem}_{repeats[stem]}"
        taken.add(unique)
        yield node, unique, is_main
        for graph in subgraphs(node) if node.attribute else ():
            yield from _with_ids(graph.node, repeats)
