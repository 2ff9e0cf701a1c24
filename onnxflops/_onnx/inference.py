"""The output shapes of one node by ONNX's own inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import onnx

from onnxflops._onnx.validity import misfit
from onnxflops_ir import dtypes
from onnxflops_ir.graph import ABSENT, Array, Node, Shape, Tensor, UncountableError
from onnxflops_ir.program import tensor_type
from onnxflops_ir.record import OutputTypes

NOT_A_TENSOR = "object"


def fixed_shape(declared: onnx.TypeProto, dims: Mapping[str, int]) -> Shape | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    sizes = [d.dim_value if d.HasField("dim_value") else dims.get(d.dim_param) for d in declared.tensor_type.shape.dim]
    known = tuple(size for size in sizes if size is not None)
    return known if len(known) == len(sizes) else None


def infer(node: Node, schema: onnx.defs.OpSchema, values: Mapping[int, Array]) -> OutputTypes:
    for tensor in node.inputs:
        if tensor is not ABSENT and not dtypes.code_of(tensor.dtype):
            raise UncountableError(tensor.why_unknown or f"the type of '{tensor.name}' is unknown")
    if any(tensor.dtype == "bfloat16" for tensor in node.inputs) and _lacks_bfloat16(schema):
        wide = [replace(t, dtype="float32") if t.dtype == "bfloat16" else t for t in node.inputs]
        values = {i: value.astype(dtypes.to_numpy(wide[i].dtype)) for i, value in values.items()}
        types = infer(replace(node, inputs=wide), schema, values)
        return [(shape, "bfloat16" if dtype == "float32" else dtype) for shape, dtype in types]
    inputs, outputs = _numbered("input", node.inputs), _numbered("output", node.outputs)
    proto = onnx.NodeProto(op_type=node.op, domain=node.domain, input=inputs, output=outputs)
    proto.attribute.extend(attribute for attribute in node.attributes.protos() if attribute.name in schema.attributes)
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema,
            proto,
            {
                name: tensor_type(dtypes.code_of(t.dtype), t.dims)
                for name, t in zip(inputs, node.inputs, strict=True)
                if name
            },
            {inputs[index]: onnx.numpy_helper.from_array(value) for index, value in values.items()},
            opset_imports=[onnx.helper.make_opsetid(node.domain, max(node.opset, schema.since_version))],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        kind, _, detail = " ".join(str(error).split()).rpartition("Error] ")
        if kind.endswith("ShapeInference"):
            raise misfit(node, detail) from None
        raise UncountableError(f"node '{node.name}' is not a valid {node.op}: {detail}") from None
    return [_type_of(inferred.get(name, onnx.TypeProto())) for name in outputs]


@cache
def _lacks_bfloat16(schema: onnx.defs.OpSchema) -> bool:
    """ONNX gave it to some ops, such as TopK and Einsum, long after frameworks did."""
    allowed = {name for constraint in schema.type_constraints for name in constraint.allowed_type_strs}
    return "tensor(float)" in allowed and "tensor(bfloat16)" not in allowed


def _numbered(prefix: str, tensors: Sequence[Tensor]) -> list[str]:
    return ["" if tensor is ABSENT else f"{prefix}{index}" for index, tensor in enumerate(tensors)]


def _type_of(inferred: onnx.TypeProto) -> tuple[Shape | None, str]:
    if inferred.WhichOneof("value") not in (None, "tensor_type"):
        return None, NOT_A_TENSOR
    return fixed_shape(inferred, {}), dtypes.name_of(inferred.tensor_type.elem_type)
