"""GGUF files. The header gives a transformers configuration, and the tensor table each weight's bytes."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.huggingface import convert_source
from onnxflops_converters.huggingface.configs import Source
from onnxflops_converters.pytorch import check_options


def convert_file(path: Path, request: Request) -> Conversion:
    check_options(request)
    request.report_stage("reading the header")
    from onnxflops_converters.huggingface.gguf.families import settings_of
    from onnxflops_converters.huggingface.gguf.header import read_header
    from onnxflops_converters.huggingface.gguf.tensors import storage_of

    header = read_header(path)
    return convert_source(Source(str(path), settings_of(header), "gguf", storage=partial(storage_of, header)), request)
