"""Operators that read or write parts of a tensor."""

from __future__ import annotations

import numpy as np

from onnxflops_converters.common.inputs import format_shape
from onnxflops_converters.tflite import opaque
from onnxflops_converters.tflite.emitter import Emitter, MismatchError, Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.scope import OpContext, require

_PAST_THE_END = 2**31 - 1
_SEGMENT_REDUCTIONS = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}


def _item(emit: Emitter, vector: Value, position: int) -> Value:
    if vector.compute is None:
        return emit("Gather", vector, emit.constant(position))
    require(position < len(vector.ints()), "it has too few positions")
    return emit.constant(vector.ints()[position])


@translates("SLICE")
def slice_by_size(op: OpContext) -> Value:
    emit, data, begin, size = op.emit, op[0], op.vector(1), op.vector(2)
    if size.compute and begin.compute:
        spans = list(zip(op.ints(1, data.rank), op.ints(2, data.rank), strict=True))
        if any(limit is not None and sum(span) > limit for span, limit in zip(spans, data.shape, strict=True)):
            raise MismatchError(f"it takes {format_shape(size.ints())} from {format_shape(begin.ints())} on")
        return emit("Slice", data, begin, [_PAST_THE_END if length < 0 else at + length for at, length in spans])
    # Gathering keeps the result's shape independent of the position.
    if size.compute and all(length >= 0 for length in size.ints()):
        for axis, length in enumerate(op.ints(2, data.rank)):
            if length != data.shape[axis]:
                data = emit("Gather", data, emit("Add", _item(emit, begin, axis), range(length)), axis=axis)
        return data
    return emit("Slice", data, begin, emit("Where", emit("Less", size, 0), _PAST_THE_END, emit("Add", begin, size)))


@translates("STRIDED_SLICE")
def strided_slice(op: OpContext) -> Value:
    emit, data, begin, end, strides = op.emit, op[0], op.vector(1), op.vector(2), op[3].ints()
    end = emit("Add", begin, end) if op.option("offset") else end

    def marked(mask: str) -> list[int]:
        return [entry for entry in range(len(strides)) if op.option(mask) >> entry & 1]

    ellipsis = marked("ellipsisMask")
    new = [entry for entry in marked("newAxisMask") if entry not in ellipsis]
    shrunk = [entry for entry in marked("shrinkAxisMask") if entry not in ellipsis + new]
    require(len(strides) - len(new) - len(ellipsis) <= data.rank, "it slices more axes than its input has")
    skipped = data.rank + len(new) - len(strides) if ellipsis else 0
    axes = [entry + skipped * (bool(ellipsis) and entry > ellipsis[0]) for entry in range(len(strides))]
    if new:
        data = emit("Unsqueeze", data, [axes[entry] for entry in new])
    whole = [entry for entry in marked("beginMask") if entry in marked("endMask") and strides[entry] == 1]
    sliced = [entry for entry in range(len(strides)) if entry not in ellipsis + new + shrunk + whole]

    def bounds(given: Value, mask: str, forward: int, backward: int) -> Value:
        open_ends = {entry: [forward if strides[entry] > 0 else backward] for entry in marked(mask)}
        return emit.vector(*(open_ends.get(entry) or _item(emit, given, entry) for entry in sliced))

    if sliced:
        starts, ends = bounds(begin, "beginMask", 0, -1), bounds(end, "endMask", _PAST_THE_END, -_PAST_THE_END)
        data = emit("Slice", data, starts, ends, [axes[at] for at in sliced], [strides[at] for at in sliced])
    for entry in reversed(shrunk):
        index = emit.constant(0) if entry in marked("beginMask") else _item(emit, begin, entry)
        length = data.shape[axes[entry]]
        if index.compute and length is not None and not -length <= index.ints()[0] < length:
            raise MismatchError(f"it takes item {index.ints()[0]} of axis {axes[entry]}")
        data = emit("Gather", data, index, axis=axes[entry])
    return data


@translates("REVERSE_V2")
def reverse(op: OpContext) -> Value:
    return op.emit.flip(op[0], op[1].ints())


@translates("REVERSE_SEQUENCE")
def reverse_sequence(op: OpContext) -> Value:
    leading = [op.option("batchDim"), op.option("seqDim")]
    order = leading + [axis for axis in range(op[0].rank) if axis not in leading]
    result = op.emit("ReverseSequence", op.emit.transpose(op[0], order), op.vector(1), batch_axis=0, time_axis=1)
    return op.emit.untranspose(result, order)


@translates("GATHER")
def gather(op: OpContext) -> Value:
    emit, data, indices = op.emit, op[0], op.stored(1)
    (axis,), batch = op.axes([op.option("axis")], data.rank), op.option("batchDims")
    length = data.shape[axis]
    if indices.source and length is not None and (last := indices.array().max(initial=-1)) >= length:
        raise MismatchError(f"it takes item {last} of axis {axis}")
    if not batch:
        return emit("Gather", data, indices if indices.dtype.itemsize > 2 else emit.cast(indices, np.int32), axis=axis)
    batch += indices.rank * (batch < 0)
    require(0 <= batch <= min(axis, indices.rank), "its batch reaches past its axis")
    # GatherND indexes the first axis after the batch.
    moved = emit.transpose(data, [*range(batch), axis, *range(batch, axis), *range(axis + 1, data.rank)])
    result = emit("GatherND", moved, emit("Unsqueeze", emit.cast(indices, np.int64), [-1]), batch_dims=batch)
    end = indices.rank + axis - batch
    return emit.transpose(
        result, [*range(batch), *range(indices.rank, end), *range(batch, indices.rank), *range(end, result.rank)]
    )


@translates("GATHER_ND")
def gather_nd(op: OpContext) -> Value:
    return op.emit("GatherND", op[0], op.emit.cast(op[1], np.int64))


@translates("EMBEDDING_LOOKUP")
def embedding_lookup(op: OpContext) -> Value:
    return op.emit("Gather", op[1], op[0])


@translates("HASHTABLE_FIND")
def hashtable_find(op: OpContext) -> list[Value]:
    """Opaque. It gives a value for each key, though files store no shape for them."""
    return opaque.keep(op, shapes=[op[1].shape])


@translates("ONE_HOT")
def one_hot(op: OpContext) -> Value:
    emit = op.emit
    off_on = emit("Concat", *(emit("Reshape", emit.cast(op[at], np.float32), [1]) for at in (3, 2)), axis=0)
    depth = emit.scalar(op.vector(1))
    return emit("OneHot", emit.cast(op[0], np.int64), depth, off_on, axis=op.option("axis"))


@translates("SCATTER_ND")
def scatter_nd(op: OpContext) -> Value:
    zeros = op.emit("Expand", op.emit.constant(0, op[1].dtype), op.vector(2))
    return op.emit("ScatterND", zeros, op.emit.cast(op[0], np.int64), op[1], reduction="add")


@translates("SPARSE_TO_DENSE")
def sparse_to_dense(op: OpContext) -> Value:
    emit, indices = op.emit, op.emit.cast(op[0], np.int64)
    indices = indices if indices.rank == 2 else emit("Reshape", indices, [-1, 1])
    values = emit("Expand", op[2], emit.shape_of(indices, 0, 1))
    return emit("ScatterND", emit("Expand", op[3], op.vector(1)), indices, values)


@translates("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENT_REDUCTIONS))
def segment_reduction(op: OpContext) -> Value:
    emit, data, segments = op.emit, op[0], op.emit.cast(op[1], np.int64)
    reduction = _SEGMENT_REDUCTIONS[op.type.rpartition("_")[2]]
    limits = np.finfo(data.dtype) if data.dtype.kind == "f" else np.iinfo(data.dtype)
    neutral = emit.constant({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction], data.dtype)
    count = op[2] if op.has(2) else emit.helper("Add", emit.helper("ReduceMax", segments), 1)
    # A negative id drops its element, which goes to a spare last row.
    empty = emit("Expand", neutral, emit.vector(emit.helper("Add", count, 1), emit.shape_of(data, segments.rank)))
    ids = emit("Unsqueeze", emit.helper("Max", segments, -1), [-1])
    return emit("Slice", emit("ScatterND", empty, ids, data, reduction=reduction), [0], [-1], [0])


@translates("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(op: OpContext) -> Value:
    emit, update, starts = op.emit, op[1], op.vector(2)

    require(update.rank == op[0].rank, "its update has another rank than its input")

    def write(target: Value, axis: int) -> Value:
        if axis == update.rank:
            return update
        length, room = update.sizes()[axis], target.sizes()[axis]
        if length == room:
            return write(target, axis + 1)
        positions = emit("Add", emit("Clip", _item(emit, starts, axis), 0, room - length), range(length))
        last = target.shape[axis + 1 :] == update.shape[axis + 1 :]
        part = update if last else write(emit("Gather", target, positions, axis=axis), axis + 1)
        spread = emit("Reshape", positions, [length] + [1] * (update.rank - axis - 1))
        return emit("ScatterElements", target, emit("Expand", spread, part.sizes()), part, axis=axis)

    return write(op[0], 0)


@translates("MATRIX_DIAG")
def matrix_diag(op: OpContext) -> Value:
    return op.emit("Where", np.eye(*op[0].sizes(-1), dtype=bool), op.emit("Unsqueeze", op[0], [-1]), 0)


@translates("MATRIX_SET_DIAG")
def matrix_set_diag(op: OpContext) -> Value:
    rows, columns = op[0].sizes(-2)
    diagonal = op.emit("Unsqueeze", op[1], [-1 if rows <= columns else -2])
    return op.emit("Where", np.eye(rows, columns, dtype=bool), diagonal, op[0])
