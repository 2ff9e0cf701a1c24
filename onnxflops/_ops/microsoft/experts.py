"""Mixtures of experts."""

from __future__ import annotations

from collections.abc import Set
from math import isfinite, prod

from onnxflops._ops.activation import (
    GELU,
    GELU_BACKWARD,
    SILU_BACKWARD,
    SOFTMAX,
    SOFTMAX_BACKWARD,
    activation_named,
    swish_work,
)
from onnxflops._ops.gradients import products, summed
from onnxflops._ops.selection import search_depth
from onnxflops._ops.shapes import like_input
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, UnitCost, weighted_sum
from onnxflops_ir.cost import FREE, Cost, macs
from onnxflops_ir.graph import MICROSOFT, Node, unpacked_weight
from onnxflops_ir.record import SEVERAL_PRODUCTS, Facts, Routed, gradient, op

_WEIGHTS = {"MoE": (2, 4, 6), "QMoE": (2, 5, 8)}
_BIASES = {"MoE": (3, 5, 7), "QMoE": (4, 7, 10)}


def clamped_swiglu(node: Node, *, clamped: bool) -> UnitCost:
    """min(gate, limit) * sigmoid(alpha * gate) * (clip(up, -limit, limit) + beta)"""
    shift = bool(node.attribute("activation_beta")) * ARITHMETIC
    return swish_work(node.attribute("activation_alpha", 1)) + ARITHMETIC + shift + 3 * clamped * COMPARISON


def _activation(node: Node) -> UnitCost:
    name = node.attribute("activation_type", "relu")
    if name == "swiglu":
        return clamped_swiglu(node, clamped=isfinite(node.attribute("swiglu_limit", float("inf"))))
    if name == "geglu":
        return GELU + ARITHMETIC
    gate = node.has_input(_WEIGHTS[node.op][2]) * ARITHMETIC
    return gate + (COMPARISON + ARITHMETIC if name == "relu2" else activation_named(name).forward)


def _activation_backward(node: Node) -> UnitCost:
    """A gate's product has a gradient for each of its two sides."""
    name = node.attribute("activation_type", "relu")
    if name == "swiglu":
        clamped = isfinite(node.attribute("swiglu_limit", float("inf")))
        return SILU_BACKWARD + 2 * ARITHMETIC + 3 * clamped * COMPARISON
    if name == "geglu":
        return GELU_BACKWARD + 2 * ARITHMETIC
    gate = 2 * node.has_input(_WEIGHTS[node.op][2]) * ARITHMETIC
    return gate + (COMPARISON + 2 * ARITHMETIC if name == "relu2" else activation_named(name).backward)


def _weights_per_expert(node: Node, index: int) -> int:
    if not node.has_input(index):
        return 0
    weight, unpacked = node.inputs[index], unpacked_weight(node, index)
    return (unpacked[0] if unpacked else weight.size) // weight.shape[0]


def _unpacked(node: Node, index: int) -> tuple[int, str] | None:
    packed = node.inputs[index]
    if index not in _WEIGHTS["QMoE"] or packed.dtype != "uint8":
        return None
    if "fp4" in node.attribute("quant_type", "int"):
        return 2 * packed.size, "float4_e2m1fn"
    layer = _WEIGHTS["QMoE"].index(index) + 1
    bits = node.attribute(f"fc{layer}_expert_weight_bits") or node.attribute("expert_weight_bits", 4)
    return packed.size * 8 // bits, f"int{bits}"


@gradient
def _experts_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Each chosen expert's products again for each operand, and its activation's backward. Per feature and chosen
    expert, 1 arithmetic for its share, 2 for the router, and the sum of the input's gradients; Softmax's backward.
    """
    *leading, hidden = node.inputs[0].shape
    tokens, k, experts = prod(leading), node.attribute("k", 1), node.inputs[1].shape[-1]
    weights, biases = _WEIGHTS[node.op], _BIASES[node.op]
    reaches_hidden = not wanted.isdisjoint((0, *weights[::2], *biases[::2]))
    cost = FREE
    for weight, bias, of_data in zip(weights, biases, (0 in wanted, reaches_hidden, 0 in wanted), strict=True):
        cost += products(tokens * k * _weights_per_expert(node, weight), of_data + (weight in wanted))
        if bias in wanted:
            cost += summed(node, bias, tokens * k * node.inputs[bias].shape[-1])
    units = _weights_per_expert(node, weights[1]) // hidden
    cost += (reaches_hidden * _activation_backward(node)).on(tokens=tokens, routed_experts=k, units=units)
    sums = (0 in wanted) * (k * (1 + node.has_input(weights[2])) - 1)
    mixing: int = bool(wanted - {1}) * k + (1 in wanted) * 2 * k + sums
    routing = (1 in wanted) * SOFTMAX_BACKWARD
    cost += (mixing * ARITHMETIC).on(tokens=tokens, features=hidden)
    return cost + routing.on(tokens=tokens, experts=experts)


def _routed(node: Node) -> Routed:
    experts, k = node.inputs[2].shape[:1], node.attribute("k", 1)
    stacks = [t for t in node.inputs[2:] if t is node.inputs[2] or (t.constant and t.shape[:1] == experts)]
    return Routed(stacks, prod(node.inputs[0].shape[:-1]) * k, k)


_EXPERTS: Facts = {
    "routed": _routed,
    "gradient": _experts_gradient,
    "family": "matmul",
    "domain": MICROSOFT,
    "operands": (0, 2),
    "traits": SEVERAL_PRODUCTS,
    "shape": like_input,
}


@op("MoE", like=_EXPERTS)
@op("QMoE", like=_EXPERTS, weights=(0, 2, 4, 5, 7, 8, 10), unpacked=_unpacked)
def mixture_of_experts(node: Node) -> Cost:
    """Per token, k × the weights of one expert MACs, k experts' activations and the weighted sum of their results;
    routing as Softmax and TopK.
    """
    *leading, hidden = node.inputs[0].shape
    tokens, k, experts = prod(leading), node.attribute("k", 1), node.inputs[1].shape[-1]
    first, second, third = (_weights_per_expert(node, index) for index in _WEIGHTS[node.op])
    routing = experts * SOFTMAX + (experts - 1) * search_depth(k + 1) * COMPARISON
    costs = [
        macs(tokens=tokens, routed_experts=k, weights=first + second + third),
        _activation(node).on(tokens=tokens, routed_experts=k, units=second // hidden),
        weighted_sum(k).on(tokens=tokens, features=hidden),
        routing.on(tokens=tokens),
    ]
    return sum(costs, FREE)
