"""Matrix products, convolutions and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, Operand, translates
from onnxflops_converters.pytorch.translation.pointwise import without_nan


@translates("linear")
def linear(g: Emitter, x: Symbol, weight: Symbol, bias: Symbol | None = None) -> str:
    if x.ndim == weight.ndim == 2:
        return g("Gemm", x, weight, bias, transB=1)
    matrix = g.set_type(g.matrix_transpose(weight, 2), weight.shape[::-1]) if weight.ndim == 2 else weight
    product = g.set_type(g("MatMul", x, matrix), g.out.shape)
    return product if bias is None else g("Add", product, bias)


@translates("matmul mm bmm mv dot vdot _int_mm")
def matmul(g: Emitter, x: Symbol, y: Symbol, out_dtype: Any = None) -> str:
    if g.event.name == "_int_mm":
        return g("MatMulInteger", x, y)
    return g.cast(g("MatMul", x, y), x.dtype, g.out.dtype)


@translates("addmm baddbmm addmv")
def add_product(
    g: Emitter, added: Symbol, x: Symbol, y: Symbol, out_dtype: Any = None, *, beta: float = 1, alpha: float = 1
) -> str:
    if g.out.dtype is not x.dtype:  # it multiplies in the narrow type, and adds in the wide one
        product = g.cast(g("MatMul", x, y), x.dtype, dtype := g.out.dtype)
        return scaled_sum(g, product, g.typed(added, dtype), alpha, beta)
    if g.event.name.endswith("addmm") and x.dtype.is_floating_point:
        scales = {"alpha": float(alpha), "beta": float(beta)} if (alpha, beta) != (1, 1) else {}
        return g("Gemm", x, y, added if beta else None, **scales)
    return scaled_sum(g, g("MatMul", x, y), g.name(added), alpha, beta)


def scaled_sum(g: Emitter, product: str, added: str, alpha: float, beta: float) -> str:
    dtype = g.out.dtype
    product = product if alpha == 1 else g("Mul", product, g.constant(alpha, dtype))
    return g("Add", product, added if beta == 1 else g("Mul", added, g.constant(beta, dtype))) if beta else product


@translates("_trilinear")
def trilinear(g: Emitter, *args: Any) -> str:
    """Each of three operands lacks some of the axes, and some are summed."""
    operands, lacking, summed = args[:3], args[3:6], args[6]
    letters = "abcdefghijklmnopqrstuvwxyz"[: operands[0].ndim + len(lacking[0])]
    *terms, result = ("".join(x for axis, x in enumerate(letters) if axis not in axes) for axes in (*lacking, summed))
    return g("Einsum", *operands, equation=f"{','.join(terms)}->{result}")


@translates("convolution _convolution")
def convolution(
    g: Emitter, x: Symbol, weight: Symbol, bias: Symbol | None, stride: Sequence[int], padding: Sequence[int],
    dilation: Sequence[int], transposed: bool, output_padding: Sequence[int], groups: int, *_: Any,
) -> str:  # fmt: skip
    rank = x.ndim - 2
    window = {
        "strides": per_axis(stride, rank),
        "pads": 2 * per_axis(padding, rank),
        "dilations": per_axis(dilation, rank),
    }
    if transposed:
        return g(
            "ConvTranspose", x, weight, bias, group=groups, output_padding=per_axis(output_padding, rank), **window
        )
    return g("Conv", x, weight, bias, group=groups, **window)


def per_axis(sizes: Sequence[int], rank: int) -> list[int]:
    return list(sizes) * (rank if len(sizes) == 1 else 1)


@translates("scaled_dot_product_attention")
def attention(
    g: Emitter, query: Symbol, key: Symbol, value: Symbol, attn_mask: Symbol | None = None, dropout_p: float = 0.0,
    is_causal: bool = False, scale: float | None = None, enable_gqa: bool = False,
) -> str:  # fmt: skip
    weights = attention_weights(g, query, key, attn_mask, is_causal, scale)
    if dropout_p:
        weights = g("Dropout", weights, g.constant(dropout_p, torch.float32), g.constant(True, torch.bool))
    return g("MatMul", weights, for_each_head(g, value, query))


def attention_weights(
    g: Emitter, query: Symbol, key: Symbol, mask: Symbol | None, is_causal: bool, scale: float | None
) -> str:
    dtype = query.dtype
    factor, hidden = (
        g.constant(query.shape[-1] ** -0.5 if scale is None else scale, dtype),
        g.constant(-math.inf, dtype),
    )
    scores = g("Mul", g("MatMul", query, g.matrix_transpose(for_each_head(g, key, query), key.ndim)), factor)
    if is_causal:
        allowed = g("Trilu", g.filled((query.shape[-2], key.shape[-2]), True, torch.bool), upper=0)
        scores = g("Where", allowed, scores, hidden)
    if mask is None:
        return g("Softmax", scores, axis=-1)
    scores = g("Where", mask, scores, hidden) if mask.dtype is torch.bool else g("Add", scores, g.typed(mask, dtype))
    return without_nan(g, g("Softmax", scores, axis=-1), dtype)


def for_each_head(g: Emitter, x: Symbol, query: Symbol) -> Operand:
    """Keys or values of grouped heads, repeated for the queries of their group."""
    if min(x.ndim, query.ndim) < 3 or not 1 < x.shape[-3] < query.shape[-3]:
        return x
    *batch, groups, length, width = x.shape
    repeated = g("Expand", g("Unsqueeze", x, [-3]), [*batch, groups, query.shape[-3] // groups, length, width])
    return g.reshape(repeated, (*batch, query.shape[-3], length, width))


# Where each of PyTorch's fused kernels takes the mask, the dropout and the causal flag, after the three operands.
_KERNELS = {
    "_scaled_dot_product_flash_attention_for_cpu": ("dropout_p", "is_causal"),
    "_scaled_dot_product_flash_attention": ("dropout_p", "is_causal"),
    "_scaled_dot_product_efficient_attention": ("attn_mask", "", "dropout_p", "is_causal"),
    "_scaled_dot_product_cudnn_attention": ("attn_mask", "", "dropout_p", "is_causal"),
    "_scaled_dot_product_fused_attention_overrideable": ("attn_mask", "dropout_p", "is_causal"),
    "_scaled_dot_product_attention_math_for_mps": ("attn_mask", "dropout_p", "is_causal"),
}


@translates(" ".join(_KERNELS))
def fused_attention(g: Emitter, query: Symbol, key: Symbol, value: Symbol, *args: Any, **options: Any) -> str:
    named = {name: given for name, given in zip(_KERNELS[g.event.name], args, strict=False) if name}
    return attention(g, query, key, value, **named, **options)


@translates("_cdist_forward _euclidean_dist")
def distances(g: Emitter, x: Symbol, y: Symbol, p: float = 2, compute_mode: int | None = None) -> str:
    """One MAC for each pair and feature, whichever way PyTorch computes it."""
    return _lengths(g, g("Sub", g("Unsqueeze", x, [-2]), g("Unsqueeze", y, [-3])), x, p)


@translates("_pdist_forward")
def distances_within(g: Emitter, x: Symbol, p: float = 2) -> str:
    pairs = g("NonZero", g("Trilu", g.filled((x.shape[0],) * 2, 1, torch.int64), g.constant(1, torch.int64)))
    sides = g("Gather", x, g.declare(pairs, Symbol((2, g.out.size), torch.int64)))
    return _lengths(g, g("Sub", *(g("Gather", sides, g.constant(side, torch.int64)) for side in (0, 1))), x, p)


def _lengths(g: Emitter, differences: str, x: Symbol, p: float) -> str:
    if p == 2:
        return g("Sqrt", g("Einsum", differences, differences, equation="...i,...i->..."))
    sizes = g("Abs", differences)
    if p == math.inf:
        return g("ReduceMax", sizes, [-1], keepdims=0)
    if p == 0:
        sizes, p = g("Sign", sizes), 1
    lower = g.filled((x.shape[-1],), 1, x.dtype) if p == 1 else g("Pow", sizes, g.constant(p - 1, x.dtype))
    total = g("MatMul", sizes, lower) if p == 1 else g("Einsum", sizes, lower, equation="...i,...i->...")
    return total if p == 1 else g("Pow", total, g.constant(1 / p, x.dtype))


@translates("_grouped_mm transformers.grouped_mm_fallback")
def grouped_product(
    g: Emitter, rows: Symbol, weights: Symbol, offs: Symbol | None = None, bias: Any = None, out_dtype: Any = None
) -> str:
    if offs is None:
        return matmul(g, rows, weights)
    if (rows.ndim, weights.ndim) != (2, 3) or bias is not None:
        raise UnsupportedError("only groups of rows are known")
    return g.cast(g.function("RoutedMatMul", rows, weights, offs), rows.dtype, g.out.dtype)
