"""Hand any model to the code that reads its format."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import onnx

from onnxflops._api.model_files import identified, info_of, is_onnx
from onnxflops._api.preparing import Opened, from_conversion, from_onnx
from onnxflops._onnx.load import OnnxModel, load
from onnxflops._report.results import ModelInfo
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.files.detect import Detected
from onnxflops_ir.errors import ModelError


@contextmanager
def open_model(model: Any, request: Request, example_inputs: Any = None) -> Iterator[Opened]:
    """The result holds only inside the block, since it may lie in unpacked files."""
    info = info_of(model := identified(model))
    if not isinstance(model, Detected):
        from onnxflops_converters.common.guest import as_guest

        with nullcontext() if is_onnx(model) else as_guest():
            yield _open_object(model, request, example_inputs, info)
    elif example_inputs is not None and not request.inputs.shared:
        raise ModelError("example_inputs is for a model in memory. For a file, give input_shapes or input_data.")
    elif is_onnx(model):
        yield _open_file(model, request, info)
    else:
        from onnxflops_converters.files.unpacking import unpacked

        with unpacked(model) as file:
            yield _open_file(file, request, info)


def _open_file(file: Detected, request: Request, info: ModelInfo) -> Opened:
    match file.kind:
        case "onnx":
            return from_onnx(load(file.path), request, info)
        case "ort":
            from onnxflops._onnx.ort_format import read_ort

            return from_onnx(OnnxModel(read_ort(file.path)), request, info)
        case "code":
            from onnxflops_converters.files.script import load_script_model

            request.report_stage(f"running {file.path.name}")
            model, examples = load_script_model(file.path, file.source.rpartition(":")[2])
            return _open_object(model, request, examples, info)
        case "report":
            raise ModelError(
                f"{info.path} is JSON, not a model. If it is a saved report, `onnxflops compare` reads it."
            )
    from onnxflops_converters.dispatch import convert_file

    return from_conversion(convert_file(file, request), info)._replace(file=file.path)


def _open_object(model: Any, request: Request, example_inputs: Any, info: ModelInfo) -> Opened:
    if isinstance(model, onnx.ModelProto):
        return from_onnx(OnnxModel(model), request, info)
    from onnxflops_converters.dispatch import convert_object

    return from_conversion(convert_object(model, request, example_inputs), info)
