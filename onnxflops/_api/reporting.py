"""From an opened model to its report: the count of its graph and, for a language model, of its steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import gcd

from onnxflops._api.opening import Opened
from onnxflops._api.options import Options
from onnxflops._count.counting import count_graph
from onnxflops._count.language.generation import Steps, with_tokens
from onnxflops._count.memory.precision import bytes_as
from onnxflops._passes.attention import ranked_scores, score_shapes
from onnxflops._planning.on_device import on_device
from onnxflops._planning.target import Target
from onnxflops._report.results import Report, Validation
from onnxflops._trace.prepared import PreparedModel
from onnxflops_converters.common.language import Decoder, Language
from onnxflops_ir.graph import Graph
from onnxflops_ir.training import StepTrace


def report_of(opened: Opened, graph: Graph, validation: Validation, options: Options) -> Report:
    target = options.target
    method = replace(options.method, for_device=target.device is not None)
    report = count_graph(opened.prepared, graph, validation, method)
    if (language := opened.language) is not None:

        def count_step(step: PreparedModel) -> Report:
            step = replace(step, deadline=opened.prepared.deadline)
            return count_graph(step, step.trace(), validation, method)

        steps = (
            _steps(language.decoder, count_step, method.cache_type)
            if language.decoder and not method.training
            else None
        )
        every_context = target.device is not None
        report = with_tokens(report, language.batch, language.prompt, language.generated, steps, every_context)
        report = _with_structure(report, graph, language)
    if not (opened.prepared.weight_bytes_known or method.weight_type):
        report = _without_weight_bytes(report)
    if (method.training and options.plans_step) or isinstance(opened.step, StepTrace):
        report = _with_step(report, opened, graph, target)
    report = on_device(report, target, method)
    return report if method.skip_masked or not method.for_device else _without_unmasked(report)


def _with_step(report: Report, opened: Opened, graph: Graph, target: Target) -> Report:
    from onnxflops._count.memory.step import GraphStep
    from onnxflops._planning.training.step import with_planned_step, with_recorded_step

    weights = opened.prepared.weights
    if isinstance(opened.step, StepTrace):
        return with_recorded_step(report, opened.step, weights)
    return with_planned_step(report, opened.step, partial(GraphStep, opened.prepared, graph), weights, target)


def _with_structure(report: Report, graph: Graph, language: Language[PreparedModel]) -> Report:
    assert report.tokens is not None
    parts = decoder.cache(decoder.start) if (decoder := language.decoder) else {}
    tokens = replace(
        report.tokens,
        heads=gcd(*(shape[1] for shape in score_shapes(graph) if len(shape) == 4)),
        cache_heads=min((part.heads for part in parts if part.heads), default=0),
        state_bytes=sum(bytes_as(elements, part.dtype) for part, elements in parts.items() if part.is_state),
        has_sparse_attention=any(map(ranked_scores, graph.nodes)),
        has_encoder=language.has_encoder,
    )
    return replace(report, tokens=tokens)


def _without_unmasked(report: Report) -> Report:
    """They were found only for the device's bound."""
    return replace(
        report,
        totals=replace(report.totals, unmasked_macs=None),
        tokens=report.tokens and replace(report.tokens, unmasked_flops_per_token=None),
        device=report.device and replace(report.device, unmasked_mfu=None),
    )


def _steps(decoder: Decoder[PreparedModel], count: Callable[[PreparedModel], Report], cache_type: str | None) -> Steps:
    def cache_bytes(context: int) -> int:
        return sum(
            bytes_as(elements, part.dtype if part.is_state else cache_type or decoder.cache_type or part.dtype)
            for part, elements in decoder.cache(context).items()
        )

    def report(context: int) -> Report:
        return count(decoder.step(context))

    return Steps(decoder.start, report, cache_bytes, decoder.positions, decoder.reach, decoder.odd_steps)


def _without_weight_bytes(report: Report) -> Report:
    layers = (replace(layer, memory=replace(layer.memory, weight_bytes=None)) for layer in report.layers)
    totals = replace(report.totals, memory=replace(report.totals.memory, weight_bytes=None))
    return replace(report, totals=totals, layers=tuple(layers))
