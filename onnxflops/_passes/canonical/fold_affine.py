"""Constant scales and shifts that fold into a contraction's weights are free, so folded and unfolded exports agree."""

from __future__ import annotations

from onnxflops._ir.graph import SOURCE_DOMAINS, Node, Tensor
from onnxflops._ops import RULES, einsum
from onnxflops._passes.canonical import layout as layouts
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.layout import Layout, Role
from onnxflops._trace.dataflow import VIEWS

# The positions of the two operands of each op that can scale or shift.
_AFFINE = {**dict.fromkeys(["Add", "Div", "Mul", "Sub"], (0, 1)), **dict.fromkeys(["QLinearAdd", "QLinearMul"], (0, 3))}
_NOT_LINEAR = ("GemmFastGelu", "MoE", "QMoE")


def fold_affine(editor: Editor) -> None:
    sums: dict[Node, Layout] = {}  # additions that one contraction's result has reached
    for node in editor.working_nodes():
        if node.op == "Mul" and _is_dynamic_quantization_scale(node.outputs[0]):
            editor.make_free(node, "a quantization scale")
        rule = RULES.get((node.domain, node.op))
        if rule is None or not rule.operands or rule.family not in ("convolution", "matmul", "attention"):
            continue
        if node.op == "Einsum" and not rule.price(node).macs:
            continue
        operands = [node.inputs[index] for index in rule.operands if node.has_input(index)]
        for operand in operands:
            _fold_operand_scale(editor, node, operand)
        if rule.family != "attention" and not node.attribute("activation") and node.op not in _NOT_LINEAR:
            roles = _convolution_roles(node) if rule.family == "convolution" else _product_roles(node, operands)
            _fold_result(editor, node, layouts.layout_of(node.outputs[0].shape, roles), sums)


def _convolution_roles(node: Node) -> list[Role]:
    roles: list[Role] = ["position"] * len(node.outputs[0].shape)
    channels_last = node.op.startswith("Nhwc") or node.attribute("channels_last") or node.domain in SOURCE_DOMAINS
    roles[-1 if channels_last else 1] = "channel"
    return roles


def _product_roles(node: Node, operands: list[Tensor]) -> list[Role]:
    """The channels are the result's axes that come from the weights."""
    rank = len(node.outputs[0].shape)
    if node.op == "Einsum":
        labels, result = einsum.parse(node)
        of_data = {
            label for own, tensor in zip(labels, node.inputs, strict=True) for label in own if not tensor.constant
        }
        return ["position" if label in of_data else "channel" for label in result]
    weights_first = operands[0].constant and len(operands[-1].shape) > 1
    channel = rank - 2 if weights_first else rank - 1
    return ["channel" if axis == channel else "position" for axis in range(rank)]


def _fold_result(editor: Editor, contraction: Node, layout: Layout, sums: dict[Node, Layout]) -> None:
    for tensor, node in editor.chain_after(contraction.outputs[0]):
        if _is_per_channel(node, tensor, layout):
            editor.make_free(node, f"folds into '{contraction.name}'")
            layout = [[] for _ in range(len(node.outputs[0].shape) - len(layout))] + layout
        elif tensor is node.inputs[0] and (moved := layouts.after(node, layout)) is not None:
            layout = moved
        elif node.op != "Add" or sums.get(node) != layout:
            # A sum of two contractions is one longer contraction, so the second to arrive goes on: x @ W + h @ U + b.
            sums[node] = layout
            return


def _is_per_channel(node: Node, tensor: Tensor, layout: Layout) -> bool:
    if node.op == "BatchNormalization":
        constant = all(parameter.constant for parameter in node.inputs[1:])
        return constant and not node.attribute("training_mode") and len(layout) > 1 and layouts.is_channel(layout[1])
    other = _other_operand(node, tensor)
    if other is None or not (other.constant or _is_dynamic_quantization_scale(other)):
        return False
    aligned = zip(reversed(other.shape), reversed(layout), strict=False)
    return node.outputs[0].size == tensor.size and all(size == 1 or layouts.is_channel(axis) for size, axis in aligned)


def _other_operand(node: Node, tensor: Tensor) -> Tensor | None:
    """What the node scales or shifts `tensor` by."""
    if node.op not in _AFFINE:
        return None
    left, right = (node.inputs[index] for index in _AFFINE[node.op])
    return right if left is tensor else left if right is tensor and node.op != "Div" else None


def _is_dynamic_quantization_scale(tensor: Tensor) -> bool:
    """The activations' scale times the weights': multiplying by it only dequantizes an integer product."""
    node = tensor.producer
    if node is None or node.op != "Mul":
        return False
    varying = [factor for factor in node.inputs if not factor.constant]
    source = varying[0].producer if len(varying) == 1 else None
    return source is not None and source.op == "DynamicQuantizeLinear" and varying[0] is source.outputs[1]


def _fold_operand_scale(editor: Editor, contraction: Node, tensor: Tensor) -> None:
    while (node := tensor.producer) is not None and editor.only_reader(tensor) and node.inputs:
        data = next((item for item in node.inputs if not item.constant), None)
        if data is None or data.dims is None:
            return
        if node.op in ("Div", "Mul"):
            scale = _other_operand(node, data)
            if scale is None or not scale.constant or scale.dims is None or scale.size != 1:
                return
            editor.make_free(node, f"folds into '{contraction.name}'")
        elif node.op not in VIEWS:
            return
        tensor = data
