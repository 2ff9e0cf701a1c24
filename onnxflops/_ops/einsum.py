"""Einsum, priced as a chain of products of two operands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from math import prod

from onnxflops._onnx.validity import misfit
from onnxflops._ops.declarations import MOVES_DATA
from onnxflops._ops.unit_cost import ARITHMETIC
from onnxflops_ir.cost import FREE, Cost, free, macs, repeated
from onnxflops_ir.graph import Node, UncountableError
from onnxflops_ir.record import EVERY_INPUT, OutputTypes, gradient, op


def parse(node: Node) -> tuple[list[list[str]], list[str]]:
    """One label for each axis of each operand, and of the output. An ellipsis becomes "…2", "…1", "…0"."""
    equation = "".join(node.attribute("equation", "").split())
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    if len(terms) != len(node.inputs):
        raise UncountableError(f"the equation '{equation}' does not have {len(node.inputs)} operands")
    ranks = [len(tensor.shape) for tensor in node.inputs]
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    operands = [_expand(term, count) for term, count in zip(terms, hidden, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(label for label, uses in Counter(left).items() if uses == 1 and label.isalpha()))
    output = _expand(right, max(hidden))
    if [len(labels) for labels in operands] != ranks or not set(output) <= set().union(*operands):
        raise UncountableError(f"the equation '{equation}' does not fit its operands")
    return operands, output


def _expand(term: str, hidden: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    return [*before, *(f"…{axis}" for axis in reversed(range(hidden if ellipsis else 0))), *after]


def _broadcast_output(node: Node) -> OutputTypes:
    """ONNX's inference takes each size from the first operand that has the label, even where that is 1."""
    operands, output = parse(node)
    sizes: dict[str, int] = {}
    for labels, tensor in zip(operands, node.inputs, strict=True):
        for label, size in zip(labels, tensor.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise misfit(node, f"the axis '{label}' has the sizes {sizes[label]:,} and {size:,}")
    return [(tuple(sizes[label] for label in output), node.inputs[0].dtype)]


def _pairs(node: Node) -> Iterator[Cost]:
    """The cost of each product in the chain."""
    labels, output = parse(node)
    first, *others = [dict(zip(axes, t.shape, strict=True)) for axes, t in zip(labels, node.inputs, strict=True)]
    for index, operand in enumerate(others):
        both = {**operand, **first} | {label: size for label, size in operand.items() if size != 1}  # 1 broadcasts
        needed = set(output).union(*others[index + 1 :])
        first = {label: size for label, size in both.items() if label in needed}
        outputs, summed = _volume(both, first), both.keys() - needed
        yield macs(outputs=outputs, depth=_volume(both, summed)) if summed else ARITHMETIC.on(products=outputs)


@gradient
def _chain_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Each product of the chain again, for each of its two sides."""
    costs = (
        repeated(cost, gradients=(min(wanted) < right) + (right in wanted))
        for right, cost in enumerate(_pairs(node), 1)
    )
    return sum(costs, FREE)


def _weight_axes(node: Node) -> Container[int]:
    labels, result = parse(node)
    of_data = {label for own, tensor in zip(labels, node.inputs, strict=True) for label in own if not tensor.constant}
    return [axis for axis, label in enumerate(result) if label not in of_data]


@op(
    "Einsum",
    family="matmul",
    operands=EVERY_INPUT,
    absorbs_scale=_weight_axes,
    shape=_broadcast_output,
    gradient=_chain_gradient,
)
def einsum(node: Node) -> Cost:
    """O × contracted length MACs, or O multiplications if no axis is contracted. One operand is a sum or moves data.
    Three or more are multiplied in pairs from left to right, and an axis is summed as soon as no later one has it.
    """
    if len(node.inputs) > 1:
        return sum(_pairs(node), FREE)
    (labels,), output = parse(node)
    sizes = dict(zip(labels, node.inputs[0].shape, strict=True))
    additions = _volume(sizes, sizes) - _volume(sizes, output)
    return ARITHMETIC.on(additions=additions) if additions > 0 else free(MOVES_DATA)


def _volume(sizes: Mapping[str, int], labels: Iterable[str]) -> int:
    return prod(sizes[label] for label in labels)
