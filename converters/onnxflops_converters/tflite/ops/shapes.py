"""Operators that make tensors, or rearrange whole ones."""

from __future__ import annotations

from math import prod

import numpy as np

from onnxflops_converters.common.inputs import format_shape
from onnxflops_converters.tflite.emitter import MismatchError, Value
from onnxflops_converters.tflite.model import Array
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.ops.activations import fused
from onnxflops_converters.tflite.scope import OpContext, require


@translates("RESHAPE", "STABLEHLO_RESHAPE")
def reshape(op: OpContext) -> Value:
    data = op[0]
    if op.has(1) and op[1].dims is not None and op[1].rank == 1:
        target = op.vector(1)
    else:
        sizes = op.option("newShape", op.operator.outputs[0].shape)
        target = op.emit.constant([] if list(sizes) == [0] else sizes)  # how old files write a scalar
    if target.compute is None:
        return op.emit("Reshape", data, target, allowzero=1)
    sizes = target.ints()
    if data.is_sized and 0 not in sizes:
        elements, given = prod(data.sizes()), abs(prod(sizes))
        if elements % given if -1 in sizes else elements != given:
            raise MismatchError(f"it reshapes to {format_shape(sizes)}")
    return op.emit("Reshape", data, target, allowzero=1 if 0 in sizes else None)


@translates("SQUEEZE")
def squeeze(op: OpContext) -> Value:
    axes = sorted(set(op.axes(op.option("squeezeDims", []), op[0].rank)))
    return op.emit("Squeeze", op[0], axes) if axes else op.emit("Squeeze", op[0])


# Each takes the data, and a vector of axes, repeats or sizes.
_WITH_VECTOR = {"EXPAND_DIMS": "Unsqueeze", "TILE": "Tile", "BROADCAST_TO": "Expand", "FlexBroadcastTo": "Expand"}


@translates(*_WITH_VECTOR)
def with_vector(op: OpContext) -> Value:
    return op.emit(_WITH_VECTOR[op.type], op[0], op.vector(1))


@translates("TRANSPOSE", "FlexTranspose", "STABLEHLO_TRANSPOSE")
def transpose(op: OpContext) -> Value:
    order = op[1].ints() if op.has(1) else op.option("permutation", [])
    return op.emit.transpose(op[0], [axis % len(order) for axis in order])


@translates("CONCATENATION", "STABLEHLO_CONCATENATE")
def concatenation(op: OpContext) -> Value:
    return fused(op, op.emit("Concat", *op.inputs(), axis=op.option("axis", op.option("dimension"))))


@translates("PACK")
def pack(op: OpContext) -> Value:
    return op.emit.stack(op.inputs(), op.option("axis"))


def _split_evenly(op: OpContext, data: Value, axis: int) -> list[Value]:
    count = len(op.operator.outputs)
    if (data.shape[axis] or 0) % count:
        raise MismatchError(f"it splits axis {axis} into {count} equal parts")
    return op.emit.several(count, "Split", data, axis=axis, num_outputs=count)


@translates("UNPACK")
def unpack(op: OpContext) -> list[Value]:
    axis, count = op.option("axis"), len(op.operator.outputs)
    op.axes([axis], op[0].rank)
    if op[0].shape[axis] not in (None, count):
        raise MismatchError(f"it unpacks {count} items from axis {axis}")
    return [op.emit("Squeeze", part, [axis]) for part in _split_evenly(op, op[0], axis)]


@translates("SPLIT")
def split(op: OpContext) -> list[Value]:
    return _split_evenly(op, op[1], op.axis(0, op[1].rank))


@translates("SPLIT_V")
def split_v(op: OpContext) -> list[Value]:
    emit, data, sizes = op.emit, op[0], op.vector(1)
    axis = op.axis(2, data.rank)
    if sizes.compute is None or -1 in sizes.ints():  # -1 stands for the rest
        rest = emit("Sub", emit.shape_of(data, axis, axis + 1), emit("Add", emit("ReduceSum", sizes), 1))
        sizes = emit.vector(emit("Where", emit("Less", sizes, 0), rest, sizes))
    return emit.several(len(op.operator.outputs), "Split", data, sizes, axis=axis)


@translates("PAD", "PADV2", "MIRROR_PAD")
def pad(op: OpContext) -> Value:
    emit, data, amounts = op.emit, op[0], op.stored(1)
    by_side = emit.constant(amounts.array().T) if amounts.source else emit("Transpose", amounts, perm=[1, 0])
    if op.type != "MIRROR_PAD":
        return emit("Pad", data, emit.vector(by_side), emit.scalar(op[2]) if op.has(2) else None)
    if op.option("mode") == 0:
        return emit("Pad", data, emit.vector(by_side), mode="reflect")
    require(amounts.dims == (data.rank, 2) and (amounts.array() >= 0).all(), "its paddings do not fit its input")
    for axis, (before, after) in enumerate(amounts.array().tolist()):  # ONNX has no mode that repeats the edge
        if before or after:
            positions = np.pad(np.arange(data.sizes(axis, axis + 1)[0]), (before, after), "symmetric")
            data = emit("Gather", data, emit.constant(positions), axis=axis)
    return data


@translates("BROADCAST_ARGS")
def broadcast_args(op: OpContext) -> Value:
    return op.emit.shape_of(op.emit("Expand", op.emit("ConstantOfShape", op.vector(0)), op.vector(1)))


@translates("SHAPE")
def shape(op: OpContext) -> Value:
    return op.emit.shape_of(op[0] if op.tensor(0).is_complex else op.stored(0))


@translates("RANK")
def rank(op: OpContext) -> Value:
    return op.emit.constant(op.stored(0).rank)


@translates("FILL")
def fill(op: OpContext) -> Value:
    return op.emit("Expand", op[1], op.vector(0))


@translates("ZEROS_LIKE")
def zeros_like(op: OpContext) -> Value:
    return op.emit("Expand", op.emit.constant(0, op[0].dtype), op.emit.shape_of(op[0]))


@translates("RANGE", "FlexRange")
def number_range(op: OpContext) -> Value:
    return op.emit("Range", *map(op.emit.scalar, op.inputs()))


@translates("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def move_blocks(op: OpContext) -> Value:
    block = op.option("blockSize")
    require(block > 0, "its block size is not positive")
    if op.type == "SPACE_TO_DEPTH" and any((size or 0) % block for size in op[0].shape[1:3]):
        raise MismatchError(f"it needs multiples of {block}")
    op_type = "DepthToSpace" if op.type == "DEPTH_TO_SPACE" else "SpaceToDepth"
    return op.emit.channels_last(op.emit(op_type, op.emit.channels_first(op[0]), blocksize=block))


def _blocks_and_margins(op: OpContext) -> tuple[list[int], Array]:
    blocks, margins = op[1].ints(), op[2].array()
    require(0 < len(blocks) < op[0].rank and min(blocks) > 0, "its blocks do not fit its input")
    require(margins.shape == (len(blocks), 2), "its margins do not fit its blocks")
    return blocks, margins


@translates("SPACE_TO_BATCH_ND")
def space_to_batch(op: OpContext) -> Value:
    emit, (blocks, amounts) = op.emit, _blocks_and_margins(op)
    count = len(blocks)
    others = [0] * (op[0].rank - count - 1)
    padded = emit("Pad", op[0], [0, *amounts[:, 0], *others, 0, *amounts[:, 1], *others])
    sizes, rest = padded.sizes(1, count + 1), padded.sizes(count + 1)
    if any(size % block for size, block in zip(sizes, blocks, strict=True)):
        raise MismatchError(f"its padding is fixed, and does not give multiples of {format_shape(blocks)}")
    grid = [size // block for size, block in zip(sizes, blocks, strict=True)]
    tiles = emit("Reshape", padded, [-1, *(size for pair in zip(grid, blocks, strict=True) for size in pair), *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, tiles.rank)]
    return emit("Reshape", emit("Transpose", tiles, perm=order), [-1, *grid, *rest])


@translates("BATCH_TO_SPACE_ND")
def batch_to_space(op: OpContext) -> Value:
    emit, (blocks, crops) = op.emit, _blocks_and_margins(op)
    count = len(blocks)
    grid, rest = op[0].sizes(1, count + 1), op[0].sizes(count + 1)
    tiles = emit("Reshape", op[0], [*blocks, -1, *grid, *rest])
    interleaved = [axis for at in range(count) for axis in (count + 1 + at, at)]
    moved = emit("Transpose", tiles, perm=[count, *interleaved, *range(2 * count + 1, tiles.rank)])
    sizes = np.multiply(grid, blocks)
    whole = emit("Reshape", moved, [-1, *sizes, *rest])
    return emit("Slice", whole, list(crops[:, 0]), list(sizes - crops[:, 1]), range(1, count + 1))
