"""The one place that starts onnxruntime."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx

from onnxflops._onnx.load import OnnxModel
from onnxflops_ir.graph import Array

_SILENT = 4  # onnxruntime's severity "fatal": its errors reach us as exceptions


def session_options(*, optimize: bool, threads: int = 0) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _SILENT
    options.intra_op_num_threads = threads
    # Otherwise the optimiser rewrites int8 as uint8, and then refuses its own graph.
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
    return options


def open_model(model: OnnxModel, options: Any, edit: Callable[[onnx.ModelProto], None] | None = None) -> Any:
    """A session of the whole model, weights included. `edit` changes a copy of it first."""
    import onnxruntime

    if model.path is None:
        serialized = model.proto.SerializeToString()
    else:
        serialized = model.path.read_bytes()
        folder = model.checked_data_folder()
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    is_too_new = onnxruntime.__version__.startswith("1.20.") and any(map(_is_opset_22, model.proto.opset_import))
    if edit is not None or is_too_new:
        copy = onnx.ModelProto.FromString(serialized)
        if edit is not None:
            edit(copy)
        imports = [*copy.opset_import, *(entry for function in copy.functions for entry in function.opset_import)]
        for entry in filter(_is_opset_22, imports if is_too_new else ()):
            entry.version = 21
        serialized = copy.SerializeToString()
    return onnxruntime.InferenceSession(serialized, options, providers=["CPUExecutionProvider"])


def _is_opset_22(entry: onnx.OperatorSetIdProto) -> bool:
    """onnxruntime 1.20 stops at opset 21, to which 22 adds only types."""
    return not entry.domain and entry.version == 22


def feeds_for(session: Any, feeds: Mapping[str, Array]) -> dict[str, Any]:
    return {item.name: _feed(np.require(feeds[item.name], requirements="C")) for item in session.get_inputs()}


def _feed(array: Array) -> Any:
    """onnxruntime takes float8 only as bytes with a type beside them."""
    import onnxruntime

    if not array.dtype.name.startswith("float8"):
        return array
    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint8), kind)


def summary_of(error: Exception) -> str:
    """The part of an onnx or onnxruntime error that tells a user something."""
    text = " ".join(str(error).split()).rpartition("Status Message:")[2].rpartition(" : ")[2]
    return text.strip()[:240] or type(error).__name__
