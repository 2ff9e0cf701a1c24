"""PyTorch's FlopCounterMode: whatever reaches its dispatcher as a convolution or a product of matrices."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import cache
from importlib import metadata

from onnxflops._count.conventions import aten
from onnxflops._count.conventions.source_ops import SourceOp
from onnxflops._count.conventions.tool import Convention, ToolCost, backward_pass, missed, products
from onnxflops._count.pricing import Priced
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.graph import Node

_SEEN = aten.CONVOLUTIONS | {
    *("_scaled_mm", "addmm", "addmm_", "baddbmm", "baddbmm_", "bmm", "convolution_backward", "mm"),
    # These have no formula, and break down into ops that do.
    *("chain_matmul", "einsum", "inner", "linalg_matmul", "linalg_multi_dot", "linear", "matmul", "tensordot"),
    *("gru", "gru_cell", "lstm_cell", "rnn_relu", "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell"),
}
_FUSED_ATTENTION = "attention, where the CPU runs it in a fused kernel"
_FUSED_LSTM = "LSTM, where the CPU runs it in a fused kernel"


@cache
def _has_torch(*release: int) -> bool:
    """Whether this release or a later one is installed."""
    return any(tuple(map(int, x.version.split(".")[:2])) >= release for x in metadata.distributions(name="torch"))


def _sees_fused_attention() -> bool:
    """Whether the installed counter has a formula for the CPU's kernel."""
    return _has_torch(2, 15)


def _is_seen(name: str, source: SourceOp) -> bool:
    """Where the CPU's fused kernel does not apply, or has a formula."""
    if name == "scaled_dot_product_attention":  # it takes [batch, heads, tokens, width], with one width
        shape, ranks = source.result.shape, (3, 4) if _has_torch(2, 14) else (4,)  # later, also without the batch
        return _sees_fused_attention() or len(shape) not in ranks or shape[-1] != source.data.shape[-1]
    fused = (
        node for node in source.nodes if node.op == "LSTM" and not node.has_input(4)
    )  # neither packed nor projected
    return name == "lstm" and (not any(fused) or source.data.dtype == "float64")


def _price(node: Node, source: SourceOp) -> ToolCost:
    name, cost = aten.name_of(source), aten.products_in(node)
    if name in _SEEN or (cost.macs and _is_seen(name, source)):
        by_vector = cost.macs and node.op == "MatMul" and len(node.inputs[1].shape) == 1
        return missed(cost, "products with a vector") if by_vector else ToolCost(cost)
    is_lstm = name in ("lstm", "mkldnn_rnn_layer_backward")
    return missed(cost, _FUSED_ATTENTION if "attention" in name else _FUSED_LSTM if is_lstm else name)


def _price_equivalent(node: Node) -> ToolCost:
    cost = products(node)
    if node.record.family == "attention" and not _sees_fused_attention():
        return missed(cost, _FUSED_ATTENTION)
    return missed(cost, _FUSED_LSTM) if "LSTM" in node.op else ToolCost(cost)


def _doubt(prepared: PreparedModel, priced: Sequence[Priced], misses: Set[str]) -> str:
    if any(op.removeprefix("aten.") in _SEEN or "attention" in op for op in prepared.lost_ops):
        return "products whose results nothing uses"
    if {_FUSED_ATTENTION, _FUSED_LSTM} & misses and set(prepared.weightless_inputs) - prepared.model.held.keys():
        return "attention or an LSTM, which it sees on some devices and not on others"
    if backward_pass(priced) and (misses or any(map(_has_odd_gradient, priced))):
        return "the backward pass of a fused kernel, a recurrent layer or a grouped convolution"
    return aten.frozen_attention(prepared)


def _has_odd_gradient(item: Priced) -> bool:
    is_fused = "scaled_dot_product" in item.node.origin.op and _sees_fused_attention()
    return is_fused or item.family == "recurrent" or item.node.attribute("group", 1) > 1


CONVENTION = Convention(
    "torch",
    "2 × MACs and nothing else, by FlopCounterMode's formulas",
    "FlopCounterMode",
    "pytorch",
    _price,
    _price_equivalent,
    sees_loops=True,
    doubt=_doubt,
)
