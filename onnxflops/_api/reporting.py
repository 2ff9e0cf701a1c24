"""From an opened model to its report: the count of its graph and, for a language model, of its steps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from onnxflops._api.options import Options
from onnxflops._api.preparing import Opened
from onnxflops._count.counting import count_graph
from onnxflops._planning.target import Target
from onnxflops._report.results import Report, Validation
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.graph import Graph
from onnxflops_ir.training import StepTrace


def report_of(opened: Opened, graph: Graph, validation: Validation, options: Options) -> Report:
    target = options.target
    method = replace(options.method, for_device=target.device is not None)
    report = count_graph(opened.prepared, graph, validation, method)
    if (language := opened.language) is not None:
        from onnxflops._count.language.generation import with_tokens

        def count_step(step: PreparedModel) -> Report:
            step = replace(step, deadline=opened.prepared.deadline)
            return count_graph(step, step.trace(), validation, method)

        report = with_tokens(report, graph, language.map(count_step), method)
    if not (opened.prepared.weight_bytes_known or method.weight_type):
        report = _without_weight_bytes(report)
    if (method.training and options.plans_step) or isinstance(opened.step, StepTrace):
        report = _with_step(report, opened, graph, target)
    if target.device or target.gpus > 1:
        from onnxflops._planning.on_device import on_device

        report = on_device(report, target, method)
    return report if method.skip_masked or not method.for_device else _without_unmasked(report)


def _with_step(report: Report, opened: Opened, graph: Graph, target: Target) -> Report:
    from onnxflops._count.memory.step import GraphStep
    from onnxflops._planning.training.step import with_planned_step, with_recorded_step

    weights = opened.prepared.weights
    if isinstance(opened.step, StepTrace):
        return with_recorded_step(report, opened.step, weights)
    return with_planned_step(report, opened.step, partial(GraphStep, opened.prepared, graph), weights, target)


def _without_unmasked(report: Report) -> Report:
    """Drop the figures without masked scores, which only the device's bound needed."""
    return replace(
        report,
        totals=replace(report.totals, unmasked_macs=None),
        tokens=report.tokens and replace(report.tokens, unmasked_flops_per_token=None),
        device=report.device and replace(report.device, unmasked_mfu=None),
    )


def _without_weight_bytes(report: Report) -> Report:
    layers = (replace(layer, memory=replace(layer.memory, weight_bytes=None)) for layer in report.layers)
    totals = replace(report.totals, memory=replace(report.totals.memory, weight_bytes=None))
    return replace(report, totals=totals, layers=tuple(layers))
