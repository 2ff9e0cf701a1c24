"""Matrix products."""

from __future__ import annotations

from collections.abc import Container
from math import prod

from onnxflops._ops.gradients import contraction
from onnxflops._ops.unit_cost import ARITHMETIC
from onnxflops_ir.cost import FREE, Cost, macs
from onnxflops_ir.graph import INTERNAL, Node, Shape, operands_of
from onnxflops_ir.record import INTEGER_SUMS, SEVERAL_PRODUCTS, Facts, OutputTypes, Routed, op
from onnxflops_ir.values import required_value


def bias(node: Node, outputs: int) -> Cost:
    """Adding the op's bias to a contraction's result: free if it is a constant scalar or one constant per channel."""
    if (index := node.record.bias) is None or not node.has_input(index):
        return FREE
    added = node.inputs[index]
    if added.constant and sum(size > 1 for size in added.shape) <= 1:
        return FREE
    return ARITHMETIC.on(bias_additions=outputs)


def product(node: Node, *, transposed: bool = False, biased: bool = True) -> Cost:
    """The first output is a product over the last axis of the first input, or its last but one if `transposed`."""
    shape, outputs = node.inputs[0].shape, node.outputs[0].size
    depth = shape[-2] if transposed and len(shape) > 1 else shape[-1]
    cost = macs(outputs=outputs, depth=depth)
    return cost + bias(node, outputs) if biased and node.record.bias is not None else cost


def weight_axis(node: Node) -> Container[int]:
    """The axis of a product that comes from its weights."""
    left, *_, right = operands_of(node).values()
    rank = len(node.outputs[0].shape)
    return (rank - 2 if left.constant and len(right.shape) > 1 else rank - 1,)


PRODUCT: Facts = {
    "family": "matmul",
    "operands": (0, 1),
    "absorbs_scale": weight_axis,
    "gradient": contraction,
}


def _by_a_matrix(left: Shape, right: Shape) -> Shape | None:
    return (*left[:-1], right[1]) if len(right) == 2 and left[-1:] == right[:1] else None


@op("MatMul", like=PRODUCT, quick_shape=_by_a_matrix)
@op("MatMulInteger", like=PRODUCT, weights=(0, 1), zero_points={0: 2, 1: 3}, traits=INTEGER_SUMS)
@op("QLinearMatMul", like=PRODUCT, operands=(0, 3), weights=(0, 3), zero_points={0: 2, 3: 5})
def matmul(node: Node) -> Cost:
    """O × contracted length MACs."""
    return product(node)


def _fits_weights(node: Node) -> str:
    depth = node.inputs[1].shape[-1 if node.attribute("transB") else -2]
    fits = node.inputs[0].shape[-2 if node.attribute("transA") else -1] == depth
    return "" if fits else f"the weights are fixed to {depth:,} input features"


@op("Gemm", like=PRODUCT, bias=2, check=_fits_weights)
def gemm(node: Node) -> Cost:
    """O × contracted length MACs. C is free if it is constant and per channel, and otherwise O additions."""
    beta = node.attribute("beta", 1)
    cost = product(node, transposed=bool(node.attribute("transA")), biased=bool(beta))
    if beta not in (0, 1) and node.has_input(2) and not node.inputs[2].constant:
        cost += ARITHMETIC.on(scaled_by_beta=node.inputs[2].size)
    return cost


def _selected_groups(node: Node) -> Routed:
    groups = node.inputs[2]
    return Routed([node.inputs[i] for i in (1, 3) if node.has_input(i)], groups.size, groups.shape[-1], groups)


@op("GroupedMatMul", like=PRODUCT, bias=3, weights=(0, 1, 3), routed=_selected_groups)
def grouped_matmul(node: Node) -> Cost:
    """O × contracted length MACs: the selected groups alone."""
    # A constant bias is one per group and channel, so it folds.
    return product(node, biased=node.has_input(3) and not node.inputs[3].constant)


def _routed_output(node: Node) -> OutputTypes:
    rows, weights = node.inputs[:2]
    return [((rows.shape[0], weights.shape[-1]), rows.dtype)]


def _sorted_groups(node: Node) -> Routed:
    rows, weights, ends = node.inputs
    return Routed([weights], prod(rows.shape[:-1]), route=ends)


_ROUTED = """(rows, weights, ends) => (result) {
    zero = Constant<value_ints = [0]>()
    groups = Size(ends)
    wide_ends = Cast<to = 7>(ends)
    no_rows = Slice(rows, zero, zero)
    first_place = Constant<value_int = 0>()
    first = Gather(weights, first_place)
    nothing = MatMul(no_rows, first)
    last, products = Loop(groups, "", zero, nothing) <body = group (int64 i, bool go, int64[1] start, earlier)
        => (more, end, joined) {
        more = Identity(go)
        place = Unsqueeze(i, zero)
        end = Gather(wide_ends, place)
        own = Slice(rows, start, end)
        weight = Gather(weights, i)
        product = MatMul(own, weight)
        joined = Concat<axis = 0>(earlier, product)
    }>
    length = Shape<end = 1>(rows)
    rest = Sub(length, last)
    pads = Concat<axis = 0>(zero, zero, rest, zero)
    result = Pad(products, pads)
}"""


@op(
    "RoutedMatMul",
    expansion=_ROUTED,
    like=PRODUCT,
    domain=INTERNAL,
    weights=(0, 1),
    shape=_routed_output,
    traits=SEVERAL_PRODUCTS,
    routed=_sorted_groups,
)
def routed_matmul(node: Node) -> Cost:
    """O × contracted length MACs: each row meets the weights of one group, whichever that is."""
    return product(node)


_SPARSE = """(values, dense, rows, columns, shape) => (result) {
    last = Constant<value_ints = [1]>()
    met = Gather(dense, columns)
    factors = Unsqueeze(values, last)
    terms = Mul(met, factors)
    float_zeros = ConstantOfShape(shape)
    zeros = CastLike(float_zeros, terms)
    places = Unsqueeze(rows, last)
    sizes = Shape(terms)
    each = Expand(places, sizes)
    result = ScatterElements<reduction = "add">(zeros, each, terms)
}"""


@op(
    "SparseMatMul",
    expansion=_SPARSE,
    like=PRODUCT,
    domain=INTERNAL,
    weights=(0, 1),
    absorbs_scale=lambda node: (1,),
    shape=lambda node: [(tuple(required_value(node.inputs[4]).tolist()), node.inputs[1].dtype)],
)
def sparse_matmul(node: Node) -> Cost:
    """Stored elements × the dense operand's width MACs."""
    return macs(stored_elements=node.inputs[0].size, width=node.inputs[1].shape[-1])


def _one_matrix_for_each_group(node: Node) -> OutputTypes:
    columns, rows, ends = node.inputs
    return [((ends.size, columns.shape[0], rows.shape[1]), rows.dtype)]


_ROUTED_GRADIENT = """(columns, rows, ends) => (result) {
    zero = Constant<value_ints = [0]>()
    one = Constant<value_ints = [1]>()
    groups = Size(ends)
    wide_ends = Cast<to = 7>(ends)
    last, result = Loop(groups, "", zero) <body = group (int64 i, bool go, int64[1] start) => (more, end, product) {
        more = Identity(go)
        place = Unsqueeze(i, zero)
        end = Gather(wide_ends, place)
        left = Slice(columns, start, end, one)
        right = Slice(rows, start, end, zero)
        product = MatMul(left, right)
    }>
}"""


@op(
    "RoutedMatMulWeightGradient",
    expansion=_ROUTED_GRADIENT,
    family="matmul",
    domain=INTERNAL,
    operands=(0, 1),
    shape=_one_matrix_for_each_group,
    traits=SEVERAL_PRODUCTS,
    gradient=contraction,
)
def routed_weight_gradient(node: Node) -> Cost:
    """The MACs of its RoutedMatMul: each row adds to the gradient of one group."""
    columns, rows, _ = node.inputs
    return macs(rows=rows.shape[0], inputs=columns.shape[0], outputs=rows.shape[1])
