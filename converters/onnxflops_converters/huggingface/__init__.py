"""Hugging Face models. One is built on the meta device from its configuration, and recorded as any PyTorch module."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.pytorch import check_options


def convert_file(path: Path, request: Request) -> Conversion:
    check_options(request)
    from onnxflops_converters.huggingface.configs import read_config

    request.report_stage("reading the configuration")
    settings = read_config(path)
    request.report_stage("building with transformers")
    from onnxflops_converters.huggingface.building import build

    conversion = convert_model(build(settings), request)
    return replace(conversion, format="huggingface", why_no_original="the model was built without its weights")


def convert_model(model: Any, request: Request, example_inputs: Any = None) -> Conversion:
    from onnxflops_converters import pytorch
    from onnxflops_converters.huggingface.language import convert_language

    if not request.tokens:
        return pytorch.convert_model(model, request, example_inputs)
    check_options(request)
    request.report_stage("recording")
    return convert_language(model, request, example_inputs)
