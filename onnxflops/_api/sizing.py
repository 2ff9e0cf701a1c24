"""Trace a model at the sizes given, make sure that it takes them, and else find near ones that it does take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from onnxflops._api.opening import open_model
from onnxflops._api.options import Options
from onnxflops._api.preparing import Opened
from onnxflops._onnx.windows import stored_windows
from onnxflops._trace.empty_inputs import check_empty_inputs
from onnxflops._trace.resizing import check_held_sizes
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.errors import InputSizeError
from onnxflops_converters.common.inputs import GivenShape, InputRequest, format_shape
from onnxflops_converters.common.inputs.nearby import nearby_sizes
from onnxflops_converters.common.stages import ReportStage, ignore_stage
from onnxflops_ir.errors import ModelError, SizeError
from onnxflops_ir.graph import Graph
from onnxflops_ir.limits import Deadline
from onnxflops_ir.names import STATE_PREFIX
from onnxflops_ir.network import Input

_STORED_GRAPHS = ("onnx", "tflite", "graphdef", "checkpoint", "saved_model")  # other models are code, traced afresh
_SEARCH_SECONDS = 4.0
Reopen = Callable[[Sequence[Input]], AbstractContextManager[Opened]]


@contextmanager
def traced_model(model: Any, options: Options, report_stage: ReportStage) -> Iterator[tuple[Opened, Graph]]:
    request = replace(
        options.request,
        report_stage=report_stage,
        validate=options.validate,
        training=options.method.training,
        logs_calls=options.method.needs_calls,
    )
    report_stage("loading")
    reopen: Reopen = partial(_open_at, model, request)
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(open_model(model, request, options.example_inputs))
        except InputSizeError as error:
            raise ModelError(f"{error}{_suggestion(error.inputs, reopen, Deadline(options.timeout))}") from None
        if request.tokens and opened.language is None and not request.inputs.shared:
            raise ModelError(
                "--prompt and --generate are for a Hugging Face model, a GGUF file, or an ONNX model with input_ids. "
                "For this one, give --input-shape."
            )
        if opened.prepared.info.format == "onnx":
            reopen = partial(_with_inputs, opened)
        deadline = options.deadline or Deadline(options.timeout)
        report_stage("resolving shapes and loops")
        try:
            traced = _checked(opened, reopen, deadline)
        except SizeError as error:
            if opened.prepared.info.format not in _STORED_GRAPHS:
                raise
            raise ModelError(f"{error}{_suggestion(opened.prepared.inputs, reopen, deadline)}") from None
        yield traced


def _checked(opened: Opened, reopen: Reopen, deadline: Deadline) -> tuple[Opened, Graph]:
    prepared = replace(opened.prepared, deadline=deadline)

    def retrace(inputs: Sequence[Input]) -> Graph | None:
        try:
            if prepared.info.format not in _STORED_GRAPHS:
                return None
            with reopen(inputs) as other:
                return replace(other.prepared, deadline=deadline).trace()
        except ModelError:
            deadline.check("comparing two input sizes")
            return None

    graph = prepared.trace()
    check_empty_inputs(graph, prepared.inputs)
    is_resized_file = prepared.info.format == "onnx" and prepared.dims is None
    notes = check_held_sizes(
        graph, prepared.inputs, retrace, stored_windows(prepared.model.proto) if is_resized_file else {}
    )
    return opened._replace(prepared=replace(prepared, notes=(*prepared.notes, *notes))), graph


def _with_inputs(opened: Opened, inputs: Sequence[Input]) -> AbstractContextManager[Opened]:
    return nullcontext(opened._replace(prepared=replace(opened.prepared, inputs=tuple(inputs), dims=None)))


def _open_at(model: Any, request: Request, inputs: Sequence[Input]) -> AbstractContextManager[Opened]:
    """A conversion holds at its own sizes alone, so the model is converted again."""
    own = [item for item in inputs if not item.name.startswith(STATE_PREFIX) or item.declared]
    sizes = InputRequest(
        shapes=tuple(GivenShape(item.name, item.shape) for item in own),
        values={item.name: item.value for item in own if item.value is not None},
        shared=request.inputs.shared,
    )
    return open_model(model, replace(request, inputs=sizes, report_stage=ignore_stage))


def _suggestion(inputs: Sequence[Input], reopen: Reopen, deadline: Deadline) -> str:
    search = Deadline(min(_SEARCH_SECONDS, deadline.remaining / 2))
    for candidate in () if any(item.resized for item in inputs) else nearby_sizes(inputs):
        if search.remaining < 0:
            break
        try:
            with reopen(candidate) as opened:
                _checked(opened, reopen, search)
        except ModelError:
            continue
        shapes = [f"{item.name}={format_shape(item.shape)}" for item in candidate if item.open_axes]
        return f" A near size that works: {' '.join(f'--input-shape {shape}' for shape in shapes)}"
    return ""
