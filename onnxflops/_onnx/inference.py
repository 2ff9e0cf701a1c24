"""The output shapes of one node, from ONNX's own inference or from a rule of ours."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import onnx

from onnxflops._graph.shape_checks import misfit
from onnxflops._graph.shape_rules import SHAPE_RULES
from onnxflops._graph.shape_rules.registry import OutputTypes
from onnxflops._ir import dtypes
from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import ABSENT, Array, Node, Shape, Tensor, UncountableError
from onnxflops._ir.values import known_value, required_value
from onnxflops._onnx.execute import dry_run

NOT_A_TENSOR = "object"
_MOST_SHAPING_ELEMENTS = 1024
# Under ceil_mode, earlier inference keeps a last window that starts in the padding, which no runtime computes.
_POOLS, _POOLS_AS_RUNTIMES_DO = ("AveragePool", "LpPool", "MaxPool"), 22
# The inputs whose values decide the output's shape, so that the first attempt succeeds. Other ops take two.
_SHAPING_INPUTS: dict[str, range] = {
    "ConstantOfShape": range(1),
    "OneHot": range(1, 2),
    **dict.fromkeys(
        ["Expand", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"],
        range(1, 5),
    ),
    **dict.fromkeys(["ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"], range(1, 2)),
}


class Inference:
    """Remembers its answers, since most nodes of a network repeat the op and the shapes of an earlier one."""

    def __init__(self) -> None:
        self._answers: dict[tuple[object, ...], OutputTypes] = {}

    @staticmethod
    def knows(node: Node) -> bool:
        return (node.domain, node.op) in SHAPE_RULES or _schema(node.op, node.opset, node.domain) is not None

    def output_types(self, node: Node) -> OutputTypes:
        """Without running the model, unless the values that decide a shape come from its data."""
        if rule := SHAPE_RULES.get((node.domain, node.op)):
            try:
                if (own := rule(node)) is not None:
                    return own
            except (IndexError, OverflowError, TypeError, ValueError, ZeroDivisionError):
                raise misfit(node, "its inputs or attributes do not match the op's definition") from None
        try:
            return self._from_onnx(node)
        except ModelError:
            # The specification is stricter than the runtimes, and published models rely on that: an STFT of rank 2.
            if node.op in _SHAPING_INPUTS or (results := dry_run(node, _small_values(node))) is None:
                raise
            types = iter((result.shape, dtypes.name_of_numpy(result.dtype)) for result in results)
            return [(None, "undefined") if tensor is ABSENT else next(types) for tensor in node.outputs]

    def _from_onnx(self, node: Node) -> OutputTypes:
        shaping = [i for i in _SHAPING_INPUTS.get(node.op, ()) if _could_shape(node, i)]
        types = self._infer(node, _known_values(node, shaping))
        if _complete(node, types):
            return types
        return self._infer(node, {i: required_value(node.inputs[i]) for i in shaping} or _small_values(node))

    def _infer(self, node: Node, values: Mapping[int, Array]) -> OutputTypes:
        key = (
            node.op,
            node.domain,
            node.opset,
            tuple([tensor is ABSENT for tensor in node.outputs]),
            *[(tensor.dims, tensor.dtype) for tensor in node.inputs],
            *[attribute.SerializeToString() for attribute in node.proto.attribute],
            *[(index, value.tobytes()) for index, value in values.items()],
        )
        if (types := self._answers.get(key)) is None:
            types = self._answers[key] = _ask_onnx(node, values)
        return types


def fixed_shape(declared: onnx.TypeProto, dims: Mapping[str, int]) -> Shape | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    sizes = [d.dim_value if d.HasField("dim_value") else dims.get(d.dim_param) for d in declared.tensor_type.shape.dim]
    known = tuple(size for size in sizes if size is not None)
    return known if len(known) == len(sizes) else None


def _known_values(node: Node, positions: Iterable[int]) -> dict[int, Array]:
    return {i: value for i in positions if (value := known_value(node.inputs[i])) is not None}


def _small_values(node: Node) -> dict[int, Array]:
    return _known_values(node, (i for i in range(len(node.inputs)) if _could_shape(node, i)))


def _could_shape(node: Node, index: int) -> bool:
    if not node.has_input(index):
        return False
    tensor = node.inputs[index]
    return tensor.dims is not None and tensor.size <= _MOST_SHAPING_ELEMENTS and tensor.dtype != "string"


def _complete(node: Node, types: OutputTypes) -> bool:
    return all(shape is not None or tensor is ABSENT for tensor, (shape, _) in zip(node.outputs, types, strict=True))


@cache
def _schema(op: str, opset: int, domain: str) -> onnx.defs.OpSchema | None:
    """The op's schema at this opset or, where that one infers nothing, the first later one that does."""
    if op in _POOLS:
        opset = max(opset, _POOLS_AS_RUNTIMES_DO)
    if not 0 < opset < 2**31 or not onnx.defs.has(op, opset, domain):
        return None
    versions = range(opset, max(opset, onnx.defs.onnx_opset_version()) + 1)
    schemas = (onnx.defs.get_schema(op, version, domain) for version in versions)
    usable = (schema for schema in schemas if schema.has_type_and_shape_inference_function)
    return next(usable, None) or onnx.defs.get_schema(op, opset, domain)


def _ask_onnx(node: Node, values: Mapping[int, Array]) -> OutputTypes:
    schema = _schema(node.op, node.opset, node.domain)
    assert schema is not None
    for tensor in node.inputs:
        if tensor is not ABSENT and not dtypes.code_of(tensor.dtype):
            raise UncountableError(tensor.why_unknown or f"the type of '{tensor.name}' is unknown")
    inputs, outputs = _numbered("input", node.inputs), _numbered("output", node.outputs)
    proto = onnx.NodeProto(op_type=node.op, domain=node.domain, input=inputs, output=outputs)
    proto.attribute.extend(attribute for attribute in node.proto.attribute if attribute.name in schema.attributes)
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema,
            proto,
            {
                name: onnx.helper.make_tensor_type_proto(dtypes.code_of(tensor.dtype), tensor.dims)
                for name, tensor in zip(inputs, node.inputs, strict=True)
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


def _numbered(prefix: str, tensors: Sequence[Tensor]) -> list[str]:
    return ["" if tensor is ABSENT else f"{prefix}{index}" for index, tensor in enumerate(tensors)]


def _type_of(inferred: onnx.TypeProto) -> tuple[Shape | None, str]:
    if inferred.WhichOneof("value") not in (None, "tensor_type"):
        return None, NOT_A_TENSOR
    return fixed_shape(inferred, {}), dtypes.name_of(inferred.tensor_type.elem_type)
