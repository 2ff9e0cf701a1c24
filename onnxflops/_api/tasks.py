"""The work on one model. Each task runs either in this process or in a worker, and returns something picklable."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxflops._api.options import Options
from onnxflops._api.preparing import Opened, from_conversion
from onnxflops._api.reporting import report_of
from onnxflops._api.sizing import traced_model
from onnxflops._count.counting import count_graph
from onnxflops._count.method import ProfileSettings
from onnxflops._onnx.load import load
from onnxflops._report.results import ModelInfo, Report, Validation
from onnxflops._trace.prepared import PreparedModel
from onnxflops._validation.runners import OnnxRunner
from onnxflops_converters.common.conversion import Conversion
from onnxflops_converters.common.stages import ReportStage, ignore_stage
from onnxflops_converters.files.detect import detect
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import Array, Graph
from onnxflops_ir.limits import Deadline

if TYPE_CHECKING:
    from onnxflops._report.profile import Profile


def count(model: Any, options: Options, report_stage: ReportStage) -> Report:
    options = replace(options, request=replace(options.request, allows_repeats=options.method.is_by_shapes))
    with traced_model(model, options, report_stage) as (opened, graph):
        validation = _validate(opened, graph, options, report_stage)
        report_stage("counting")
        return report_of(opened, graph, validation, options)


def prepare(model: Any, options: Options, report_stage: ReportStage) -> tuple[PreparedModel, Validation]:
    """All but the count, for a caller whose rules cannot be sent to a worker."""
    with traced_model(model, options, report_stage) as (opened, graph):
        prepared = opened.prepared.in_memory()
        return prepared, _validate(opened, graph, options, report_stage)


def count_prepared(prepared: PreparedModel, validation: Validation, options: Options) -> Report:
    prepared = replace(prepared, deadline=Deadline(options.timeout))
    return report_of(Opened(prepared), prepared.trace(), validation, options)


def count_conversion(conversion: Conversion, name: str, options: Options) -> Report:
    opened = from_conversion(conversion, ModelInfo(None, None, name))
    graph = replace(opened.prepared, deadline=Deadline(options.timeout)).trace()
    return report_of(opened, graph, _validate(opened, graph, options, ignore_stage), options)


def convert(model: Any, options: Options, report_stage: ReportStage) -> tuple[bytes, Validation, tuple[str, ...]]:
    """The serialized ONNX model, its validation and the notes on it."""
    with traced_model(model, options, report_stage) as (opened, graph):
        if opened.prepared.info.format == "onnx":
            raise ModelError(f"{opened.prepared.info.name} is an ONNX model already. Count it as it is.")
        validation = _validate(opened, graph, options, report_stage)
        return opened.prepared.in_memory().model.proto.SerializeToString(), validation, opened.prepared.notes


def validate(model: Any, options: Options, report_stage: ReportStage, *, candidate: Path | None) -> Validation:
    """Our conversion against the original, or else `candidate` against it."""
    from onnxflops._validation.candidate import validate_candidate

    if candidate is not None and detect(str(candidate)).kind != "onnx":
        raise ModelError(f"{candidate} is not an ONNX model. The original comes first, then the ONNX file.")
    with traced_model(model, options, report_stage) as (opened, graph):
        prepared = opened.prepared
        original = OnnxRunner(prepared.model) if prepared.info.format == "onnx" else opened.original
        if candidate is None or original is None:
            return _validate(opened, graph, options, report_stage)
        if opened.validation_caveat:
            return Validation("skipped", f"the original is not whole: {opened.validation_caveat.rstrip('.')}")
        report_stage("validating")
        return validate_candidate(prepared, graph, original, load(candidate))


def profile(model: Any, options: Options, report_stage: ReportStage, *, settings: ProfileSettings) -> Report:
    from onnxflops._profiling import profiler

    with traced_model(model, options, report_stage) as (opened, graph):
        prepared = profiler.without_functions(opened.prepared.in_memory() if opened.prepared.held else opened.prepared)
        graph = graph if prepared is opened.prepared else prepared.trace()
        feeds = profiler.feeds_of(prepared, graph)
        report = count_graph(prepared, graph, _validate(opened, graph, options, report_stage), options.method)
        report_stage("profiling")
        measured = profiler.profile(prepared, graph, report, feeds, settings)
        if prepared.info.format != "tflite" or opened.file is None:
            return replace(report, profile=measured)
        try:
            seconds = _litert_seconds(opened.file, options.request.signature, prepared, feeds, measured)
        except ModelError as error:
            return replace(report, profile=measured, notes=(*report.notes, f"LiteRT gave no latency: {error}"))
        timings = (*measured.timings, profiler.timing_of("LiteRT", seconds, report.totals.flops))
        return replace(report, profile=replace(measured, timings=timings))


def _litert_seconds(
    file: Path, signature: str | None, prepared: PreparedModel, feeds: Mapping[str, Array], like: Profile
) -> list[float]:
    from onnxflops._profiling.timing import WARM_UP
    from onnxflops_converters import tflite

    runs = like.timings[0].runs
    return tflite.latencies(
        file, prepared.inputs, feeds, warmup=WARM_UP, runs=runs, threads=like.threads, signature=signature
    )


def _validate(opened: Opened, graph: Graph, options: Options, report_stage: ReportStage) -> Validation:
    if opened.original is None:
        return Validation("skipped", opened.why_no_original.rstrip("."))
    if not options.validate:
        return Validation("skipped", "it was turned off")
    from onnxflops._validation.conversion import validate_conversion, with_caveat

    report_stage("validating")
    return with_caveat(validate_conversion(opened.prepared, graph, opened.original), opened.validation_caveat)
