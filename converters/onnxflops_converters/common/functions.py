"""Ops that ONNX lacks. The backend prices each by its record, and runtimes run its body."""

from __future__ import annotations

from functools import cache

import onnx
from onnx import parser

from onnxflops_converters.common.conversion import OWN_DOMAIN

# The product of each row with the weights of its group, as the experts of a mixture take it.
_ROUTED = """RoutedMatMul (rows, weights, ends) => (result) {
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
_ROUTED_GRADIENT = """RoutedMatMulWeightGradient (columns, rows, ends) => (result) {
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
_SPARSE = """SparseMatMul (values, dense, rows, columns, shape) => (result) {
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
# Each trip settles one more row.
_TRIANGULAR = """UnitTriangularSolve (off_diagonal, right) => (result) {
    width = Shape<start = -1>(off_diagonal)
    trips = Squeeze(width)
    result = Loop(trips, "", right) <body = trip (int64 i, bool go, before) => (more, after) {
        more = Identity(go)
        known = MatMul(off_diagonal, before)
        after = Sub(right, known)
    }>
}"""
_INVERSE = "Inverse (matrix) => (result) { result = com.microsoft.Inverse(matrix) }"
_SOLVE = """Solve (matrix, right) => (result) {
    wide_matrix = Cast<to = 11>(matrix)
    wide_right = Cast<to = 11>(right)
    inverse = com.microsoft.Inverse(wide_matrix)
    product = MatMul(inverse, wide_right)
    result = CastLike(product, right)
}"""
_BODIES = {body.partition(" ")[0]: body for body in (_ROUTED, _ROUTED_GRADIENT, _SPARSE, _TRIANGULAR, _INVERSE, _SOLVE)}


@cache
def own_function(name: str) -> onnx.FunctionProto:
    body = _BODIES[name]
    opsets = '"" : 21, "com.microsoft" : 1' if "com.microsoft" in body else '"" : 21'
    return parser.parse_function(f'<domain: "{OWN_DOMAIN}", opset_import: [{opsets}]> {body}')
