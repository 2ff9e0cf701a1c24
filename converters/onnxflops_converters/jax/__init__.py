"""JAX functions, and Flax and Equinox modules. Each is traced to a jaxpr, whose primitives are translated to ONNX."""

from __future__ import annotations

from typing import Any

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_ir.errors import ModelError


def convert_model(model: Any, request: Request, example_inputs: Any = None) -> Conversion:
    if not request.inputs.shared:
        if request.signature:
            raise ModelError("A JAX model has no signatures. Leave --signature out.")
        if request.output_nodes:
            raise ModelError(
                "A JAX model is counted up to what it returns. Leave --output-node out, and count a function that "
                "returns what you want."
            )
    request.report_stage("converting from JAX")
    from onnxflops_converters.jax.convert import convert

    return convert(model, request, example_inputs)
