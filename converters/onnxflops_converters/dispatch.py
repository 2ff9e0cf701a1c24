"""Hand a model to its front end, importing only the framework that it needs."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Mapping
from types import FrameType
from typing import Any

from onnxflops_converters.common.conversion import Conversion, HandOver, Request
from onnxflops_converters.common.errors import first_line
from onnxflops_converters.common.installing import install_command
from onnxflops_converters.files.detect import Detected
from onnxflops_converters.files.kinds import KINDS, Kind, first_kind
from onnxflops_ir.errors import ModelError


def convert_file(file: Detected, request: Request) -> Conversion:
    return _convert(KINDS[file.kind], "convert_file", file.path, request)


def convert_object(model: Any, request: Request, example_inputs: Any = None) -> Conversion:
    classes = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(model).__mro__}
    if callable(model) and not isinstance(model, type):  # functions come in many classes
        classes |= {f"{name.partition('.')[0]}.callable" for name in classes - {"builtins.object"}}
        if _uses_pytorch(model, example_inputs):
            classes.add("torch.callable")
    if (name := first_kind(lambda kind: classes.intersection(kind.classes))) is None:
        raise ModelError(
            f"A {type(model).__name__} is not a model that onnxflops can count. Give a path, a Keras model, "
            "a tf.function, a torch.nn.Module, a PyTorch or JAX function, a Flax or Equinox module or an "
            "onnx.ModelProto."
        )
    try:
        return _convert(KINDS[name], "convert_model", model, request, example_inputs)
    except HandOver as handed:
        return handed.finish(convert_object)


def _uses_pytorch(function: Any, example_inputs: Any) -> bool:
    """A function shows its framework by its owner or by its examples."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    from onnxflops_converters.pytorch.internals import tree_leaves

    examples = tree_leaves(dict(example_inputs) if isinstance(example_inputs, Mapping) else example_inputs)
    return isinstance(getattr(function, "__self__", None), torch.nn.Module) or any(map(torch.is_tensor, examples))


def start_block(boundary: FrameType | None, *, keeps_values: bool, logs_calls: bool, folds_loops: bool) -> Any:
    return _call(KINDS["pytorch"], "start_block", boundary, keeps_values, logs_calls, folds_loops)


def _convert(kind: Kind, function: str, *arguments: Any) -> Conversion:
    conversion: Conversion = _call(kind, function, *arguments)
    return conversion


def _call(kind: Kind, function: str, *arguments: Any) -> Any:
    try:
        front_end = importlib.import_module(f"onnxflops_converters.{kind.module}")
        return getattr(front_end, function)(*arguments)
    except ModuleNotFoundError:  # not checked beforehand: nobody should install a framework to learn of a bad file
        if not (missing := [name for name in kind.needs if importlib.util.find_spec(name) is None]):
            raise
        needed = " and ".join(missing)
        raise ModelError(f"{kind.title} models need {needed}. Run: {install_command(kind.extra)}") from None
    except Exception as error:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name == "<module>")
        importing = {frame.f_globals.get("__name__") for frame in frames}
        if not (broken := [name for name in kind.needs if name in importing]):
            raise
        raise ModelError(
            f"`import {broken[0]}` fails in this environment: {first_line(error).rstrip('.')}. It may not suit the "
            f"installed NumPy or protobuf. Run: {install_command(kind.extra)}"
        ) from None
