"""PyTorch's FlopCounterMode: whatever reaches its dispatcher as a convolution or a product of matrices."""

from __future__ import annotations

from onnxflops._count.conventions import aten
from onnxflops._count.conventions.source_ops import SourceOp
from onnxflops._count.conventions.tool import Convention, ToolCost, missed, products
from onnxflops._ir.graph import Node
from onnxflops._ops.record import op_of

_SEEN = aten.CONVOLUTIONS | {
    *("_scaled_mm", "addmm", "addmm_", "baddbmm", "baddbmm_", "bmm", "convolution_backward", "mm"),
    # These have no formula, and break down into ops that do.
    *("chain_matmul", "einsum", "inner", "linalg_matmul", "linalg_multi_dot", "linear", "matmul", "tensordot"),
    *("gru", "gru_cell", "lstm_cell", "rnn_relu", "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell"),
}
_FUSED_ATTENTION = "attention, where the CPU runs it in a fused kernel"
_FUSED_LSTM = "LSTM, where the CPU runs it in a fused kernel"


def _price(node: Node, source: SourceOp) -> ToolCost:
    name, cost = aten.name_of(source), aten.products_in(node)
    # The fused kernel takes only [batch, heads, tokens, width].
    if name in _SEEN or (name == "scaled_dot_product_attention" and cost.macs and len(source.result.shape) != 4):
        by_vector = cost.macs and node.op == "MatMul" and len(node.inputs[1].shape) == 1
        return missed(cost, "products with a vector") if by_vector else ToolCost(cost)
    is_lstm = name in ("lstm", "mkldnn_rnn_layer_backward")
    return missed(cost, _FUSED_ATTENTION if "attention" in name else _FUSED_LSTM if is_lstm else name)


def _price_equivalent(node: Node) -> ToolCost:
    cost = products(node)
    if op_of(node).family == "attention":
        return missed(cost, _FUSED_ATTENTION)
    return missed(cost, _FUSED_LSTM) if "LSTM" in node.op else ToolCost(cost)


CONVENTION = Convention(
    "torch",
    "2 × MACs and nothing else, by FlopCounterMode's formulas",
    "FlopCounterMode",
    "pytorch",
    _price,
    _price_equivalent,
    sees_loops=True,
)
