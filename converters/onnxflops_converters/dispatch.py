"""Hand a model to its converter, importing only the framework that it needs."""

from __future__ import annotations

import importlib
from typing import Any

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.files.detect import Detected


def convert_file(file: Detected, request: Request) -> Conversion:
    conversion: Conversion = _converter(file.kind).convert_file(file.path, request)
    return conversion


def convert_object(model: Any, request: Request, example_inputs: Any = None) -> Conversion:
    conversion: Conversion = _converter(_kind_of(model)).convert_model(model, request, example_inputs)
    return conversion


def _kind_of(model: Any) -> str:
    # By the names of its classes: isinstance would import every framework.
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in type(model).__mro__}
    if classes & {("keras", "Layer"), ("tf_keras", "Layer")}:
        return "keras"
    if classes & {("torch", "Module"), ("torch", "ExportedProgram")}:
        return "pytorch"
    if classes & {("tensorflow", "Function"), ("tensorflow", "ConcreteFunction")}:
        return "tf_function"
    raise ConversionError(
        f"A {type(model).__name__} is not a model that onnxflops can count. Give a path, a Keras model, "
        "a tf.function, a torch.nn.Module or an onnx.ModelProto."
    )


def _converter(kind: str) -> Any:
    package = "" if kind in ("pytorch", "tflite") else "tensorflow."
    return importlib.import_module(f"onnxflops_converters.{package}{kind}")
