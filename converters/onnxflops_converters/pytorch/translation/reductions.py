"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, Operand, decomposition, translates

_REDUCTIONS = {
    "sum": "ReduceSum",
    "mean": "ReduceMean",
    "prod": "ReduceProd",
    "logsumexp": "ReduceLogSumExp",
    **dict.fromkeys(["amax", "max.default", "any", "_is_any_true"], "ReduceMax"),
    **dict.fromkeys(["amin", "min.default", "all", "_is_all_true"], "ReduceMin"),
}


def _axes(x: Symbol, dim: int | Sequence[int] | None) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return [axis % x.ndim for axis in dims if x.ndim]


def _reduced(g: Emitter, op_type: str, data: Operand, x: Symbol, dim: Any, keepdim: bool) -> str:
    return g(op_type, data, _axes(x, dim), keepdims=int(keepdim)) if x.shape else g.name(data)


@translates(" ".join(_REDUCTIONS))
def reduction(g: Emitter, x: Symbol, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> str:
    op_type, result = _REDUCTIONS.get(g.event.name) or _REDUCTIONS[f"{g.event.name}.default"], g.out.dtype
    if result is not torch.bool and g.event.name not in ("any", "all"):
        return _reduced(g, op_type, g.typed(x, result), x, dim, keepdim)
    if not x.size:
        return g.filled(g.out.shape, op_type == "ReduceMin", result)
    flags = g.cast(g.typed(x, torch.bool), torch.bool, torch.int32)
    return g.cast(_reduced(g, op_type, flags, x, dim, keepdim), torch.int32, result)


def _comparable(g: Emitter, x: Symbol) -> str:
    """onnxruntime ranks only some types."""
    return g.typed(x, _ranked_type(x))


def _ranked_type(x: Symbol) -> Any:
    if x.dtype is torch.bfloat16:
        return torch.float32
    return x.dtype if x.dtype.is_floating_point or x.dtype is torch.int64 else torch.int32


@translates("argmax argmin")
def argmax_or_argmin(g: Emitter, x: Symbol, dim: int | None = None, keepdim: bool = False) -> str:
    op_type = "ArgMax" if "max" in g.event.name else "ArgMin"
    if dim is None or not x.shape:
        return g.reshape(g(op_type, g.reshape(_comparable(g, x), (x.size,)), keepdims=0), g.out.shape, ())
    return g(op_type, _comparable(g, x), axis=dim, keepdims=int(keepdim))


@translates("max.dim min.dim")
def max_or_min_with_indices(g: Emitter, x: Symbol, dim: int, keepdim: bool = False) -> list[Operand]:
    """One search gives both results."""
    if not x.shape:
        return [x, g.constant(0, torch.int64)]
    if not g.wants(1) and x.dtype.is_floating_point:
        return [_reduced(g, f"Reduce{g.event.name.capitalize()}", x, x, dim, keepdim), None]
    places = argmax_or_argmin(g, x, dim, keepdim=True)
    results = [g("GatherElements", x, places, axis=dim), places]
    return [name if keepdim else g("Squeeze", name, [dim]) for name in results]


@translates("topk")
def topk(g: Emitter, x: Symbol, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> list[Operand]:
    if not x.shape:
        return [x, g.constant(0, torch.int64)]
    values, places = g.several(
        2, "TopK", _comparable(g, x), [k], axis=dim, largest=int(largest), sorted=None if ordered else 0
    )
    return [g.cast(values, _ranked_type(x), x.dtype), places]


@translates("sort")
def sort(g: Emitter, x: Symbol, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Operand]:
    return topk(g, x, x.shape[dim] if x.shape else 1, dim, descending)


@decomposition("kthvalue")
def kthvalue(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> list[Any]:
    found = [part.narrow(dim, k - 1, 1) for part in torch.atleast_1d(x).topk(k, dim, largest=False)]
    return found if keepdim else [part.squeeze(dim) for part in found]


@decomposition("median")
def median(x: Any, dim: int | None = None, keepdim: bool = False) -> list[Any]:
    x, dim = (x.flatten(), 0) if dim is None or not x.ndim else (x, dim)
    return kthvalue(x, (x.shape[dim] + 1) // 2, dim, keepdim)


@translates("cumsum")
def cumsum(g: Emitter, x: Symbol, dim: int, dtype: Any = None) -> str:
    data = g.typed(x, g.out.dtype)
    return g("CumSum", data, g.constant(dim, torch.int64)) if x.shape else data


@translates("logcumsumexp _logcumsumexp")
def logcumsumexp(g: Emitter, x: Symbol, dim: int) -> str:
    if not x.shape:
        return g.name(x)
    axis = dim % x.ndim
    start = g.filled(x.shape[:axis] + x.shape[axis + 1 :], -math.inf, x.dtype)
    return g.function("RunningLogSum", x, start, axis=axis, axes=[axis])


@translates("linalg_vector_norm")
def norm(g: Emitter, x: Symbol, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> str:
    if order not in (1, 2) or not x.shape:
        raise UnsupportedError
    return _reduced(g, f"ReduceL{int(order)}", g.typed(x, g.out.dtype), x, dim, keepdim)


@decomposition("var_mean")
def moments(x: Any, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> tuple[Any, Any]:
    mean = x.mean(dim, keepdim=True)
    centred = x - mean
    variance = (centred * centred).mean(dim, keepdim=keepdim)
    count, lost = x.numel() // max(variance.numel(), 1), 1 if correction is None else correction
    return variance * (count / (count - lost) if count > lost else math.nan) if lost else variance, mean.reshape(
        variance.shape
    )


@decomposition("var")
def variance(*args: Any, **options: Any) -> Any:
    return moments(*args, **options)[0]


@decomposition("std")
def std(*args: Any, **options: Any) -> Any:
    return moments(*args, **options)[0].sqrt()


@decomposition("_is_all_true")
def is_all_true(x: Any) -> Any:
    return x.all()


@decomposition("_is_any_true")
def is_any_true(x: Any) -> Any:
    return x.any()


@decomposition("isin.Tensor_Tensor")
def isin(x: Any, values: Any, *, assume_unique: bool = False, invert: bool = False) -> Any:
    found = (x.unsqueeze(-1) == values.reshape(-1)).any(-1)
    return ~found if invert else found
