"""The backward costs that many ops share. The forward pass has kept its inputs and results."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from onnxflops._ops.unit_cost import ARITHMETIC, NOTHING, UnitCost
from onnxflops_ir.cost import FREE, Cost
from onnxflops_ir.graph import Node, UncountableError
from onnxflops_ir.record import Gradient, gradient

PASSES = Gradient(lambda node, forward, wanted: FREE, "Free.")
STOPS = Gradient(lambda node, forward, wanted: FREE, "None: no gradient passes.")


def summed(node: Node, index: int, size: int | None = None) -> Cost:
    """An input that was broadcast to the result, or to `size` elements, gets the sum of its copies' gradients."""
    return ARITHMETIC.on(sums=max((node.outputs[0].size if size is None else size) - node.inputs[index].size, 0))


def each_input(*works: UnitCost) -> Gradient:
    """The work per output element for the gradient of each input; the last is for all further inputs."""

    def price(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
        elements = node.outputs[0].size
        return sum(
            (works[min(i, len(works) - 1)].on(elements=elements) + summed(node, i) for i in sorted(wanted)), FREE
        )

    if len(works) > 1:
        return Gradient(price, f"Per element, input by input: {'; '.join(str(work) or '0' for work in works)}.")
    return Gradient(price, "Free." if works[0] == NOTHING else f"{works[0]} per element.")


def reduced(*, each: UnitCost = NOTHING, finish: UnitCost = NOTHING) -> Gradient:
    """`finish` is done to the gradient of every output, and `each` for every input."""

    def price(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
        return each.on(inputs=node.inputs[0].size) + finish.on(outputs=node.outputs[0].size)

    parts = [f"{count} × ({work})" for count, work in (("I", each), ("O", finish)) if work != NOTHING]
    return Gradient(price, f"{' + '.join(parts) or 'Free'}.")


@gradient
def linear(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """As forward: it is linear, and the backward pass is its transpose."""
    if wanted - {0} and forward.flops:
        raise UncountableError(f"the backward pass of {node.op} is known only for its first input")
    return replace(forward, formula=f"the transpose of {forward.formula}")


def products(macs: int, times: int) -> Cost:
    return Cost(macs=macs * times, formula=f"{times} gradients × {macs:,} MACs")


def bias_gradients(node: Node, wanted: Set[int]) -> Cost:
    record = node.record
    return sum((summed(node, i) for i in sorted(wanted) if i in record.weights and i not in record.operands), FREE)


@gradient
def contraction(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Its MACs again for each operand."""
    operands = node.record.operands
    return products(forward.macs, sum(index in operands for index in wanted)) + bias_gradients(node, wanted)
