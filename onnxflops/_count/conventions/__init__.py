"""Other tools' ways of counting, from the same graph and the same rules."""

from __future__ import annotations

from onnxflops._count.conventions import fvcore, tf_profiler, tflite_flops, torch_counter
from onnxflops._count.conventions.tool import Convention

CONVENTIONS: dict[str, Convention] = {
    module.CONVENTION.name: module.CONVENTION for module in (tf_profiler, torch_counter, fvcore, tflite_flops)
}
