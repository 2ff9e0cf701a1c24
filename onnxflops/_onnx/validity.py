"""Whether a node that cannot be traced or priced is itself at fault."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import onnx

from onnxflops._onnx.execute import dry_run
from onnxflops_ir.errors import ModelError, SizeError
from onnxflops_ir.graph import ABSENT, Array, Node, Shape
from onnxflops_ir.values import known_value

_MOST_SHAPING_ELEMENTS = 1024


def misfit(node: Node, why: str) -> ModelError:
    where = f"node '{node.name}' ({node.op})" + ("" if node.layer in node.name else f" of layer '{node.layer}'")
    shapes = "; ".join(shape_text(tensor.dims) for tensor in node.inputs[:4] if tensor is not ABSENT)
    return SizeError(
        f"The graph cannot take these input sizes: at {where}, {why.rstrip('.')} (its inputs are {shapes}). "
        "Use the size that the model was built for, or export it again at the size you want."
    )


def invalid(node: Node, why: str) -> ModelError:
    shapes = "; ".join(shape_text(tensor.dims) for tensor in node.inputs[:4] if tensor is not ABSENT)
    return ModelError(
        f"The graph is not valid ONNX: node '{node.name}' does not match the definition of {node.op}, since "
        f"{why.rstrip('.')} (its inputs are {shapes or 'none'}). Check it with onnx.checker, and export it again."
    )


def shape_text(shape: Shape | None) -> str:
    return "unknown" if shape is None else f"[{','.join(map(str, shape))}]"


def why_invalid(node: Node, subgraphs: Collection[str] = ()) -> str:
    """What the op's definition, or else onnxruntime, has against the node; "" if neither has anything."""
    if 0 < node.opset < 2**31 and onnx.defs.has(node.op, node.opset, node.domain):
        schema = onnx.defs.get_schema(node.op, node.opset, node.domain)
        given = {attribute.name: attribute.type for attribute in node.attributes.protos()}
        given |= dict.fromkeys(subgraphs, onnx.AttributeProto.GRAPH)
        for name, declared in schema.attributes.items():
            kind = int(declared.type)  # type: ignore[call-overload, unused-ignore]
            if given.get(name, None if declared.required else kind) != kind:
                return f"its attribute '{name}' is missing or of the wrong type"
        for index, formal in enumerate(schema.inputs):
            if formal.option == schema.FormalParameterOption.Single and not node.has_input(index):
                return f"it lacks the input '{formal.name}'"
        if not schema.min_input <= len(node.inputs) <= schema.max_input or len(node.outputs) < schema.min_output:
            return "it has too few or too many inputs or outputs"
    if subgraphs:
        return ""
    outcome = dry_run(node, small_values(node))
    return f"onnxruntime refuses it: {outcome}" if outcome and isinstance(outcome, str) else ""


def small_values(node: Node, positions: Iterable[int] | None = None) -> dict[int, Array]:
    """The static values of those inputs that are small enough to decide a shape."""
    small = (i for i in (range(len(node.inputs)) if positions is None else positions) if could_shape(node, i))
    return {i: value for i in small if (value := known_value(node.inputs[i])) is not None}


def could_shape(node: Node, index: int) -> bool:
    if not node.has_input(index):
        return False
    tensor = node.inputs[index]
    return tensor.dims is not None and tensor.size <= _MOST_SHAPING_ELEMENTS and tensor.dtype != "string"
