"""Matrix products."""

from __future__ import annotations

from math import prod

from onnxflops_converters.tflite.emitter import Emitter, MismatchError, Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.ops.activations import fused
from onnxflops_converters.tflite.scope import OpContext, require

_TRANSPOSE_OPTIONS = {
    "BATCH_MATMUL": ("adjX", "adjY"),
    "FlexMatMul": ("transpose_a", "transpose_b"),
    **dict.fromkeys(["FlexBatchMatMul", "FlexBatchMatMulV2", "FlexBatchMatMulV3"], ("adj_x", "adj_y")),
}


def _swap_last_axes(emit: Emitter, value: Value) -> Value:
    require(value.rank > 1, "an input is not a matrix")
    return emit.matrix_transpose(value, value.rank)


@translates("FULLY_CONNECTED")
def fully_connected(op: OpContext) -> list[Value]:
    emit, data = op.emit, op[0]
    weights, bias = op.weight(1, data), op.optional_weight(2, data)
    if op.option("weightsFormat"):
        op.translation.why_not_comparable = "the conversion does not undo the shuffling of its weights"
    (depth,) = weights.sizes(-1)
    require(depth, "its weights are empty")
    keeps_rank = op.option("keepNumDims") and data.rank != 2
    if data.is_sized and (data.shape[-1:] != (depth,) if keeps_rank else prod(data.sizes()) % depth):
        raise MismatchError(f"its weights are for {depth} features")
    if keeps_rank:
        result = emit("MatMul", data, _swap_last_axes(emit, weights))
        result = emit("Add", result, bias) if bias else result
    else:
        rows = data if data.dims is not None and data.dims[1:] == (depth,) else emit("Reshape", data, [-1, depth])
        result = emit("Gemm", rows, weights, bias, transB=1)
    # With shuffled weights there is a second output, which is scratch space.
    return [fused(op, result), *[data for _ in op.operator.outputs[1:]]]


@translates(*_TRANSPOSE_OPTIONS)
def batch_matmul(op: OpContext) -> Value:
    sides = zip((op[0], op.weight(1, op[0])), _TRANSPOSE_OPTIONS[op.type], strict=True)
    return op.emit("MatMul", *(_swap_last_axes(op.emit, side) if op.option(flag) else side for side, flag in sides))


@translates("FlexEinsum")
def einsum(op: OpContext) -> Value:
    require(op.option("equation"), "it has no equation")
    return op.emit("Einsum", *op.inputs(), equation=op.option("equation"))


@translates("STABLEHLO_DOT_GENERAL")
def dot_general(op: OpContext) -> Value:
    ranks = op[0].rank, op[1].rank

    def paired(kind: str) -> tuple[list[int], list[int]]:
        lhs, rhs = (op.option(f"{side}{kind}Dimensions", []) for side in ("lhs", "rhs"))
        require(len(lhs) == len(rhs), "its dimensions do not pair up")
        return op.axes(lhs, ranks[0]), op.axes(rhs, ranks[1])

    return op.emit.dot_general(op[0], op[1], ranks, paired("Contracting"), paired("Batching"))
