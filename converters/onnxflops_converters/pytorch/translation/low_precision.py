"""Products of float8, float4, 4-bit and 2:4 sparse operands. Each has the MACs of its dense float form."""

from __future__ import annotations

from typing import Any

import torch
from onnx import TensorProto

from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.tensors import dtype_name
from onnxflops_converters.pytorch.translation.emitter import Emitter, onnx_type, translates
from onnxflops_converters.pytorch.translation.products import scaled_sum


@translates("_weight_int8pack_mm")
def int8_weights(g: Emitter, x: Symbol, weight: Symbol, scales: Symbol) -> str:
    values = g("DequantizeLinear", weight, g.typed(scales, torch.float32), axis=0)
    return g.cast(g("Gemm", g.typed(x, torch.float32), values, transB=1), torch.float32, g.out.dtype)


@translates("_weight_int4pack_mm _weight_int4pack_mm_for_cpu _weight_int4pack_mm_with_scales_and_zeros")
def int4_weights(g: Emitter, x: Symbol, *_: Any) -> str:
    weights = g.unpacked(g.event.operands[1:], (x.shape[-1], g.out.shape[-1]), TensorProto.INT4)
    values = g("DequantizeLinear", weights, g.constant(1, torch.float32))
    return g.cast(g("MatMul", g.typed(x, torch.float32), values), torch.float32, g.out.dtype)


@translates("_scaled_mm _scaled_mm_v2 _scaled_grouped_mm _scaled_grouped_mm_v2")
def scaled_product(g: Emitter, x: Symbol, y: Symbol, *_: Any, **__: Any) -> str:
    given = g.arguments
    left, right = _scaled(g, x, given["scale_a"], -2), _scaled(g, y, given["scale_b"], -1)
    ends, bias = given.get("offs"), given.get("bias")
    if ends is None:
        product = g("MatMul", left, right)
    elif x.ndim == 2:
        product = g.function("RoutedMatMul" if y.ndim == 3 else "RoutedMatMulWeightGradient", left, right, ends)
    else:  # groups of columns
        flipped = g.function("RoutedMatMul", g.transpose(right, [1, 0]), g.transpose(left, [0, 2, 1]), ends)
        product = g.transpose(flipped, [1, 0])
    product = product if bias is None else g("Add", product, g.typed(bias, torch.float32))
    return g.cast(product, torch.float32, g.out.dtype)


@translates("_scaled_addmm")
def scaled_product_and_sum(g: Emitter, added: Symbol, x: Symbol, y: Symbol, *_: Any, **options: Any) -> str:
    factors = options.get("alpha", 1), options.get("beta", 1)
    return scaled_sum(g, scaled_product(g, x, y), g.typed(added, g.out.dtype), *factors)


def _scaled(g: Emitter, values: Symbol, scales: Symbol | list[Symbol], kept_axis: int) -> str:
    """ONNX takes one scale, or one for each row or column. Those of blocks lie in an order of the kernel's own."""
    scales = scales if isinstance(scales, list) else [scales]
    name, (scale, *others) = g.name(values), scales
    if dtype_name(values.dtype) == "float4_e2m1fn_x2":
        shape, summed_axis = list(values.shape), -3 - kept_axis
        shape[summed_axis] *= 2
        return g(
            "DequantizeLinear",
            g.unpacked([values, *scales], shape, TensorProto.FLOAT4E2M1),
            g.constant(1, torch.float32),
        )
    is_plain = not others and scale.dtype is torch.float32 and "grouped" not in g.event.name
    if is_plain and (scale.size == 1 or scale.size == values.shape[kept_axis] == max(scale.shape)):
        return g("DequantizeLinear", name, g.reshape(scale, (scale.size,) * (scale.size > 1)), axis=kept_axis)
    return g("DequantizeLinear", name, g.unpacked(scales, (), TensorProto.FLOAT))


@translates("_cslt_sparse_mm _sparse_semi_structured_mm _sparse_semi_structured_addmm")
def pruned_on_the_left(g: Emitter, *_: Any, **__: Any) -> str:
    given = g.arguments
    dense, added = given.get("dense_B") or given["mat2"], given.get("bias") or given.get("input")
    is_flipped = given.get("transpose_result", False)
    packed = [x for x in g.event.operands if x is not dense and x is not added]
    weights = g.unpacked(packed, (g.out.shape[is_flipped], dense.shape[0]), onnx_type(dense.dtype))
    product = g.transpose(_product(g, weights, g.name(dense), dense.dtype), [1, 0] if is_flipped else [])
    shape = (-1,) if is_flipped else (-1, 1)
    return product if added is None else g("Add", product, g.reshape(g.typed(added, g.out.dtype), shape))


@translates("_sparse_semi_structured_linear _mixed_dtypes_linear")
def packed_linear(
    g: Emitter, x: Symbol, *packed: Symbol, bias: Symbol | None = None, activation: str | None = None, **_: Any
) -> str:
    weights = g.unpacked(packed, (x.shape[-1], g.out.shape[-1]), onnx_type(x.dtype))
    result = _product(g, g.name(x), weights, x.dtype)
    result = result if bias is None else g("Add", result, g.typed(bias, g.out.dtype))
    if activation == "silu":
        return g("Mul", result, g("Sigmoid", result))
    return g("Relu", result) if activation == "relu" else result


def _product(g: Emitter, left: str, right: str, dtype: Any) -> str:
    if dtype.itemsize > 1:
        return g.cast(g("MatMul", left, right), dtype, g.out.dtype)
    one = g.constant(1, torch.float32)
    product = g("MatMul", g("DequantizeLinear", left, one), g("DequantizeLinear", right, one))
    return g.cast(product, torch.float32, g.out.dtype)
