"""PyTorch models. Every kind becomes a `Program`, whose run is recorded and translated to ONNX."""

from __future__ import annotations

from pathlib import Path
from types import FrameType
from typing import Any

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.torch_files import kind_of_file
from onnxflops_ir.errors import ModelError


def convert_file(path: Path, request: Request) -> Conversion:
    kind = kind_of_file(path, request.trust_code)
    _prepare(request, "loading with PyTorch")
    from onnxflops_converters.pytorch.loading import load

    return convert_model(load(path, kind, request.trust_code), request)


def convert_model(model: Any, request: Request, example_inputs: Any = None) -> Conversion:
    _prepare(request, "converting from PyTorch")
    from onnxflops_converters.pytorch.convert import convert

    return convert(model, request, example_inputs)


def start_block(boundary: FrameType | None, keeps_values: bool, logs_calls: bool, folds_loops: bool) -> Any:
    from onnxflops_converters.pytorch.blocks import Block

    return Block(boundary, keeps_values=keeps_values, logs_calls=logs_calls, folds_loops=folds_loops)


def _prepare(request: Request, stage: str) -> None:
    check_options(request)
    request.report_stage(stage)


def check_options(request: Request) -> None:
    if not request.inputs.shared:
        if request.signature:
            raise ModelError("A PyTorch model has no signatures. Leave --signature out.")
        if request.output_nodes:
            raise ModelError(
                "A PyTorch model is counted up to what its forward returns. Leave --output-node out, and count a "
                "submodule or a module that returns what you want."
            )
