"""fvcore's FlopCountAnalysis: one FLOP for each MAC, and estimates for norms, upsampling and adaptive pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set

from onnxflops._count.conventions import aten
from onnxflops._count.conventions.source_ops import SourceOp
from onnxflops._count.conventions.tool import Convention, ToolCost, backward_pass, missed, products
from onnxflops._count.pricing import Priced
from onnxflops._ops.unit_cost import ARITHMETIC
from onnxflops._trace.dataflow import made_from
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.cost import FREE, Cost
from onnxflops_ir.graph import Node
from onnxflops_ir.record import COPIES, VIEWS

_SEEN = aten.CONVOLUTIONS | {
    *("addmm", "bmm", "einsum", "linear", "matmul", "mm"),
    *("gru_cell", "lstm_cell", "rnn_relu_cell", "rnn_tanh_cell"),  # traced as the products inside them
}


def _is_affine(source: SourceOp) -> bool:
    """Where a norm has no weight, its decomposition leaves the scale out or makes one of ones."""
    scales = [node.inputs[1] for node in source.nodes if node.record.family == "normalization" or node.op == "Mul"]
    made = {tensor for node in source.nodes for tensor in node.outputs}
    return any((scale := made_from(tensor, VIEWS | COPIES)) not in made and bool(scale.shape) for tensor in scales)


def _norm(source: SourceOp) -> Cost:
    return ((4 + _is_affine(source)) * ARITHMETIC).on(elements=source.data.size)


def _batch_norm(source: SourceOp) -> Cost:
    takes_statistics = any(node.attribute("training_mode") or node.op == "ReduceMean" for node in source.nodes)
    return _norm(source) if takes_statistics else ((1 + _is_affine(source)) * ARITHMETIC).on(elements=source.data.size)


def _per_output(flops: int) -> Callable[[SourceOp], Cost]:
    return lambda source: (flops * ARITHMETIC).on(outputs=source.result.size)


_HANDLERS: dict[str, Callable[[SourceOp], Cost]] = {
    "batch_norm": _batch_norm,
    "group_norm": _norm,
    "instance_norm": _norm,
    "layer_norm": _norm,
    "adaptive_avg_pool2d": lambda source: ARITHMETIC.on(inputs=source.data.size),
    "grid_sampler": _per_output(4),
    "upsample_bilinear2d": _per_output(4),
    "upsample_nearest2d": _per_output(1),
}
# What PyTorch's export may have made of those ops.
_LOWERED = {
    **dict.fromkeys(["_native_batch_norm_legit", "_native_batch_norm_legit_functional"], "batch_norm"),
    **dict.fromkeys(["_native_batch_norm_legit_no_training", "native_batch_norm"], "batch_norm"),
    **dict.fromkeys(["grid_sampler_2d", "grid_sampler_3d"], "grid_sampler"),
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "native_group_norm": "group_norm",
    "native_layer_norm": "layer_norm",
}
_EQUIVALENTS = {
    "BatchNormalization": "batch_norm",
    "GridSample": "grid_sampler",
    "GroupNormalization": "group_norm",
    "InstanceNormalization": "instance_norm",
    "LayerNormalization": "layer_norm",
}


def _contraction(node: Node, cost: Cost) -> ToolCost:
    """fvcore takes the batch of a product from its first operand alone."""
    if node.op != "MatMul" or len(node.inputs[1].shape) < 3:
        return ToolCost(cost)
    seen = node.inputs[0].size * node.inputs[1].shape[-1]
    return ToolCost(cost, max(cost.macs - seen, 0), "the batch axes along which a product broadcasts its first operand")


def _price(node: Node, source: SourceOp) -> ToolCost:
    name = aten.name_of(source)
    if handler := _HANDLERS.get(_LOWERED.get(name, name)):
        return ToolCost(handler(source) if node is source.main else FREE)
    cost = aten.products_in(node)
    if node.origin.variant == "padding":  # traced as _convolution_mode, for which fvcore has no handler
        return missed(cost, 'convolutions with padding="same" or "valid"')
    return _contraction(node, cost) if name in _SEEN else missed(cost, name)


def _equivalent(node: Node) -> str | None:
    if node.op not in ("GlobalAveragePool", "ReduceMean", "Resize", "Upsample"):
        return _EQUIVALENTS.get(node.op)
    before, after = node.inputs[0].shape, node.outputs[0].shape
    if len(before) != 4:
        return None
    if node.op in ("Resize", "Upsample"):
        return {"nearest": "upsample_nearest2d", "linear": "upsample_bilinear2d"}.get(node.attribute("mode", "nearest"))
    pooled = [
        (before[0], before[1]),
        (before[0], before[1], 1, 1),
        (before[0], before[3]),
        (before[0], 1, 1, before[3]),
    ]
    return "adaptive_avg_pool2d" if after in pooled else None


def _price_equivalent(node: Node) -> ToolCost:
    cost = products(node)
    if name := _equivalent(node):
        return ToolCost(_HANDLERS[name](SourceOp(name, [node])))
    return _contraction(node, cost) if node.record.family in ("convolution", "matmul") else missed(cost, node.op)


def _doubt(prepared: PreparedModel, priced: Sequence[Priced], misses: Set[str]) -> str:
    if prepared.calls is None:
        return "the ops that scripting or exporting has changed"
    if any(item.node.origin.op == "aten.einsum" for item in priced):
        return "an einsum, whose count it may round"
    return backward_pass(priced) or aten.frozen_attention(prepared)


CONVENTION = Convention(
    "fvcore",
    "1 FLOP per MAC, plus norms, upsampling and adaptive pools",
    "fvcore",
    "pytorch",
    _price,
    _price_equivalent,
    sees_loops=True,
    doubt=_doubt,
    flops_per_mac=1,
    traces=True,
)
