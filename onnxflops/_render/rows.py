"""A report's table, by layer, op or node."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from onnxflops._report import Report

By = Literal["layer", "op", "node"]


@dataclass(frozen=True)
class View:
    by: By = "layer"
    depth: int | None = None  # levels of the layer tree
    width: int = 80
    color: bool = False


@dataclass
class Row:
    name: str
    macs: int = 0
    flops: int = 0
    params: int | None = None  # None where the rows do not own parameters
    detail: str = ""


def rows_of(report: Report, view: View) -> list[Row]:
    if view.by == "node":
        return [Row(node.name, node.macs, node.flops, detail=f"{node.op}: {node.formula}") for node in report.nodes]
    rows: dict[str, Row] = {}
    if view.by == "op":
        for node in report.nodes:
            row = rows.setdefault(node.op, Row(node.op))
            row.macs += node.macs
            row.flops += node.flops
        return sorted(rows.values(), key=lambda row: -row.flops)
    for layer in report.layers:
        name = report.layer_separator.join(layer.name.split(report.layer_separator)[: view.depth])
        row = rows.setdefault(name, Row(name))
        row.macs += layer.macs
        row.flops += layer.flops
        row.params = (row.params or 0) + layer.params
    return list(rows.values())
