"""The product of each row with the weights of its group, as the experts of a mixture take it."""

from __future__ import annotations

from functools import cache

import onnx
from onnx import parser

from onnxflops_converters.common.conversion import OWN_DOMAIN

# The backend prices these by their records. The bodies are for runtimes.
_ROUTED = f"""<domain: "{OWN_DOMAIN}", opset_import: ["" : 21]>
RoutedMatMul (rows, weights, ends) => (result) {{
    zero = Constant<value_ints = [0]>()
    groups = Size(ends)
    wide_ends = Cast<to = 7>(ends)
    no_rows = Slice(rows, zero, zero)
    first_place = Constant<value_int = 0>()
    first = Gather(weights, first_place)
    nothing = MatMul(no_rows, first)
    last, products = Loop(groups, "", zero, nothing) <body = group (int64 i, bool go, int64[1] start, earlier)
        => (more, end, joined) {{
        more = Identity(go)
        place = Unsqueeze(i, zero)
        end = Gather(wide_ends, place)
        own = Slice(rows, start, end)
        weight = Gather(weights, i)
        product = MatMul(own, weight)
        joined = Concat<axis = 0>(earlier, product)
    }}>
    length = Shape<end = 1>(rows)
    rest = Sub(length, last)
    pads = Concat<axis = 0>(zero, zero, rest, zero)
    result = Pad(products, pads)
}}"""
_ROUTED_GRADIENT = f"""<domain: "{OWN_DOMAIN}", opset_import: ["" : 21]>
RoutedMatMulWeightGradient (columns, rows, ends) => (result) {{
    zero = Constant<value_ints = [0]>()
    one = Constant<value_ints = [1]>()
    groups = Size(ends)
    wide_ends = Cast<to = 7>(ends)
    last, result = Loop(groups, "", zero) <body = group (int64 i, bool go, int64[1] start) => (more, end, product) {{
        more = Identity(go)
        place = Unsqueeze(i, zero)
        end = Gather(wide_ends, place)
        left = Slice(columns, start, end, one)
        right = Slice(rows, start, end, zero)
        product = MatMul(left, right)
    }}>
}}"""


@cache
def routed_function(name: str) -> onnx.FunctionProto:
    return parser.parse_function({"RoutedMatMul": _ROUTED, "RoutedMatMulWeightGradient": _ROUTED_GRADIENT}[name])
