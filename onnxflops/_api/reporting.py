"""From an opened model to its report: the count of its graph and, for a language model, of its steps."""

from __future__ import annotations

from dataclasses import replace

from onnxflops._api.opening import Opened
from onnxflops._count.counting import count_graph
from onnxflops._count.generation import Steps, with_tokens
from onnxflops._count.method import Method
from onnxflops._count.precision import bytes_as
from onnxflops._count.roofline import on_device
from onnxflops._ir.graph import Graph
from onnxflops._report.results import Report, Validation
from onnxflops._trace.prepared import PreparedModel


def report_of(opened: Opened, graph: Graph, validation: Validation, method: Method) -> Report:
    report = count_graph(opened.prepared, graph, validation, method)
    if (language := opened.language) is None:
        return on_device(report, method)

    def count_step(step: PreparedModel) -> Report:
        step = replace(step, deadline=opened.prepared.deadline)
        return count_graph(step, step.trace(), validation, replace(method, training=False))

    steps = None
    if (decoder := language.decoder) is not None:
        steps = Steps(
            decoder.start,
            lambda context: count_step(decoder.step(context)),
            lambda context: sum(bytes_as(n, method.cache_type or dtype) for dtype, n in decoder.cache(context).items()),
            decoder.positions,
            decoder.reach,
        )
    every_context = method.device is not None and not method.training
    report = with_tokens(report, language.batch, language.prompt, language.generated, steps, every_context)
    return on_device(report, method)
