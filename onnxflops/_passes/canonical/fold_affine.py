"""Constant scales and shifts that fold into a contraction's weights are free, so folded and unfolded exports agree."""

from __future__ import annotations

from collections.abc import Set

from onnxflops._ops.pricing import price_of
from onnxflops._passes.canonical import layout as layouts
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.layout import Layout, Role
from onnxflops_ir.graph import Node, Tensor, UncountableError, operands_of
from onnxflops_ir.record import COMPUTES_SCALE, POINTWISE, SCALES, VIEWS, has_trait


def fold_affine(editor: Editor) -> None:
    sums: dict[Node, Layout] = {}  # additions that one contraction's result has reached
    parameters = _free_quantization_parameters(editor)
    for node in [node for node in editor.working_nodes() if node.record.operands]:
        record = node.record
        if record.family == "recurrent" or not _contracts(node):
            continue
        for operand in operands_of(node).values():
            _fold_operand_scale(editor, node, operand)
        if record.absorbs_scale and not node.attribute("activation"):
            shape, channels = node.outputs[0].shape, record.absorbs_scale(node)
            roles: tuple[Role, ...] = tuple(
                ["channel" if axis in channels else "position" for axis in range(len(shape))]
            )
            _fold_result(editor, node, layouts.layout_of(shape, roles), sums, parameters)


def _contracts(node: Node) -> bool:
    """An Einsum may not, and neither does a convolution that only gathers patches, or a node without a price."""
    try:
        return not node.why_free and price_of(node).macs > 0
    except UncountableError:
        return False


def _fold_result(
    editor: Editor, contraction: Node, layout: Layout, sums: dict[Node, Layout], parameters: Set[Tensor]
) -> None:
    for tensor, node in editor.chain_after(contraction.outputs[0]):
        if _is_per_channel(node, tensor, layout, parameters):
            if _trains_a_scale(editor, node):
                return
            editor.make_free(node, f"folds into '{contraction.name}'")
            layout = [[] for _ in range(len(node.outputs[0].shape) - len(layout))] + layout
        elif tensor is node.inputs[0] and (moved := layouts.after(node, layout)) is not None:
            layout = moved
        elif node.op != "Add" or sums.get(node) != layout:
            # A sum of two contractions is one longer contraction, so the second to arrive goes on: x @ W + h @ U + b.
            sums[node] = layout
            return


def _trains_a_scale(editor: Editor, node: Node) -> bool:
    """Its gradient needs the result before the scale. A shift's does not."""
    scales = node.inputs[1:2] if node.record.statistics else node.inputs if has_trait(node, SCALES) else ()
    return any(scale.constant and scale in editor.trained for scale in scales)


def _is_per_channel(node: Node, tensor: Tensor, layout: Layout, parameters: Set[Tensor]) -> bool:
    if node.record.statistics:
        constant = all(parameter.constant for parameter in node.inputs[1:])
        return constant and not node.attribute("training_mode") and len(layout) > 1 and layouts.is_channel(layout[1])
    other = _other_operand(node, tensor)
    if other is None or not (other.constant or other in parameters):
        return False
    aligned = zip(reversed(other.shape), reversed(layout), strict=False)
    return node.outputs[0].size == tensor.size and all(size == 1 or layouts.is_channel(axis) for size, axis in aligned)


def _other_operand(node: Node, tensor: Tensor) -> Tensor | None:
    """What the node scales or shifts `tensor` by."""
    return next((node.inputs[other] for own, other in node.record.affine if node.inputs[own] is tensor), None)


def _free_quantization_parameters(editor: Editor) -> set[Tensor]:
    """What follows from dynamic scales and constants alone: the scale of an integer product, and its bias in steps."""
    found: set[Tensor] = set()
    for node in editor.working_nodes():
        if node.record.traits & COMPUTES_SCALE and node.has_output(1):
            found.add(node.outputs[1])
        elif found and has_trait(node, POINTWISE | VIEWS) and _only_reads(node, found):
            editor.make_free(node, "a quantization scale or bias")
            found.add(node.outputs[0])
    return found


def _only_reads(node: Node, parameters: Set[Tensor]) -> bool:
    """Dequantizing a whole weight matrix by such a scale does not give a parameter."""
    per_channel = sum(size > 1 for size in node.outputs[0].shape) <= 1
    return per_channel and all(tensor.constant or tensor in parameters for tensor in node.inputs)


def _fold_operand_scale(editor: Editor, contraction: Node, tensor: Tensor) -> None:
    while (node := tensor.producer) is not None and _may_lead_to_scale(node) and editor.only_reader(tensor):
        data = next((item for item in node.inputs if not item.constant), None)
        if data is None or data.dims is None:
            return
        if node.op == "Pad" and not node.why_free and data is not node.inputs[0]:
            return
        if has_trait(node, SCALES) and not node.why_free:
            scale = _other_operand(node, data)
            if scale is None or not scale.constant or scale.dims is None or scale.size != 1 or scale in editor.trained:
                return
            editor.make_free(node, f"folds into '{contraction.name}'")
        tensor = data


def _may_lead_to_scale(node: Node) -> bool:
    return bool(node.record.traits & (SCALES | VIEWS) or node.why_free or node.op == "Pad")
