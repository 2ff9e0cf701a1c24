"""What an ONNX file declares about its inputs."""

from __future__ import annotations

import onnx

from onnxflops_ir import dtypes
from onnxflops_ir.errors import ModelError
from onnxflops_ir.program import Body


def declared_inputs(main: Body) -> list[tuple[str, tuple[int | str | None, ...] | None, str | None]]:
    """Each input's name, shape and type."""
    return [(name, *_declared(name, main.declared[name])) for name in main.inputs]


def _declared(name: str, declared: onnx.TypeProto) -> tuple[tuple[int | str | None, ...] | None, str | None]:
    if declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if declared.WhichOneof("value") not in (None, "tensor_type"):
        raise ModelError(f"Input '{name}' is a sequence or a map. Export the model with tensors as its inputs.")
    tensor = declared.tensor_type
    # Some exporters write -1 or "?" for an unknown size.
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _symbol(dim.dim_param)
        for dim in tensor.shape.dim
    )
    dtype = dtypes.name_of(tensor.elem_type)
    return shape if tensor.HasField("shape") else None, dtype if dtypes.code_of(dtype) else None


def _symbol(text: str) -> str | None:
    return None if text in ("", "?", "None", "-1") else str(text)
