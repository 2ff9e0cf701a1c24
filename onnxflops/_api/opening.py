"""Open any model for the backend: convert it if need be, and pin its inputs."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from onnxflops._api.model_files import bundled_sources, identified, info_of, is_onnx
from onnxflops._api.onnx_decoder import OnnxDecoder, reads_tokens
from onnxflops._count.parameters import tied_weight_notes, weights_of
from onnxflops._onnx import file_graph
from onnxflops._onnx.load import OnnxModel, load
from onnxflops._onnx.ort_format import read_ort
from onnxflops._onnx.unblocking import unblocked
from onnxflops._report.results import ModelInfo
from onnxflops._trace.inputs import declared_inputs
from onnxflops._trace.prepared import PreparedModel
from onnxflops._validation.runners import Runner
from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.guest import as_guest
from onnxflops_converters.common.inputs import DeclaredInput, pin_inputs
from onnxflops_converters.common.language import Language
from onnxflops_converters.dispatch import convert_file, convert_object
from onnxflops_converters.files.detect import Detected, detect
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Network
from onnxflops_ir.reading import read_model
from onnxflops_ir.training import Simulate, StepTrace


@dataclass(frozen=True)
class Opened:
    prepared: PreparedModel
    original: Runner | None = None
    why_no_original: str = "the model is ONNX already, so there is no conversion to check"
    validation_caveat: str = ""
    language: Language[PreparedModel] | None = None
    file: Path | None = None  # the file that was converted, unpacked if it came in an archive
    step: StepTrace | Simulate | None = None


@contextmanager
def open_model(model: Any, request: Request, example_inputs: Any = None) -> Iterator[Opened]:
    """The result holds only inside the block, since it may lie in unpacked files."""
    info = info_of(model := identified(model))
    if not isinstance(model, Detected):
        with nullcontext() if is_onnx(model) else as_guest():
            yield _open_object(model, request, example_inputs, info)
        return
    if example_inputs is not None and not request.inputs.shared:
        raise ModelError("example_inputs is for a model in memory. For a file, give input_shapes or input_data.")
    with _unpacked(model) as file:
        if file.kind == "code":
            from onnxflops_converters.files.script import load_script_model

            request.report_stage(f"running {file.path.name}")
            found, examples = load_script_model(file.path, file.source.rpartition(":")[2])
            yield _open_object(found, request, examples, info)
        elif file.kind == "onnx":
            yield _open_onnx(load(file.path), request, info)
        elif file.kind == "ort":
            yield _open_onnx(OnnxModel(read_ort(file.path)), request, info)
        elif file.kind == "report":
            raise ModelError(
                f"{model.source} is JSON, not a model. If it is a saved report, `onnxflops compare` reads it."
            )
        else:
            yield replace(from_conversion(convert_file(file, request), info), file=file.path)


@contextmanager
def _unpacked(file: Detected) -> Iterator[Detected]:
    if file.kind in ("onnx", "code"):
        yield file
        return
    from onnxflops_converters.files import archive

    if file.kind != "archive":
        if file.path.is_file():
            archive.check_zip(file.path)
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        archive.unpack(file.path, Path(folder))
        try:
            with _unpacked(_model_in(file, Path(folder))) as inner:
                yield inner
        except ModelError as error:
            raise ModelError(str(error).replace(folder, str(file.path))) from None


def _model_in(archive: Detected, folder: Path) -> Detected:
    from onnxflops_converters.files.foreign import why_foreign_in
    from onnxflops_converters.files.search import find_models

    if archive.member:
        if (named := detect(str(folder / archive.member))).kind == "code":
            raise ModelError(f"{archive.source} is code in an archive. Unpack it, and name the script.")
        return named
    models = list(find_models(folder))
    detected = cache(lambda path: detect(str(path)))
    # Model zoos ship a checkpoint and a frozen graph of the same network beside the SavedModel.
    alike = all(detected(path).kind in ("checkpoint", "graphdef", "saved_model") for path in models)
    chosen = [path for path in models if alike and (path / "saved_model.pb").exists()] or models
    if not chosen:
        raise ModelError(why_foreign_in(folder) or f"{archive.path} holds no model. Unpack it, and name a model file.")
    if len(chosen) > 1 or (inner := detected(chosen[0])).kind == "archive":
        names = [path.relative_to(folder).as_posix() for path in models[:8]]
        every = ", or count them all with `compare`" if len(bundled_sources(archive)) > 1 else ""
        raise ModelError(f"{archive.path} holds {', '.join(names)}. Name one, as in {archive.path}/{names[0]}{every}.")
    return inner


def _open_object(model: Any, request: Request, example_inputs: Any, info: ModelInfo) -> Opened:
    if isinstance(model, onnx.ModelProto):
        return _open_onnx(OnnxModel(model), request, info)
    return from_conversion(convert_object(model, request, example_inputs), info)


def _open_onnx(model: OnnxModel, request: Request, info: ModelInfo) -> Opened:
    if request.signature and not request.inputs.shared:
        raise ModelError("An ONNX model has no signatures. Leave --signature out.")
    written, layout_notes = unblocked(model)
    main = read_model(written.proto, request.output_nodes)
    declared = [DeclaredInput(*item) for item in declared_inputs(main)]
    decoder = OnnxDecoder(declared, request) if request.tokens and reads_tokens(declared) else None
    pinned = decoder.prompt_pass() if decoder else pin_inputs(declared, request.inputs)
    resized = any(item.resized for item in pinned.inputs)
    prepared = PreparedModel(
        info=replace(info, format="onnx"),
        file=model,
        main=main,
        inputs=pinned.inputs,
        weights=weights_of(main),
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
