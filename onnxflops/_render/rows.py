"""A report's rows, by layer, op or node."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from onnxflops._report.results import DtypeMacs, LayerCount, Memory, Report
from onnxflops_ir.errors import ModelError

By = Literal["layer", "op", "node"]
FILE_WIDTH = 100
TREE_ROWS = 25


class View(NamedTuple):
    by: By = "layer"
    depth: int | None = None  # levels of the layer tree
    memory: bool = False  # the layers' bytes in place of their work
    width: int = 80
    color: bool = False
    tree_rows: int | None = None  # the most rows of a tree, in place of the list of all layers
    columns: tuple[str, ...] = ()
    round: bool = False

    @property
    def is_for_a_paper(self) -> bool:
        """Whether it is one table of the chosen columns, in place of the whole result."""
        return bool(self.columns or self.round)


class OpCount(NamedTuple):
    name: str
    nodes: int
    macs: int
    flops: int


def op_rows(report: Report) -> list[OpCount]:
    nodes: Counter[str] = Counter()
    macs: Counter[str] = Counter()
    flops: Counter[str] = Counter()
    for node in report.nodes:
        nodes[node.op] += 1
        macs[node.op] += node.macs
        flops[node.op] += node.flops
    return [OpCount(op, nodes[op], macs[op], total) for op, total in flops.most_common()]


def layer_rows(report: Report, depth: int | None) -> list[LayerCount]:
    if depth is None:
        return list(report.layers)
    groups: dict[tuple[str, ...], list[LayerCount]] = {}
    for layer in report.layers:
        groups.setdefault(layer.path[:depth] or (layer.name,), []).append(layer)
    return [added_up(report.layer_separator.join(path), path, layers) for path, layers in groups.items()]


def subtree(report: Report, name: str) -> LayerCount:
    below: dict[str, list[LayerCount]] = {}
    paths: dict[str, tuple[str, ...]] = {}
    for layer in report.layers:
        ancestors = (layer.path[:depth] for depth in range(len(layer.path) + 1))
        for known, path in ({layer.name: layer.path} | {report.layer_separator.join(p): p for p in ancestors}).items():
            below.setdefault(known, []).append(layer)
            paths.setdefault(known, path)
    if name in below:
        return added_up(name, paths[name], below[name])
    near = [known for known, path in paths.items() if path[-1:] == (name,)][:3] or difflib.get_close_matches(
        name, below
    )
    hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else "See the names in `report.layers`."
    raise ModelError(f"{report.model.name} has no layer {name!r}. {hint}")


def added_up(name: str, path: tuple[str, ...], layers: Sequence[LayerCount]) -> LayerCount:
    memories = [layer.memory for layer in layers]
    moved = [memory.bytes_read + memory.bytes_written for memory in memories]
    work = sum(memory.arithmetic_intensity * size for memory, size in zip(memories, moved, strict=True))
    by_dtype: Counter[str] = Counter()
    for layer in layers:
        by_dtype.update({item.dtype: item.macs for item in layer.macs_by_dtype})
    return LayerCount(
        name,
        sum(layer.macs for layer in layers),
        sum(layer.flops for layer in layers),
        sum(layer.params for layer in layers),
        Memory(
            None if any(x.weight_bytes is None for x in memories) else sum(x.weight_bytes or 0 for x in memories),
            sum(memory.bytes_read for memory in memories),
            sum(memory.bytes_written for memory in memories),
            max(memory.peak_activation_bytes for memory in memories),
            round(work / sum(moved), 3) if any(moved) else 0.0,
            sum(memory.weight_bytes_read for memory in memories),
        ),
        tuple(DtypeMacs(*item) for item in sorted(by_dtype.items())),
        None if layers[0].nonzero_macs is None else sum(layer.nonzero_macs or 0 for layer in layers),
        path,
        active_params=None if layers[0].active_params is None else sum(layer.active_params or 0 for layer in layers),
    )
