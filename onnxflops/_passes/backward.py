"""The cost of the backward pass, from what really needs a gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from onnxflops._count.storage import operands_of
from onnxflops._ir import dtypes
from onnxflops._ir.cost import Cost
from onnxflops._ir.graph import Graph, Node, Tensor, UncountableError
from onnxflops._ops import RULES
from onnxflops._ops.weights import not_parameters
from onnxflops._trace.dataflow import data_inputs
from onnxflops._trace.prepared import Weight

_STOPS_GRADIENTS = frozenset(
    {"Ceil", "Floor", "Identity", "Round", "Sign"}
)  # the tracer keeps only an Identity that does
_PASSES_GRADIENTS_ON = frozenset({"Add", "Sub", "Sum"})


def tensors_with_gradients(graph: Graph, weights: Sequence[Weight]) -> set[Tensor]:
    """Those that depend on a trainable weight and that an output depends on, both differentiably."""
    wanted = _trainable_tensors(graph, weights)
    while True:  # once more for as long as a loop carries something new round
        for node in graph.nodes:
            if node.op not in _STOPS_GRADIENTS and not wanted.isdisjoint(data_inputs(node)):
                wanted.update(t for t in node.outputs if not _is_discrete(t) or node.op.endswith("Integer"))
        carried = {entry for entry, result in graph.carried if result in wanted}
        if carried <= wanted:
            break
        wanted |= carried
    reached: set[Tensor] = set()
    pending, next_trip = graph.results(), dict(graph.carried)
    while pending:
        if (tensor := pending.pop()) in wanted and tensor not in reached:
            reached.add(tensor)
            pending += data_inputs(tensor.producer) if tensor.producer else []
            pending += [next_trip[tensor]] if tensor in next_trip else []
    return reached


def _is_discrete(tensor: Tensor) -> bool:
    return tensor.dtype in ("bool", "string") or ("int" in tensor.dtype and dtypes.bits(tensor.dtype) > 16)


def _trainable_tensors(graph: Graph, weights: Sequence[Weight]) -> set[Tensor]:
    """By name; or, for a weight whose tensor the converter lost track of, by its layer."""
    trainable = [
        weight for weight in weights if weight.trainable or (weight.trainable is None and not weight.is_statistic)
    ]
    stored = [(node, tensor) for node in graph.nodes for tensor in _weight_inputs(node)]
    present = {tensor.name for _, tensor in stored}
    names = {name for weight in trainable for name in weight.tensors}
    known = {name for weight in weights for name in weight.tensors}
    lost = {weight.layer for weight in trainable if present.isdisjoint(weight.tensors)}
    return {
        tensor
        for node, tensor in stored
        if tensor.name in names or (tensor.name not in known and node.layer in lost and _looks_like_weights(tensor))
    }


def _weight_inputs(node: Node) -> list[Tensor]:
    excluded = not_parameters(node)
    return [t for i, t in enumerate(node.inputs) if t.constant and t.producer is None and t.name and i not in excluded]


def _looks_like_weights(tensor: Tensor) -> bool:
    return bool(tensor.dims) and not _is_discrete(tensor)


def with_backward(node: Node, forward: Cost, gradients: set[Tensor]) -> Cost:
    """A product costs its MACs again for each operand that needs a gradient. Other work is estimated as its forward."""
    if not forward.flops or gradients.isdisjoint(node.outputs):
        return forward
    rule = RULES.get((node.domain, node.op))
    if forward.macs and not operands_of(node):
        raise UncountableError(f"there is no rule for the backward pass of {node.op}")
    times = _products_in_backward(node, rule.family if rule else "", gradients) if forward.macs else Fraction(0)
    cost = forward + Cost(macs=int(forward.macs * times), formula=f"backward: {float(times):.4g} × its MACs")
    if node.op in _PASSES_GRADIENTS_ON:
        return cost
    return cost + replace(forward, macs=0, formula="backward: its pointwise work again")


def _products_in_backward(node: Node, family: str, gradients: set[Tensor]) -> Fraction:
    operands = list(operands_of(node).values())
    needs = [tensor in gradients for tensor in operands]
    if family == "recurrent" and len(operands) == 3:
        # x @ W and h @ R share the MACs as their weights do, and the state always needs its gradient.
        of_input = Fraction(operands[1].size, operands[1].size + operands[2].size)
        return of_input * (needs[0] + needs[1]) + (1 - of_input) * (1 + needs[2])
    if family == "attention" and len(operands) == 3:
        # Q @ K and weights @ V share them as the keys and values do.
        of_scores = Fraction(operands[1].size, operands[1].size + operands[2].size)
        return of_scores * (needs[0] + needs[1]) + (1 - of_scores) * (any(needs[:2]) + needs[2])
    if family == "attention" and not needs[0]:
        raise UncountableError(f"the backward pass of {node.op} is known only where its input needs a gradient")
    return Fraction(min(sum(needs), 2))
