"""Linear attention, and the gates and the convolution that come with it."""

from __future__ import annotations

from math import prod

from onnxflops._ops.activation import activation_named, fused_activation
from onnxflops._ops.attention import LINEAR_ATTENTION, linear_attention, update_states
from onnxflops._ops.convolution import CAUSAL_CONVOLUTION, channels_last, convolve
from onnxflops._ops.microsoft.spatial import state_window
from onnxflops._ops.shapes import dtype_of, like_input
from onnxflops._ops.unit_cost import ARITHMETIC, NOTHING, TRANSCENDENTAL
from onnxflops_ir.cost import Cost, macs
from onnxflops_ir.graph import MICROSOFT, Node, UncountableError
from onnxflops_ir.record import OutputTypes, op

_SOFTPLUS_GATE = activation_named("softplus").forward + ARITHMETIC
_GATES = {
    "none": NOTHING,
    **dict.fromkeys(["softplus", "qwen"], _SOFTPLUS_GATE),
    **dict.fromkeys(["sigmoid", "kda"], TRANSCENDENTAL + 2 * ARITHMETIC),
}


def _linear_outputs(node: Node) -> OutputTypes:
    query, _, value = node.inputs[:3]
    batch, tokens, hidden = query.shape
    heads, state_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
    value_width = value.shape[2] // state_heads
    state = (*state_window(node), batch, state_heads, hidden // heads, value_width)
    output = (batch, tokens, max(heads, state_heads) * value_width)
    return [(output, query.dtype), (state, dtype_of(node, 3, query.dtype))]


op("LinearAttention", like=LINEAR_ATTENTION, domain=MICROSOFT, shape=_linear_outputs)(linear_attention)


def _delta_sizes(node: Node) -> tuple[tuple[int, ...], int, int, int, int]:
    """The token axes, the numbers of query and value heads, and the widths of keys and values."""
    query = node.inputs[0].shape
    if node.has_input(2):
        *_, value_heads, value_width = node.inputs[2].shape
        return query[:-2], query[-2], value_heads, query[-1], value_width
    _, value_heads, value_width, key_width = node.inputs[6].shape
    return query[:-1], (query[-1] - value_heads * value_width) // (2 * key_width), value_heads, key_width, value_width


def _delta_outputs(node: Node) -> OutputTypes:
    tokens, heads, value_heads, key_width, value_width = _delta_sizes(node)
    if node.has_input(3):
        batch = node.inputs[3].size - 1
    else:
        batch = node.inputs[6].shape[0] if node.has_input(6) else tokens[0]
    decays = prod(node.inputs[4].shape[len(tokens) :]) if node.has_input(4) else value_heads
    captured = node.attribute("state_update_capacity", 0) * (decays + heads * key_width + value_heads * value_width)
    return [
        ((*tokens, max(heads, value_heads), value_width), node.inputs[0].dtype),
        ((batch, value_heads, value_width, key_width), "float32"),
        ((batch, captured), "float32"),
    ]


@op(
    "GatedDeltaNet",
    like=LINEAR_ATTENTION,
    domain=MICROSOFT,
    weights=(0, 1, 2, 7, 8),
    shape=_delta_outputs,
    gradient=None,
)
def gated_delta_net(node: Node) -> Cost:
    """As LinearAttention, plus the activations of its gates and LpNormalization of its queries and keys."""
    tokens, heads, value_heads, key_width, value_width = _delta_sizes(node)
    cost = update_states(node, prod(tokens), heads, value_heads, key_width, value_width)
    if (gate := node.attribute("gate_activation", "none")) not in _GATES:
        raise UncountableError(f"its gate '{gate}' has no rule")
    for index, work in ((4, _GATES[gate]), (5, activation_named(node.attribute("beta_activation", "")).forward)):
        if node.has_input(index):
            cost += work.on(gates=node.inputs[index].size)
    norm = 3 * bool(node.attribute("qk_l2_norm")) * ARITHMETIC
    return cost + norm.on(heads=2 * prod(tokens) * heads, width=key_width)


@op("LinearAttentionGate", family="activation", domain=MICROSOFT, shape=lambda node: [*like_input(node)] * 2)
def linear_attention_gate(node: Node) -> Cost:
    """Per element, Softplus and 1 multiplication, and a sigmoid for the update rate. The bias is free."""
    return (_SOFTPLUS_GATE + node.has_output(1) * TRANSCENDENTAL).on(elements=node.inputs[0].size)


@op("GatedAdd", family="elementwise", domain=MICROSOFT, shape=like_input)
def gated_add(node: Node) -> Cost:
    """2 arithmetic per element. A projected gate adds its MatMul and a sigmoid per row."""
    cost = (2 * ARITHMETIC).on(elements=node.outputs[0].size)
    if node.has_input(3):
        *rows, depth = node.inputs[2].shape
        cost += macs(rows=prod(rows), depth=depth) + TRANSCENDENTAL.on(rows=prod(rows))
    return cost


def _packed_conv_outputs(node: Node) -> OutputTypes:
    data, state = node.inputs[0], node.inputs[4].shape
    captured = (state[0], node.attribute("state_update_capacity", 0), data.shape[-1])
    return [(shape, data.dtype) for shape in (data.shape, state, captured)]


@op(
    "VarlenCausalConvWithState",
    like=CAUSAL_CONVOLUTION,
    domain=MICROSOFT,
    bias=3,
    weights=(0, 1, 3),
    absorbs_scale=channels_last,
    shape=_packed_conv_outputs,
)
def packed_causal_conv(node: Node) -> Cost:
    """As Conv, plus its activation."""
    if node.has_input(6):
        raise UncountableError("a kernel that changes with each token has no rule")
    return convolve(node, node.inputs[1].shape) + fused_activation(node)
