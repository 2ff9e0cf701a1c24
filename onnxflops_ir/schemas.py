"""ONNX's definitions of ops, as far as they can infer shapes."""

from __future__ import annotations

from functools import cache

import onnx

_SAME_SHAPES = {"GreaterOrEqual": "Greater", "LessOrEqual": "Less"}  # onnx 1.19 infers none for the first


@cache
def schema_of(op: str, opset: int, domain: str, least_opset: int = 0) -> onnx.defs.OpSchema | None:
    """The op's schema at this opset or, where that one infers nothing, the first later one that does."""
    opset = max(opset, least_opset)
    if not 0 < opset < 2**31 or not onnx.defs.has(op, opset, domain):
        return None
    versions = range(opset, max(opset, onnx.defs.onnx_opset_version()) + 1)
    schemas = (onnx.defs.get_schema(name, v, domain) for name in (op, _SAME_SHAPES.get(op, op)) for v in versions)
    usable = (schema for schema in schemas if schema.has_type_and_shape_inference_function)
    return next(usable, None) or onnx.defs.get_schema(op, opset, domain)
