"""Each node's cost, as the files that Netron and Model Explorer lay over the model's own file."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from onnxflops._render import words
from onnxflops._report.results import NodeCount, Report

_MOST_FORMULAS = 8  # for one node, such as a loop
_GRADIENT = [{"stop": 0, "bgColor": "#fff7ec"}, {"stop": 1, "bgColor": "#c2410c"}]
_UNCOUNTED_COLOR = "#b39ddb"


def netron(report: Report) -> str:
    totals = report.totals
    whole = {
        "macs": _figure(totals.macs, report.nodes),
        "flops": _figure(totals.flops, report.nodes),
        "parameters": totals.params,
        "inputs": ", ".join(map(words.tensor_text, report.inputs)),
        "rule": words.rule_line(report),
        "certainty": words.certainty_line(report),
        "validation": report.validation.status,
    }
    metrics = [{"kind": "model", "target": "", "name": name, "value": value} for name, value in whole.items()]
    # Netron lays an operator's index over every subgraph, so the name says which is meant.
    suffix = f" in {report.file_graph}" if report.model.format == "tflite" and report.file_graph else ""
    for rows in _by_file_node(report):
        flops = sum(row.flops for row in rows)
        own = {
            "macs": _figure(sum(row.macs for row in rows), rows),
            "flops": _figure(flops, rows),
            "share": words.share(flops, totals.flops) or "0%",
            "formula": _formulas(rows),
        }
        target = _netron_target(report, rows[0])
        metrics += [target | {"name": name + suffix, "value": value} for name, value in own.items()]
    return json.dumps({"signature": "netron:attachment", "metrics": metrics}) + "\n"


def model_explorer(report: Report) -> str:
    results = {}
    for rows in _by_file_node(report):
        node = (report.model.format == "tflite" and rows[0].file_output) or rows[0].file_node
        results[node] = {"value": _figure(sum(row.flops for row in rows), rows)}
        if any(map(_is_uncounted, rows)):
            results[node]["bgColor"] = _UNCOUNTED_COLOR
    title = "FLOPs" + (f" as {report.convention} counts" if report.convention != "default" else "")
    title += ", forward and backward" * report.training + " (lower bound)" * bool(report.uncounted)
    data = {"name": title, "results": results, "gradient": _GRADIENT}
    # Data that names no graph goes to whichever the viewer opens first.
    return json.dumps(data if report.file_graph is None else {report.file_graph or "<main>": data}) + "\n"


def _by_file_node(report: Report) -> list[list[NodeCount]]:
    nodes: dict[str, list[NodeCount]] = {}
    for row in report.nodes:
        if row.file_node:
            nodes.setdefault(row.file_node, []).append(row)
    return list(nodes.values())


def _netron_target(report: Report, row: NodeCount) -> dict[str, Any]:
    if report.model.format == "tflite":
        return {"kind": "node", "identifier": row.file_node}
    if row.file_output:  # Netron finds an ONNX node only by its name
        return {"kind": "value", "target": row.file_output}
    return {"kind": "node", "target": row.file_node}


def _is_uncounted(row: NodeCount) -> bool:
    return row.formula.startswith("uncounted")


def _figure(number: int, rows: Sequence[NodeCount]) -> int | str:
    return f"≥ {number}" if any(map(_is_uncounted, rows)) else number


def _formulas(rows: Sequence[NodeCount]) -> str:
    working = [row for row in rows if row.flops or _is_uncounted(row)]
    if len(working) < 2:
        return (working or [row for row in rows if row.formula != "free"] or rows)[0].formula
    working.sort(key=lambda row: (not _is_uncounted(row), -row.flops))
    parts = [f"{row.op}: {row.formula}" for row in working[:_MOST_FORMULAS]]
    rest = len(working) - len(parts)
    return "; ".join(parts) + (f"; and {rest:,} more" if rest else "")
