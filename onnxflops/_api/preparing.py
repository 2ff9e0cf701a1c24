"""Make an ONNX model, or a front end's conversion, ready for the backend."""

from __future__ import annotations

from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from onnx.numpy_helper import to_array

from onnxflops._count.parameters import tied_weight_notes, weights_among, weights_of, without_masks
from onnxflops._onnx import file_graph
from onnxflops._onnx.load import OnnxModel
from onnxflops._report.results import ModelInfo
from onnxflops._trace.inputs import declared_inputs
from onnxflops._trace.prepared import PreparedModel
from onnxflops._validation.runners import Runner
from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.inputs import DeclaredInput, pin_inputs
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Network
from onnxflops_ir.reading import read_model
from onnxflops_ir.training import Simulate, StepTrace

if TYPE_CHECKING:
    from onnxflops_ir.language import Language


class Opened(NamedTuple):
    prepared: PreparedModel
    original: Runner | None = None
    why_no_original: str = "the model is ONNX already, so there is no conversion to check"
    validation_caveat: str = ""
    language: Language[PreparedModel] | None = None
    file: Path | None = None  # the file that was converted, unpacked if it came in an archive
    step: StepTrace | Simulate | None = None


def from_onnx(model: OnnxModel, request: Request, info: ModelInfo) -> Opened:
    if request.signature and not request.inputs.shared:
        raise ModelError("An ONNX model has no signatures. Leave --signature out.")
    written, layout_notes = model, tuple[str, ...]()
    if model.has_blocked_layout:
        from onnxflops._onnx.unblocking import unblocked

        written, layout_notes = unblocked(model)
    main = read_model(written.proto, request.output_nodes)
    declared = [DeclaredInput(*item) for item in declared_inputs(main)]
    decoder = None
    if request.tokens:
        from onnxflops._api.onnx_decoder import OnnxDecoder, reads_tokens

        decoder = OnnxDecoder(declared, request) if reads_tokens(declared) else None
    pinned = decoder.prompt_pass() if decoder else pin_inputs(declared, request.inputs)
    resized = any(item.resized for item in pinned.inputs)
    prepared = PreparedModel(
        info=replace(info, format="onnx"),
        file=model,
        main=main,
        inputs=pinned.inputs,
        weights=without_masks(weights_of(main), main, model.read),
        weights_from_framework=False,
        dims=None if resized else pinned.dims,
        notes=(*pinned.notes, *layout_notes, *tied_weight_notes(main)),
        file_graph=file_graph.of_onnx(model.proto, main),
    )
    if decoder is None:
        return Opened(prepared)
    prepared, language = decoder.opened(prepared, pinned)
    return Opened(prepared, language=language)


def from_conversion(conversion: Conversion, info: ModelInfo) -> Opened:
    shared = {field.name: getattr(conversion, field.name) for field in fields(Network)}
    shared["single_run"] = conversion.single_run or bool(conversion.measured_at)
    if not conversion.weights_from_framework:
        weights = weights_among(conversion.weights, conversion.main)
        shared["weights"] = without_masks(weights, conversion.main, to_array)
    prepared = PreparedModel(
        **shared,
        info=replace(info, format=conversion.format),
        file_graph=file_graph.of_operators(conversion.subgraph, conversion.operators)
        if conversion.operators
        else file_graph.of_named_steps(conversion.main),
    )

    def prepare(step: Conversion) -> PreparedModel:
        return from_conversion(step, info).prepared

    language = conversion.language.map(prepare) if conversion.language else None
    validation = conversion.original, conversion.why_no_original, conversion.validation_caveat
    return Opened(prepared, *validation, language, step=conversion.step)
