"""Other tools' ways of counting, from the same graph and the same rules."""

from __future__ import annotations

from onnxflops._count.conventions import (
    fvcore,
    ptflops,
    tf_profiler,
    tflite_flops,
    thop,
    torch_counter,
    torchinfo,
    ultralytics,
)
from onnxflops._count.conventions.by_call import CallConvention
from onnxflops._count.conventions.tool import Convention

CONVENTIONS: dict[str, Convention | CallConvention] = {
    module.CONVENTION.name: module.CONVENTION
    for module in (tf_profiler, torch_counter, fvcore, tflite_flops, thop, ultralytics, ptflops, torchinfo)
}
