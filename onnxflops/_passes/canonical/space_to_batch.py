"""A dilated convolution or pool that was lowered to space-to-batch counts as written, without its padding."""

from __future__ import annotations

from onnxflops._passes.canonical import layout as layouts
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.layout import Layout, Role
from onnxflops._trace.dataflow import made_from
from onnxflops_ir.graph import Node, Shape, Tensor
from onnxflops_ir.record import POINTWISE, SHUFFLES, VIEWS, has_trait


def undo_space_to_batch(editor: Editor) -> None:
    for node in editor.working_nodes():
        if node.record.family in ("convolution", "pooling") and not node.domain and node.outputs[0].shape[0] > 1:
            padded = made_from(data := node.inputs[0], VIEWS | SHUFFLES).producer
            if padded is None or padded.op != "Pad":
                continue
            is_cropped = _crop_early(editor, node.outputs[0])
            if is_cropped and node.op == "ConvTranspose":  # whose cost follows from its input
                channels = data.shape[1]
                data.dims = (1, channels, padded.inputs[0].size // channels, *[1] * (len(data.shape) - 3))


def _crop_early(editor: Editor, result: Tensor) -> bool:
    """Give the result, and the pointwise work on it, the size that is left after the crop, if there is one."""
    roles: list[Role] = ["batch", "channel"]
    roles += ["position"] * (len(result.shape) - 2)
    layout: Layout | None = layouts.layout_of(result.shape, roles)
    between: list[Tensor] = []
    for tensor, node in editor.chain_after(result):
        if layout is None:
            break
        if node.op == "Slice":
            if not (_crops_interleaved_batch(node, layout) and between):
                break
            cropped = node.outputs[0].shape
            for inner in between:
                inner.dims = cropped
            result.dims = _channels_first(cropped, layout, len(roles))
            return True
        if not _is_pointwise(node, tensor):
            layout = layouts.after(node, layout)
        between.append(node.outputs[0])
    return False


def _is_pointwise(node: Node, tensor: Tensor) -> bool:
    return has_trait(node, POINTWISE) and node.outputs[0].shape == tensor.shape


def _crops_interleaved_batch(crop: Node, layout: Layout) -> bool:
    """Batch-to-space makes the batch the fastest factor of a spatial axis. Attention windows make it the slowest."""
    sizes = zip(crop.inputs[0].shape, crop.outputs[0].shape, strict=True)
    cropped = [layout[axis] for axis, (before, after) in enumerate(sizes) if before != after]
    interleaved = [axis for axis in cropped if axis[-1].role == "batch" and axis is not layout[0]]
    return bool(interleaved) and all(axis in interleaved or axis[-1].role == "position" for axis in cropped)


def _channels_first(shape: Shape, layout: Layout, rank: int) -> Shape:
    channel = next((axis for axis in range(len(shape)) if layout[axis] and layouts.is_channel(layout[axis])), None)
    others = [size for axis, size in enumerate(shape) if axis != channel]
    ordered = (others[0], 1 if channel is None else shape[channel], *others[1:])
    return (*ordered, *[1] * (rank - len(ordered)))
